"""The signals that come from the steps themselves, whatever the algorithm."""

import jax.numpy as jnp
from jax import Array

from keelrl.experience.steps import Steps
from keelrl.loops.tally import Tally
from keelrl.maths.returns import running_returns
from keelrl.spaces.task import Task

SATURATED = 0.99


def episode_signals(task: Task, so_far: Array, steps: Steps) -> tuple[Array, Tally]:
    """`so_far` holds each environment's return and length, and comes back brought up to date."""
    ended = (steps.terminated | steps.truncated)[..., None]
    gains = jnp.stack([steps.reward, jnp.ones_like(steps.reward)], -1)
    so_far = jnp.where(steps.first[0, :, None], 0.0, so_far)  # an episode may have been abandoned
    so_far, running = running_returns(so_far=so_far, reward=gains, ended=ended, gamma=1.0)
    returns, lengths = jnp.where(ended, running, 0.0).sum((0, 1))
    episodes = ended.sum()
    signals = {
        "train_return": (returns, episodes),
        "episode_length": (lengths, episodes),
        "terminated_share": (steps.terminated.sum(), episodes),
        "reward": (steps.reward.mean(), 1),
    }
    if task.actions.n_continuous and task.actions.bounded:
        signals["action_saturation"] = (jnp.abs(steps.action.continuous) >= SATURATED).mean(), 1
    return so_far, Tally.of(signals)
