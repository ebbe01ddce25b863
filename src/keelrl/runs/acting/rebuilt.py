"""Opens a policy that has no stored graph, by building its algorithm again with JAX."""

from pathlib import Path

from keelrl.common.settings import values_of
from keelrl.common.storage.run_config import RunConfig
from keelrl.runs.acting.actor import Actor
from keelrl.runs.acting.jax_actor import JaxActor
from keelrl.runs.acting.numpy_actor import NumpyActor
from keelrl.runs.acting.trace import trace_policy
from keelrl.runs.build.learner import build_components
from keelrl.runs.build.policy_details import changed_rewards, read_policy_with_details
from keelrl.runs.build.pytree_io import flatten_tree, state_shapes
from keelrl.runs.config.request import UserCode


def rebuild_actor(path: Path, config: RunConfig, code: UserCode) -> Actor:
    """The policy in the file `path`. A built-in one is traced now, and then acts without JAX."""
    components = build_components(config, code, to_train=False, to_compute=False)
    agent, shapes = components.agent, state_shapes(components.learner)
    state = read_policy_with_details(path, components, shapes=shapes)
    if not config.acts_with_users_code and (graph := trace_policy(components, shapes)):
        return NumpyActor(agent.task, graph, flatten_tree(state), values_of(agent.algorithm))
    return JaxActor(agent, state, changed_rewards(config))
