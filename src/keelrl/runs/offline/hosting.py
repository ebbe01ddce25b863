"""Makes the loop and the judge for a run on a log."""

from collections.abc import Callable, Sequence
from typing import Any

from keelrl.envs.source import EnvSource
from keelrl.logs.splits import Part
from keelrl.loops.offline import OfflineLoop
from keelrl.loops.programs import SeedAxis
from keelrl.runs.assembly import Assembly
from keelrl.runs.judging import Judge
from keelrl.runs.offline import data
from keelrl.runs.offline.held_out import HeldOutJudge
from keelrl.store.run_folder import RunFolder


def open_offline_loop(run: RunFolder, assembly: Assembly, seeds: Sequence[int]) -> OfflineLoop:
    log, parts = data.own_log(run, assembly.config)
    training, learner = log.only(parts == Part.TRAINING), assembly.learner
    scale = data.scale_of(training.obs, assembly.task) if learner.normalize_obs else None
    axis = SeedAxis(len(seeds), batched=bool(assembly.settings.vmap))
    compiler = assembly.compiler(seeds=axis.count * axis.batched)
    dataset = data.dataset_of(training, assembly.agent.algorithm)
    return OfflineLoop(learner, dataset, scale, seeds, axis, compiler)


def open_offline_judge(
    run: RunFolder, assembly: Assembly, env: EnvSource, heartbeat: Callable[[], None]
) -> Any:
    if env.is_real:
        return Judge(assembly, env, heartbeat)
    log, parts = data.own_log(run, assembly.config)
    return HeldOutJudge(assembly.agent, assembly.compiler(), log, parts, heartbeat)
