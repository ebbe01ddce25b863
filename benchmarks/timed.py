"""What `keelrl train --time` reaches, beside Stable-Baselines3 with VecNormalize for as long.

Each result is added to a file as it comes, and what that file already holds is not run again.
Flags after `--` go to `keelrl train`, and need a label:

    python -m benchmarks.timed reporting 2m
    python -m benchmarks.timed reporting 2m --sb3 ppo sac
    python -m benchmarks.timed Heater Jobs --seeds 100 --label sac -- --algo sac
    python -m benchmarks.timed          # only prints the tables
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from gymnasium.spaces import Box

from benchmarks import protocol, suite_score
from benchmarks.launch import CORES, ROOT, on_idle_cores, run_json, run_side
from benchmarks.scores import command
from benchmarks.timed_tables import TARGETS, Result, timed_tables
from keelrl.envs.factory import resolve_env
from keelrl.errors import InputError
from keelrl.tasks import SUITE

GROUPS = {
    **{half: [x.id for x in SUITE if x.half == half] for half in ("tuning", "reporting")},
    **{budget: list(targets) for budget, targets in TARGETS.items()},
}
BUDGETS = {env: budget for budget, targets in TARGETS.items() for env in targets}
SUITE_BUDGET = "3m"
GENERAL = ["--workers", "1", "--set", "recipe=false", "--set", "twin=false"]
KEELRL, SB3 = "keelrl", "SB3"
SB3_SETTINGS = {"n_envs": 1, "model": {}, "normalize": {}}
SB3_EPISODES = 100


@dataclass(frozen=True)
class Trial:
    label: str
    env: str
    seed: int
    time: str | None  # None if the flags give --steps
    flags: list[str]

    @property
    def key(self) -> tuple[str, str, int, str | None]:
        return self.label, self.env, self.seed, self.time


def seconds_of(budget: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smh])", budget)):
        raise InputError(f"Write the time like 90s, 3m or 1h, not {budget!r}.")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]]


def candidates_of(summary: Result) -> dict[str, float | None]:
    """Each candidate's selection return in the race, with the winner first."""
    choice = summary.get("time", {}).get("choice")
    if not choice:
        return {}
    ranked = sorted(choice["candidates"], key=lambda x: x["name"] != choice["winner"])
    return {x["name"]: x["selection_return"] for x in ranked}


def run_keelrl(trial: Trial, core: int, runs: Path | None, warm: bool) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        if runs:
            name = f"{trial.label}-{trial.env.rpartition('/')[2]}-{trial.seed}-{time.time():.0f}"
            out = runs.resolve() / name
        cache = {} if warm else {"KEELRL_CACHE": f"{scratch}/cache"}
        budget = ["--time", trial.time] if trial.time else []
        train = ["train", trial.env, *budget, "--seed", str(trial.seed), *GENERAL, *trial.flags]
        started = time.perf_counter()
        summary = run_json(command(*train, "--out", str(out), "--json"), [core], **cache)
        seconds, scored = time.perf_counter() - started, summary
        if trial.env in suite_score.TASKS:
            evaluate = ["eval", str(out), "--episodes", str(suite_score.EPISODES), "--json"]
            scored = run_json(command(*evaluate, "--workers", "0"), [core], **cache)
    return {
        "algo": summary["algo"],
        "return": scored["return"]["mean"],
        "steps": summary["seeds"][0]["steps"],
        "seconds": round(seconds, 1),
        "candidates": candidates_of(summary),
    }


def run_sb3(trial: Trial, core: int) -> Result:
    """Its time starts with its process, as keelrl's does, but does not include its scoring."""
    (algo,) = trial.flags
    episodes = suite_score.EPISODES if trial.env in suite_score.TASKS else SB3_EPISODES
    seconds = seconds_of(trial.time)
    job = asdict(trial) | {"algo": algo, "settings": SB3_SETTINGS, "episodes": episodes}
    job["deadline"] = time.time() + seconds
    found = run_side("sb3_timed", job, [core])
    return {"algo": algo, **found, "seconds": seconds}


def read_results(file: Path) -> list[Result]:
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def not_yet_run(trials: list[Trial], results: list[Result]) -> list[Trial]:
    done = {(x["label"], x["env"], x["seed"], x["time"]) for x in results}
    return [x for x in trials if x.key not in done]


def envs_named(tasks: list[str]) -> list[str]:
    names = GROUPS | {task.name: [task.id] for task in SUITE}
    return list(dict.fromkeys(env for name in tasks for env in names.get(name, [name])))


def plan(options: argparse.Namespace, flags: list[str], results: list[Result]) -> list[Trial]:
    """The trials that were asked for and have no result yet, seed by seed."""
    if flags and options.label == KEELRL:
        raise InputError("Flags for keelrl need a --label, which names their column.")
    if any(x["label"] == options.label and x["flags"] != flags for x in results):
        raise InputError(f"The label {options.label} has other flags in {options.results}.")
    envs = envs_named(options.tasks)
    for env in envs:
        resolve_env(env)  # refuses an unknown id before anything runs
    by_steps = any(flag.partition("=")[0] == "--steps" for flag in flags) and not options.time
    trials = []
    for seed in options.seeds:
        for env in envs:
            budget = options.time or BUDGETS.get(env, SUITE_BUDGET)
            seconds_of(budget)  # refuses a bad time before anything runs
            if not options.sb3:
                trials.append(Trial(options.label, env, seed, None if by_steps else budget, flags))
            for algo in options.sb3:
                if algo == "ppo" or isinstance(protocol.make_env(env).action_space, Box):
                    trials.append(Trial(f"{SB3} {algo.upper()}", env, seed, budget, [algo]))
    return not_yet_run(trials, results)


def run_trials(trials: list[Trial], options: argparse.Namespace) -> int:
    """Run them side by side, store each result, and return the number that failed."""
    scales = {x.env: suite_score.scale_of(x.env) for x in trials if x.env in suite_score.TASKS}
    options.results.parent.mkdir(parents=True, exist_ok=True)

    def run_and_store(trial: Trial, core: int) -> bool:
        try:
            if trial.label.startswith(SB3):
                result = asdict(trial) | run_sb3(trial, core)
            else:
                result = asdict(trial) | run_keelrl(trial, core, options.runs, options.warm)
        except subprocess.CalledProcessError as error:
            print(f"{trial} failed with status {error.returncode}.", file=sys.stderr)
            return False
        if trial.env in scales:
            result["score"] = scales[trial.env].score(result["return"])
        with options.results.open("ab", buffering=0) as file:  # one write, so that lines never mix
            file.write(f"{json.dumps(result)}\n".encode())
        print(result, file=sys.stderr)
        return True

    return on_idle_cores(run_and_store, trials, options.jobs).count(False)


def add_running_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", nargs="*", help=f"{', '.join(GROUPS)}, names from the suite, or ids")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--jobs", type=int, default=len(CORES), help="commands side by side, each on one core")
    add("--warm", action="store_true", help="use the compile cache, and not an empty one")
    add("--runs", type=Path, help="a folder in which to keep the runs")
    add("--results", type=Path, default=ROOT / "build" / "timed.jsonl")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_running_options(parser)
    add = parser.add_argument
    add("--time", help=f"in place of each task's own, which is {SUITE_BUDGET} for the suite")
    add("--label", default=KEELRL, help="names the column of these flags")
    add(
        "--sb3",
        nargs="+",
        choices=["ppo", "sac"],
        default=[],
        help="run these of Stable-Baselines3 in place of keelrl; sac only on continuous actions",
    )
    return parser


def main() -> None:
    parser, words = make_parser(), [*sys.argv[1:], "--"]
    split = words.index("--")
    options, flags = parser.parse_args(words[:split]), words[split + 1 : -1]
    try:
        trials = plan(options, flags, read_results(options.results))
    except InputError as error:
        parser.error(str(error))
    failures = run_trials(trials, options)
    print(timed_tables(read_results(options.results)))
    sys.exit(f"{failures} of {len(trials)} commands failed." if failures else 0)


if __name__ == "__main__":
    main()
