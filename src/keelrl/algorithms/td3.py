"""Twin delayed DDPG."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.algorithms import deterministic
from keelrl.algorithms.common import require_bounded_actions, shared
from keelrl.algorithms.interface import Context, Decision, Update
from keelrl.experience.steps import Batch, Transitions
from keelrl.networks.layers import Activation, right_size
from keelrl.spaces.observations import Observation
from keelrl.spaces.task import Task
from keelrl.store.settings import setting


@dataclass(frozen=True)
class TD3:
    """TD3: DDPG with two critics, smoothed targets and a delayed actor."""

    default_steps: ClassVar[int] = 50_000
    settings_for_init: ClassVar[dict[str, Any]] = {"random_steps": 0}
    n_critics: ClassVar[int] = 2

    lr: float = shared("lr", 2e-3)
    anneal_lr: bool = shared("anneal_lr", True)
    gamma: float = shared("gamma", 0.99)
    policy_delay: int = setting(2, "Critic updates per actor and target update", ge=1, le=1000)
    target_noise: float = setting(0.2, "Deviation of the noise on the target's action", ge=0)
    target_noise_clip: float = setting(0.5, "The most that this noise may be", ge=0)
    noise: Literal["gaussian", "ou"] = shared("noise", "gaussian")
    noise_std: float = shared("noise_std", 0.3)
    noise_end: float | None = shared("noise_end", 0.1)
    noise_theta: float = shared("noise_theta", 0.15)
    exploration_fraction: float = shared("exploration_fraction", 0.5)
    saturation_cost: float = shared("saturation_cost", 1e-3)
    n_step: int = shared("n_step", 3)
    tau: float = shared("tau", 0.04)
    n_envs: int = shared("n_envs", 4)
    train_every: int = shared("train_every", 8)
    updates: int = shared("updates", 8)
    batch_size: int = shared("batch_size", 128)
    buffer_size: int = shared("buffer_size", 1_000_000)
    random_steps: int = shared("random_steps", 1000)
    learning_starts: int = shared("learning_starts", 500)
    max_grad_norm: float | None = shared("max_grad_norm", None)
    hidden: tuple[int, ...] | None = shared("hidden", None)
    activation: Activation = shared("activation", "relu")
    layer_norm: bool = shared("layer_norm", False)

    def prepare(self, task: Task) -> Self:
        require_bounded_actions("td3", task)
        return replace(self, hidden=right_size(task) if self.hidden is None else self.hidden)

    def experience(self) -> Transitions:
        return deterministic.replay(self)

    def blank_carry(self, task: Task, count: int) -> Array | None:
        return deterministic.blank_noise(self, task, count)

    def init(self, context: Context) -> deterministic.State:
        return deterministic.init(self, context)

    def act(self, policy: Any, obs: Observation, carry: Any, context: Context) -> Decision:
        return deterministic.act(self, policy, obs, carry, context)

    def smoothed(self, action: Array, key: Array) -> Array:
        noise = self.target_noise * jax.random.normal(key, action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        return jnp.clip(action + noise, -1, 1)

    def update(self, state: deterministic.State, batch: Batch, context: Context) -> Update:
        aimed = deterministic.target_action(self, state, batch, context.task)
        next_action = self.smoothed(aimed, context.key)
        judged = deterministic.update_critics(self, state, batch, next_action, context)
        state = jax.lax.cond(
            (context.update + 1) % self.policy_delay == 0,
            lambda state: deterministic.update_actor_and_targets(self, state, batch, context),
            lambda state: state,
            judged.state,
        )
        return replace(judged, state=state)
