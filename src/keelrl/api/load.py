"""`keelrl.load`: get a run's policy."""

from keelrl.common.storage.run_folder import RunFolder
from keelrl.core.registry import AlgorithmChoice
from keelrl.offline_rl.run_schema import schema_of
from keelrl.offline_rl.table_policy import TablePolicy
from keelrl.runs.acting.stored import open_actor
from keelrl.runs.config import arguments
from keelrl.runs.config.arguments import PathLike
from keelrl.runs.config.request import NetworkFactory
from keelrl.runs.policy import Policy
from keelrl.runs.summary import policy_file


def load(
    run: PathLike,
    *,
    seed: int | None = None,
    which: str = "best",
    algo: AlgorithmChoice | None = None,
    network: NetworkFactory | None = None,
    target_return: float | None = None,
) -> Policy:
    """Load a run's policy. No code from the run folder is run.

    Without `seed`, it is that of the seed with the best selection score. `which` is the "best",
    "last" or "true" policy. If the run used your own `algo` or `network`, pass it again. Any
    other policy acts in NumPy, without JAX.
    """
    folder = RunFolder(arguments.as_path("run", run))
    path = policy_file(folder, seed, which)
    config = folder.read_config().acting_with(
        arguments.as_stop_return(target_return, "target_return")
    )
    actor = open_actor(path, config, arguments.as_code(algo, None, network))
    if config.log:
        return TablePolicy(actor, schema_of(config, actor.task), config)
    return Policy(actor, config)
