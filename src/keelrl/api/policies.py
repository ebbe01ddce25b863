"""`keelrl.load`."""

from typing import Any

from keelrl.api import arguments
from keelrl.api.arguments import PathLike
from keelrl.runs.assembly import assemble
from keelrl.runs.policy import Policy
from keelrl.runs.summary import policy_file
from keelrl.runs.trees import read_policy
from keelrl.store.run_folder import RunFolder


def load(
    run: PathLike,
    *,
    seed: int | None = None,
    which: str = "best",
    algo: Any = None,
    network: Any = None,
) -> Policy:
    """A run's policy. Without `seed`, the best by selection score. Runs none of the run's code."""
    folder = RunFolder(arguments.as_path("run", run))
    path = policy_file(folder, seed, which)
    assembly = assemble(
        folder.read_config(), arguments.as_code(algo, None, network), to_train=False
    )
    return Policy(assembly.agent, read_policy(path, assembly.learner))
