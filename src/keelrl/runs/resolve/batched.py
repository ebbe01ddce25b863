"""What a batched environment changes in a new run."""

from keelrl.core.algorithms.interface import Algorithm
from keelrl.core.algorithms.traits import traits_of
from keelrl.runs.build.inspect_env import EnvInspection
from keelrl.runs.config.request import TrainRequest

FEW_STEPS_EACH = 1000  # the time limit of many tasks


def batch_notes(
    request: TrainRequest, inspection: EnvInspection, algorithm: Algorithm, steps: int
) -> list[str]:
    """What the user should know about training on this batch."""
    if not inspection.autoreset:
        return []
    notes = []
    if not request.time and (each := steps // algorithm.n_envs) < FEW_STEPS_EACH:
        notes.append(
            f"each of the {algorithm.n_envs:,} members takes only {each:,} steps; if episodes can "
            "be that long, raise --steps, or make the batch smaller"
        )
    if request.env.instance is not None and "validation" not in request.envs:
        notes.append(
            "each evaluation restarts the batch, so it waits until every member has finished an "
            "episode; to avoid that, pass eval_env=, or a function that makes the environment"
        )
    if traits_of(algorithm).episodes_per_seed:
        notes.append("members of a batch cannot share a seed, so their luck does not cancel")
    return notes
