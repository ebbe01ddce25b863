"""Measures the baselines that the doctor compares an offline run's policies with."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from keelrl.common.findings import Finding
from keelrl.common.heartbeat import no_heartbeat
from keelrl.common.result_types import ConstantAction
from keelrl.common.storage.run_folder import RunFolder
from keelrl.offline_rl import dataset
from keelrl.offline_rl.logs.log import Log
from keelrl.offline_rl.logs.splits import Part
from keelrl.offline_rl.ope import models, multi_step
from keelrl.offline_rl.ope.appraisal import constant_in_words, evaluate_off_policy
from keelrl.offline_rl.ope.problem import OPEProblem
from keelrl.offline_rl.ope.target_policy import policy_target
from keelrl.offline_rl.ope.target_table import TargetPolicy
from keelrl.offline_rl.train.build_loop import open_offline_evaluator
from keelrl.runs.build.learner import build_components
from keelrl.runs.build.pytree_io import read_policy
from keelrl.runs.config.request import TrainJob, UserCode
from keelrl.runs.evaluate.probing import probe_after_training
from keelrl.runs.summary import choose_seed, policy_file

# Limits on the work of measuring each seed's share of unsupported actions.
MAX_SEEDS = 20
MAX_EPISODES = 2000


def evaluate_bc_baseline(job: TrainJob) -> dict[str, object]:
    """Fit behaviour cloning to the run's log, and return what probe.json holds.

    - "unsupported": for each seed, the share of states in which its action is very rare in the log.
    - "cloning": with an environment, the returns of the behaviour-cloned policy.
    - "appraisal": without one, the off-policy evaluation of the best seed's policy.

    With an environment, the random policy's results are added too. Without one, a one-step log
    gets only the appraisal, which compares the policy with the log's own rewards.
    """
    run = RunFolder(job.folder)
    config = job.config
    components = build_components(config, job.code)
    results = {seed: run.finished_result(config, seed) for seed in job.seeds}
    log, parts = dataset.load_run_log(run, config)
    finished = [seed for seed, result in results.items() if result][:MAX_SEEDS]

    def target_of(seed: int, episodes: Log) -> TargetPolicy:
        policy = read_policy(policy_file(run, seed), components.learner)
        return policy_target(components.agent, policy, episodes, components.compiler())

    problem = OPEProblem(log, parts == Part.TEST, components.agent.algorithm.gamma)
    if log.is_one_step and not job.env.is_real:
        if not (finished and config.log):
            return {}
        best = target_of(choose_seed(run), log.only(problem.scored))
        report = evaluate_off_policy(problem, best, findings=config.log.findings).report
        report["findings"] += [x.as_dict() for x in _against_constant(report["constant"])]
        return {"appraisal": report}
    bc_config = replace(config, algo="bc", custom=[], settings=_bc_settings(config.settings))
    bc_components = build_components(bc_config, UserCode())
    bc = models.fit_behaviour_policy(
        log.only(parts == Part.TRAINING), bc_components.task, no_heartbeat
    )

    held_out = parts == parts[parts <= Part.TEST].max()  # the test episodes, if there are any
    sample = log.only(held_out & (np.cumsum(held_out) <= MAX_EPISODES))
    rows = np.arange(len(sample))
    behaviour = models.behaviour_at(bc, sample.obs[: len(sample)])
    baselines: dict[str, object] = {
        "unsupported": {
            seed: multi_step.unsupported_share(
                target_of(seed, sample), rows, behaviour, log.schema.varying
            )
            for seed in finished
        }
    }
    # An environment given as an object may be a real system, so no baseline acts in it.
    may_roll_out = job.env.instance is None
    is_plain_bc = config.algo == "bc" and config.settings.get("gate", "none") == "none"
    if finished and not is_plain_bc and may_roll_out:
        episodes = min(result["episodes"] for result in results.values() if result)
        evaluator = open_offline_evaluator(run, bc_components, job.env, no_heartbeat)
        with closing(evaluator):
            scores = evaluator.score(bc.policy, episodes, "the behaviour-cloning baseline")
        baselines["cloning"] = scores.returns
    if not job.env.is_real and finished:
        best = target_of(choose_seed(run), log)
        baselines["appraisal"] = evaluate_off_policy(problem, best, bc).report
    elif job.env.is_real and may_roll_out:
        baselines |= probe_after_training(job.env, job) | {"findings": []}
    return baselines


def _against_constant(constant: ConstantAction | None) -> list[Finding]:
    """Warn unless the policy clearly beats the best constant action, or is that action."""
    if not constant or constant["answer"] == "better":
        return []
    always = constant_in_words(constant)
    advice = "To find more, log more decisions, or add columns that show which action suits whom."
    if constant["difference"]["ci95"] == [0.0, 0.0]:
        message = f"The log shows no way to do better than {always}, so the policy does that."
        return [Finding("no-better-than-constant", "note", message, advice)]
    relation = "is worse than" if constant["answer"] == "worse" else "does not clearly beat"
    message = f"The policy {relation} {always}, which is simpler."
    return [Finding("no-better-than-constant", "warning", message, advice)]


def _bc_settings(settings: Mapping[str, object]) -> dict[str, object]:
    """The run's settings, so that evaluation is the same, but with BC's default networks."""
    own = "hidden", "activation", "gate"
    kept = {name: x for name, x in settings.items() if name not in own}
    return kept | {"normalize_obs": True}
