"""Behaviour cloning."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax
from jax import Array

from keelrl.core.algorithms import log_gate, offline_common, on_policy_common
from keelrl.core.algorithms.common import common_setting, hidden_sizes
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.log_gate import GateWithValues, LogGateSettings
from keelrl.core.algorithms.optimizer import Adam, apply_gradients, linear_decay
from keelrl.core.buffers.types import Batch, Transitions
from keelrl.core.maths import losses
from keelrl.core.maths.distributions import ActionDistribution
from keelrl.core.networks.layers import Activation
from keelrl.core.networks.policies import ActorCritic
from keelrl.core.types import PyTree
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


class State(NamedTuple):
    """The policy with its optimiser, and the optional gate."""

    policy: PyTree
    adam: Adam
    gate: GateWithValues | None = None


@dataclass(frozen=True)
class BC(LogGateSettings):
    """Behaviour cloning: does what the log does, and ignores its rewards.

    Pomerleau (1989), "ALVINN: An Autonomous Land Vehicle in a Neural Network". Departures:

    - It maximises the likelihood of the logged actions, under a categorical or a Gaussian policy.
    - `gate=learned` adds RGPO's rejection gate, which uses the rewards to leave out poor decisions.
    """

    default_steps: ClassVar[int] = 10_000
    network_settings: ClassVar[tuple[str, ...]] = ("hidden", "activation")
    fine_tuned_by: ClassVar[str] = "ppo"
    n_envs: ClassVar[int] = 1

    lr: float = common_setting("lr", 2e-3)
    anneal_lr: bool = common_setting("anneal_lr", True)
    gamma: float = common_setting("gamma", 0.99)
    batch_size: int = common_setting("batch_size", 256)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "relu")

    @property
    def only_imitates(self) -> bool:
        return self.gate == "none"

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def experience(self) -> Transitions:
        return offline_common.replay_request(self.batch_size)

    def network(self, task: Task) -> ActorCritic:
        """PPO's network, so that PPO can fine-tune it. Its critic is left untrained."""
        return ActorCritic(task, self.hidden or (), self.activation, 0, 0.6)

    def distribution(self, policy: PyTree, obs: Observation, task: Task) -> ActionDistribution:
        """π(·|s) for each observation."""
        return self.network(task).apply_per_step(policy, obs, None).policy

    def init(self, context: Context) -> State:
        policy, adam = on_policy_common.init_state(self.network(context.task), context)
        return State(policy, adam, log_gate.init_gate_with_values(self, self.hidden or (), context))

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        pi = self.distribution(policy, obs, context.task)
        return Decision(on_policy_common.select_action(pi, context))

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        return self.distribution(policy, obs, context.task).logits(context.task.actions.sizes)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        gate, kept, metrics = log_gate.train_gate_with_values(
            self, state.gate, self.hidden or (), batch, context
        )

        def loss(weights: PyTree) -> tuple[Array, tuple[ActionDistribution, Array]]:
            pi = self.distribution(weights, batch.obs, context.task)
            nll = -pi.log_prob(batch.action)  # the negative log-likelihood
            return losses.weighted_mean(kept * nll, batch.weight), (pi, nll)

        (policy_loss, (pi, nll)), gradient = jax.value_and_grad(loss, has_aux=True)(state.policy)
        lr = linear_decay(self.lr, context.progress, self.anneal_lr)
        weights, adam, norm = apply_gradients(state.policy, gradient, state.adam, lr=lr)
        metrics |= {
            "cloning_loss": nll.mean(),
            "departure": offline_common.action_distance(pi.mode(), batch.action),
            "gradient_norm": norm,
            "policy_loss": policy_loss,
        }
        return Update(State(weights, adam, gate), nll, metrics)
