"""Summarizes a run's seeds, and finds their stored policies. Imports no JAX."""

import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from keelrl.analysis.evaluation.clone import summarize_clone
from keelrl.analysis.stats.intervals import describe_scores
from keelrl.common.findings import Finding
from keelrl.common.storage.arrays import read_note
from keelrl.common.storage.files import replacing
from keelrl.common.storage.run_config import LogConfig, RunConfig
from keelrl.common.storage.run_folder import RunFolder, details_file
from keelrl.errors import InputError, KeelError, unknown_name
from keelrl.runs.results import ChoiceSummary, RunSummary, SeedSummary

# The policies that a seed stores: by best selection score, the latest, and by best true metric.
POLICIES = ("best", "last", "true")


def summarize(
    run: RunFolder,
    config: RunConfig,
    results: Mapping[int, Mapping[str, Any] | None],
    failures: Mapping[int, KeelError] | None = None,
    findings: Sequence[Finding] = (),
) -> RunSummary:
    """Combine the seeds' results. A seed that has not finished has the result None."""
    done = [result for result in results.values() if result]
    true_scores = [result["true_score"] for result in done if result["true_score"] is not None]
    advice = "Fix the cause. Then `keelrl resume` continues from the last checkpoint."
    failed = [
        Finding("seed-failed", "error", str(error), advice) for error in (failures or {}).values()
    ]
    noted = [Finding(**finding) for result in done for finding in result["findings"]]
    scored = config.scored_split
    summary: RunSummary = {
        "run": str(run.path),
        "env": config.env,
        "algo": config.algo,
        "addons": config.addons,
        "recipe": config.recipe,
        "loop": config.loop,
        "stop_at": config.stop_at,
        "seeds": [_summarize_seed(seed, result or {}) for seed, result in results.items()],
        "return": describe_scores([result["return"] for result in done]),
        "true_metric": None,
        "scored_on": {"split": scored, "env": config.envs[scored].label},
        "baselines": [],
        "metrics": {},
        "limits": {},
        "gap": None,
        "verdict": None,
        "random_return": None,
        "variance": None,
        "caution": None,
        "report": None,
        "findings": [finding.as_dict() for finding in dict.fromkeys([*failed, *findings, *noted])],
    }
    if true_scores:
        key = config.settings["true_metric"]
        summary["true_metric"] = {"key": key, **describe_scores(true_scores)}
    if config.time:
        choice = run.read_choice()
        summary["time"] = {
            "seconds": config.time.seconds,
            "config": str(run.repeat) if run.repeat.exists() else None,
            "choice": cast(ChoiceSummary, asdict(choice)) if choice else None,
        }
    if config.clone:
        summary["clone"] = summarize_clone(config.clone)
    if config.log:
        _add_log(summary, config.log)
    return summary


def _summarize_seed(seed: int, result: Mapping[str, Any]) -> SeedSummary:
    return {
        "seed": seed,
        "steps": result.get("steps"),
        "return": result.get("return"),
        "seconds": result.get("seconds"),
        "episodes": result.get("episodes"),
        "selection_return": result.get("selection_return"),
        "best_step": result.get("best_step"),
        "ended": result.get("ended"),
    }


def _add_log(summary: RunSummary, log: LogConfig) -> None:
    summary["log"] = {
        "file": log.file,
        "rows": log.rows,
        "episodes": log.episodes,
        "return": log.mean_return,
    }
    summary["estimate"] = summary["appraisal"] = None
    if log.scored_in_env:
        return
    # The scores are estimates, and an estimate is never presented as a return.
    for seed in summary["seeds"]:
        seed["estimate"] = seed["return"]
        seed["return"] = seed["episodes"] = seed["selection_return"] = None
    summary["estimate"] = summary["return"]
    summary["return"] = describe_scores([])
    summary["env"] = summary["scored_on"] = None


def policy_file(run: RunFolder, seed: int | None = None, which: str = "best") -> Path:
    """The file of a stored policy. `which` is one of POLICIES; for `seed`, see `choose_seed`."""
    if which not in POLICIES:
        raise unknown_name("policy", str(which), POLICIES)
    path = run.seed(choose_seed(run, seed)).policy(which)
    if which == "true" and not path.exists():
        raise InputError(f"{run.path} has no true-metric policy. Train with --true-metric KEY.")
    return path


def copy_policy(source: Path, target: Path) -> None:
    """Copy a stored policy, with its details if it has any."""
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
    if details_file(source).exists():
        with replacing(details_file(target)) as scratch:
            shutil.copyfile(details_file(source), scratch)


def warn_if_stochastic(policy: Path, user: str) -> None:
    """Warn that `user`, such as "An exported model", cannot sample as this stored policy does."""
    if read_note(policy).get("stochastic"):
        warnings.warn(
            f"This policy samples its actions, to meet its limits. {user} takes the likeliest "
            "action, which scores differently and may break a limit. For a deterministic policy, "
            "train with --set allow_stochastic=false.",
            stacklevel=3,
        )


def choose_seed(run: RunFolder, seed: int | None = None) -> int:
    """Check `seed`, or without one, choose the seed with the best selection score.

    A seed that met the limits comes first. Final scores take no part in the choice, so that they
    stay unbiased.
    """
    seeds = run.read_config().seeds
    if seed is not None and seed not in seeds:
        raise InputError(
            f"{run.path} has no seed {seed!r}. Its seeds are {', '.join(map(str, seeds))}."
        )
    candidates = [s for s in seeds if seed in (None, s) and run.seed(s).policy("best").exists()]
    if not candidates:
        missing = run.seed(seeds[0] if seed is None else seed).policy("best")
        raise InputError(
            f"{run.path} has no such policy yet: {missing} is missing. Finish the run with "
            "`keelrl resume`, or if this is a copy, copy that file too."
        )
    notes = {s: read_note(run.seed(s).policy("best")) for s in candidates}
    return max(
        notes, key=lambda s: (-notes[s].get("limit_excess", 0), notes[s]["selection_return"])
    )
