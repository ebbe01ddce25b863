"""Loads another run's policy, to play it as a baseline."""

from pathlib import Path

from keelrl.common.random_streams import generator
from keelrl.common.storage.run_folder import RunFolder
from keelrl.errors import InputError
from keelrl.runs.acting.jax_actor import JaxActor
from keelrl.runs.build.learner import build_components
from keelrl.runs.build.pytree_io import read_policy
from keelrl.runs.config.request import UserCode
from keelrl.runs.policy import Policy
from keelrl.runs.summary import policy_file


def load_run_policy(path: Path) -> Policy:
    """The policy that `keelrl.load` would give."""
    folder = RunFolder(path)
    config = folder.read_config()
    if config.acts_with_users_code:
        raise InputError(
            f"{path} was trained with code of your own. Give keelrl.load(RUN, ...) as the policy, "
            "from Python or as a name in a file."
        )
    components = build_components(config, UserCode(), to_train=False)
    state = read_policy(policy_file(folder), components.learner)
    return Policy(JaxActor(components.agent, state), rng=generator("a run as a baseline"))
