"""A policy in NumPy computes what the trained one does in JAX, for every kind of network."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

from keelrl.common.settings import values_of
from keelrl.common.storage.policy_graph import PolicyGraph, graph_text, read_graph
from keelrl.common.storage.run_folder import RunFolder
from keelrl.core import registry
from keelrl.core.loops.agent import Agent
from keelrl.core.loops.learner import Learner
from keelrl.core.loops.schedule import ONE_UPDATE
from keelrl.runs.acting.jax_actor import JaxActor
from keelrl.runs.acting.numpy_actor import NumpyActor
from keelrl.runs.acting.stored import open_actor
from keelrl.runs.acting.trace import trace_agent
from keelrl.runs.build.learner import build_components
from keelrl.runs.build.policy_details import read_policy_with_details, with_any_critic
from keelrl.runs.build.pytree_io import flatten_tree, state_shapes
from keelrl.runs.build.task import make_task
from keelrl.runs.config.request import UserCode
from keelrl.runs.config.settings import RunSettings
from tests.helpers import MIXED, NESTED, PICTURE, ROOT, VECTOR

STORED = sorted((ROOT / "tests" / "fixtures").glob("format-*/*"))
TABLE, FIVE = spaces.Box(-1, 1, (4, 3)), spaces.Discrete(5)
ROWS, STACK = {"rows": True}, {"frame_stack": 2, "previous_action": True}
DT = {"target_return": 3.0, "return_scale": 2.0, "horizon": 9, "context": 3, "width": 8}
# The algorithm, its settings, the spaces, and the run's settings.
KINDS = {
    "nested": ("ppo", {"activation": "silu"}, NESTED, MIXED, STACK),
    "recurrent": ("ppo", {"recurrent": True}, VECTOR, spaces.MultiDiscrete([2, 5]), {}),
    "images": ("sac", {"layer_norm": True}, PICTURE, VECTOR, {"frame_stack": 3}),
    "raw-images": ("dqn", {}, PICTURE, FIVE, {"normalize_obs": False}),
    "ordered-policy": ("trpo", {}, VECTOR, FIVE, STACK | {"ordered_actions": True}),
    "ordered-values": ("dqn", {"noisy": True}, VECTOR, FIVE, {"ordered_actions": True}),
    "choice-of-row": ("dqn", {"dueling": True, "noisy": True}, TABLE, FIVE, ROWS | STACK),
    "action-per-row": ("td3", {"noise": "ou"}, TABLE, spaces.Box(-1, 1, (4,)), ROWS | STACK),
    "recurrent-rows": ("rgpo", {"recurrent": True}, TABLE, spaces.MultiBinary(4), ROWS),
    "schedule": ("dqn", {"epsilon_points": ((0.0, 1.0), (1.0, 0.5))}, VECTOR, FIVE, {}),
    "table": ("sarsa", {}, NESTED["a"], FIVE, {}),
    "ars": ("ars", {}, VECTOR, MIXED, {}),
    "cql": ("cql", {}, VECTOR, FIVE, {}),
    "iql": ("iql", {}, NESTED, VECTOR, {}),
    "dt": ("dt", DT | {"layers": 2}, VECTOR, VECTOR, {}),
}


def random_actors(kind, tmp_path):
    """The same policy with random weights, in NumPy by way of a file, and in JAX."""
    algo, settings, observations, actions, given = KINDS[kind]
    run = RunSettings(**given)
    task = make_task(observations, actions, run, masked=False, network=None)
    agent = Agent(task, type(registry.instantiate("algorithm", algo))(**settings).prepare(task))
    rewards = {"normalize_rewards": False, "clip_rewards": False, "reward_weight": 1.0}
    unused = {"addons": (), "schedule": ONE_UPDATE, "budget": 1.0, "first_budget": 1.0, **rewards}
    learner = Learner(agent=agent, normalize_obs=run.normalize_obs, **unused)
    shapes = jax.eval_shape(lambda state: with_any_critic(learner, state), state_shapes(learner))
    rng = np.random.default_rng(0)

    def draw(path, x):
        if "scale" in jax.tree_util.keystr(path):
            return rng.uniform(0.5, 2, x.shape).astype(x.dtype)
        return np.asarray(rng.normal(size=x.shape) / np.sqrt((*x.shape, 1)[0]), x.dtype)

    policy = jax.tree.map_with_path(draw, shapes)
    path = tmp_path / "graph.json"
    path.write_text(graph_text(PolicyGraph(trace_agent(agent, shapes), None, [])))
    ours = NumpyActor(task, read_graph(path), flatten_tree(policy), values_of(agent.algorithm))
    return ours, JaxActor(agent, policy)


def observations_for(task, count, masked, seed):
    codec, rng = task.observations, np.random.default_rng(seed)
    codec.space.seed(seed)
    rows = [codec.space.sample() for _ in range(count)]
    obs = codec.encode([np.array([leaf.pick(x) for x in rows]) for leaf in codec.leaves])
    if not (masked and task.actions.sizes):
        return obs
    mask = rng.random((count, sum(task.actions.sizes))) < 0.5
    mask[:, np.cumsum(task.actions.sizes) - 1] = True
    return obs._replace(mask=mask)


def assert_agree(ours, theirs, count, masked):
    assert isinstance(ours, NumpyActor)
    memory = ours.blank_memory(count)
    for step in range(4):
        obs = observations_for(ours.task, count, masked, step)
        given = obs, (np.arange(count) + step) % 3 == 0, memory
        answers = [
            (
                actor.act(*given, None),
                actor.logits(*given) if theirs.abilities.logits else None,
                actor.value(*given) if "details/critic/reward_scale" in theirs.arrays else None,
            )
            for actor in (ours, theirs)
        ]
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True),
            *answers,
        )
        memory = answers[0][0][1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_actions_memory_logits_and_values_agree(kind, tmp_path):
    ours, theirs = random_actors(kind, tmp_path)
    assert_agree(ours, theirs, 1, masked=False)
    assert_agree(ours, theirs, 7, masked=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if "images" not in kind])
def test_samples_have_the_same_mean_and_spread(kind, tmp_path):
    ours, theirs = random_actors(kind, tmp_path)
    one, rng = observations_for(ours.task, 1, True, 0), np.random.default_rng(0)
    # In JAX, a batch shares the noise of its weights, so each of its draws needs a call.
    singles = [theirs.act(one, np.ones(1, bool), ours.blank_memory(1), rng)[0] for _ in range(1000)]
    many = jax.tree.map(lambda x: np.repeat(x, 4000, 0), one)
    batch, _ = ours.act(many, np.ones(4000, bool), ours.blank_memory(4000), rng)
    expected = jax.tree.map(lambda *rows: np.concatenate(rows), *singles)
    for a, b in zip(jax.tree.leaves(batch), jax.tree.leaves(expected), strict=True):
        assert (np.abs(a.mean(0) - b.mean(0)) <= 0.15 * a.std(0, float) + 1e-4).all()
        assert a.std(0, float) == pytest.approx(b.std(0, float), rel=0.3, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_stored_run_acts_in_numpy_as_it_did_in_jax(folder):
    config, path = RunFolder(folder).read_config(), folder / "seed-0" / "last.safetensors"
    components = build_components(config, UserCode(), to_train=False)
    theirs = JaxActor(components.agent, read_policy_with_details(path, components))
    assert_agree(open_actor(path, config, UserCode()), theirs, 3, masked=False)
