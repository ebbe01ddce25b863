from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium import spaces

from keelrl.core.algorithms.sac import SAC
from tests.helpers import batch_of, constant_output, context_of, flat, task_of

TASK = task_of(spaces.Box(-1, 1, (1,)))
CONTEXT = context_of(TASK)


def sac(**settings):
    return SAC(hidden=(8,), **settings).prepare(TASK)


def constant_critics(state, *values):
    critics = jax.tree.map(np.array, state.critics)
    for index, value in enumerate(values):
        constant_output(critics["params"][f"Linear_{index}"], [value])
    return state._replace(critics=critics, targets=critics)


def train_actor(algorithm, state, batch, updates):
    def step(state, key):
        update = algorithm.update_actor(state, batch, replace(CONTEXT, key=key))
        return update.state, update.signals["entropy"]

    return jax.lax.scan(step, state, jax.random.split(CONTEXT.key, updates))


@pytest.mark.parametrize(("backup", "expected"), [("min", -1), ("mean", 1)])
def test_critics_are_combined_per_sample(backup, expected):
    algorithm, batch = sac(backup=backup, entropy_backup=False), batch_of(TASK)
    target = algorithm.target(constant_critics(algorithm.init(CONTEXT), 3, -1), batch, CONTEXT)
    np.testing.assert_allclose(target, batch.reward + 0.9 * expected, atol=1e-6)


def test_one_sample_s_target_ignores_the_rest_of_the_batch():
    algorithm, batch = sac(), batch_of(TASK)
    state, others = algorithm.init(CONTEXT), batch.next_obs.features.copy()
    others[1:] *= 50
    changed = replace(batch, next_obs=batch.next_obs._replace(features=others))
    before, after = (algorithm.target(state, b, CONTEXT) for b in (batch, changed))
    assert before[0] == after[0] and (before[1:] != after[1:]).all()


def test_the_entropy_backup_adds_exactly_the_discounted_entropy():
    on, off = sac(alpha=0.3), sac(alpha=0.3, entropy_backup=False)
    state, batch = on.init(CONTEXT), batch_of(TASK, terminated=np.arange(8) < 3)
    _, log_prob = (
        on.actor(TASK).apply(state.policy, batch.next_obs).sample_with_log_prob(CONTEXT.key)
    )
    gap = on.target(state, batch, CONTEXT) - off.target(state, batch, CONTEXT)
    np.testing.assert_allclose(gap, 0.9 * ~batch.terminated * 0.3 * -log_prob, atol=1e-6)


def test_critics_start_from_different_weights():
    algorithm, batch = sac(critics=3), batch_of(TASK)
    q = algorithm.critic(TASK).apply(
        algorithm.init(CONTEXT).critics, batch.obs, batch.action.continuous
    )
    assert len(np.unique(q)) == 3 * 8


@pytest.mark.slow
def test_trained_on_entropy_alone_the_actor_reaches_its_peak():
    algorithm, batch = sac(alpha=1.0, learn_alpha=False, lr=3e-3), batch_of(TASK, (512,))
    state = constant_critics(algorithm.init(CONTEXT), 0, 0)
    actor = jax.tree.map(np.array, state.policy)
    constant_output(actor["params"]["Linear_0"], [0.8, -1.0])
    state, entropy = train_actor(algorithm, state._replace(policy=actor), batch, 1000)
    pi = algorithm.actor(TASK).apply(state.policy, batch.obs)
    assert entropy[0] < 0.3
    assert entropy[-200:].mean() == pytest.approx(0.6836, abs=0.004)
    assert np.exp(pi.log_std).mean() == pytest.approx(0.874, abs=0.03)
    assert state.log_alpha == 0


@pytest.mark.slow
def test_the_actor_climbs_q_through_its_sampled_action():
    algorithm = sac(alpha=1e-6, critics=1, lr=1e-2, layer_norm=False)
    batch = batch_of(TASK, (64,))
    state = algorithm.init(CONTEXT)
    critics = jax.tree.map(np.zeros_like, state.critics)  # made into Q = action + 1
    hidden = critics["params"]["Body_0"]["Linear_0"]
    hidden["kernel"][2, 0] = hidden["bias"][0] = critics["params"]["Linear_0"]["kernel"][0, 0] = 1
    state, _ = train_actor(algorithm, state._replace(critics=critics), batch, 200)
    assert algorithm.actor(TASK).apply(state.policy, batch.obs).mode().min() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("target_entropy", "direction"), [(5.0, 1), (-5.0, -1)])
def test_only_the_entropy_gap_moves_the_temperature(target_entropy, direction):
    algorithm = sac(target_entropy=target_entropy)
    state = algorithm.init(CONTEXT)
    update = algorithm.update_actor(state, batch_of(TASK), CONTEXT)
    gap = target_entropy - float(update.signals["entropy"])
    assert np.sign(update.state.log_alpha - state.log_alpha) == direction
    # Adam's first moment is a tenth of the first gradient.
    assert 10 * update.state.alpha_adam.mu[0] == pytest.approx(-algorithm.alpha * gap, rel=1e-4)


def test_the_default_target_entropy_is_minus_half_the_dimensions():
    assert SAC().prepare(task_of(spaces.Box(-1, 1, (3,)))).target_entropy == -1.5


@pytest.mark.slow
def test_the_order_is_critics_then_actor_then_targets():
    algorithm, batch = sac(tau=0.25, lr=0.05), batch_of(TASK)
    state = algorithm.init(CONTEXT)
    critic_key, actor_key = jax.random.split(CONTEXT.key)
    by_hand = algorithm.update_critics(state, batch, replace(CONTEXT, key=critic_key)).state
    by_hand = algorithm.update_actor(by_hand, batch, replace(CONTEXT, key=actor_key)).state
    whole = algorithm.update(state, batch, CONTEXT).state
    np.testing.assert_allclose(whole.actor_adam.mu, by_hand.actor_adam.mu, atol=1e-6)
    trailing = 0.75 * flat(state.targets) + 0.25 * flat(whole.critics)
    np.testing.assert_allclose(flat(whole.targets), trailing, atol=1e-6)


@pytest.mark.slow
def test_several_critic_updates_go_with_each_actor_update():
    algorithm = sac(critic_updates=3, batch_size=4)
    batch = batch_of(TASK, (algorithm.experience().batch_size,))
    update = algorithm.update(algorithm.init(CONTEXT), batch, CONTEXT)
    assert (update.state.critic_adam.count, update.state.actor_adam.count) == (3, 1)
    assert update.error.shape == (12,)


@pytest.mark.slow
def test_warm_up_actions_are_uniform_whatever_the_actor_thinks():
    algorithm, obs = sac(random_steps=100), batch_of(TASK, (4000,)).obs
    actor = jax.tree.map(np.array, algorithm.init(CONTEXT).policy)
    constant_output(actor["params"]["Linear_0"], [5.0, -5.0])
    early, late = (
        algorithm.act(actor, obs, None, replace(CONTEXT, step=n)).action for n in (99, 100)
    )
    assert np.histogram(early.continuous, 4, (-1, 1))[0] == pytest.approx(1000, abs=100)
    assert late.continuous.min() > 0.99
