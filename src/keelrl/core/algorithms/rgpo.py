"""RGPO: PPO with a learned rejection gate."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import SearchSpace, setting
from keelrl.core.algorithms import on_policy_common, ppo, rejection_gate, small_budgets
from keelrl.core.algorithms.common import common_setting, hidden_sizes
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.optimizer import TrainState
from keelrl.core.algorithms.rejection_gate import Gate, GateInputs
from keelrl.core.buffers.minibatches import flattened
from keelrl.core.buffers.types import Batch, Sequences
from keelrl.core.maths import losses
from keelrl.core.maths.returns import gae
from keelrl.core.networks.encoder import action_vector
from keelrl.core.types import Key, PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task
from keelrl.errors import InputError

# As the setting `risk` or `danger`, this word stands for termination and not for a key of `info`.
BY_TERMINATION = "terminated"


class State(NamedTuple):
    """PPO's state and the gate's. Checkpoints store these field names."""

    ppo: ppo.State
    gate: TrainState | None  # None for the ablations
    cost: Array  # the rejection cost C
    foresight: TrainState | None  # the risk model, with `learn_risk`
    exhibit: dict[str, Array]  # the report's snapshot of the last rollout

    @property
    def policy(self) -> PyTree:
        return self.ppo.policy


@dataclass(frozen=True)
class GateSettings:
    """The settings that RGPO adds to PPO's. As its last base class, they are listed first."""

    gate: Literal["learned", "constant", "random", "threshold"] = setting(
        "learned", "The gate, or one of its three ablations"
    )
    rejection_cost: float = common_setting("rejection_cost", 0.05)
    cost_step: float = setting(0.01, "How far C adapts in one update; 0 keeps it fixed", ge=0)
    gate_penalty: float = common_setting("gate_penalty", 0.01)
    gate_softness: float = common_setting("gate_softness", 0.03)
    gate_bias: float = common_setting("gate_bias", 0.5)
    gate_lr: float = common_setting("gate_lr", 1e-3)
    gate_epochs: int = setting(4, "The gate's passes over each rollout", ge=1, le=1000)
    gate_hidden: tuple[int, ...] = common_setting("gate_hidden", (32, 32))
    gate_constant: float = setting(0.5, "g for gate=constant; 0 is PPO", ge=0, le=1)
    risk: str | None = setting(None, "The key of a cost in info, or the word terminated")
    risk_weight: float = setting(
        1.0, "β, in standard deviations of the advantage per unit of risk", ge=0
    )
    learn_risk: bool = setting(False, "Use a learned estimate of the discounted risk to come")
    risk_gamma: float = setting(0.9, "Discount per step in the learned risk", ge=0, le=1)
    see_risk: bool = setting(True, "Give the gate the risk as an input")
    see_novelty: bool = setting(False, "Give the gate the bonus of icm or rnd as an input")
    danger: str | None = setting(None, "The key of a flag in info; flagged samples are dropped")


@dataclass(frozen=True)
class RGPO(ppo.PPOSettings, GateSettings):
    """PPO with a learned gate that rejects samples, for any action space.

    On each rollout, a gate g(s, a) learns to reject the samples whose advantage, less their risk,
    is below −C. PPO (Schulman et al., 2017; see ppo.py) then trains on (1 − g)·A.

    The gate follows no paper. It is not the method of Sun, Gao, Zhang and Li (2026), "Beyond
    Importance Sampling: Rejection-Gated Policy Optimization", whose gate is a function of the
    ratio π/π_old.
    """

    search_space: ClassVar[SearchSpace] = ppo.PPOSettings.search_space | {
        "rejection_cost": (0.01, 0.3),
    }
    recipes_of: ClassVar[str] = "ppo"

    @property
    def needs_bonus(self) -> bool:
        return self.see_novelty

    def info_keys(self) -> tuple[str, ...]:
        return tuple(key for key in (self.risk, self.danger) if key and key != BY_TERMINATION)

    def prepare(self, task: Task) -> Self:
        if self.learn_risk and not self.risk:
            raise InputError("learn_risk needs a risk to learn. Add --set risk=KEY.")
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        return small_budgets.shorter_rollouts(self, steps, rollouts=20)

    def experience(self) -> Sequences:
        return Sequences(steps=self.rollout)

    def blank_carry(self, task: Task, count: int) -> Array | None:
        return ppo.blank_memory(self, count)

    def evidence(self, state: State) -> dict[str, PyTree]:
        return {"gate": state.exhibit}

    def make_gate(self) -> Gate:
        return Gate(
            hidden=self.gate_hidden,
            bias=self.gate_bias,
            penalty=self.gate_penalty,
            softness=self.gate_softness,
            lr=self.gate_lr,
            epochs=self.gate_epochs,
            batch_size=self.batch_size,
        )

    def init(self, context: Context) -> State:
        task = context.task
        gate = self.make_gate()
        gate_key, risk_key = _gate_and_risk_keys(context)
        further_inputs = sum([bool(self.risk) and self.see_risk, self.see_novelty])
        samples_per_rollout = math.ceil(self.rollout / self.n_envs) * self.n_envs
        return State(
            ppo.init(self, context),
            gate.init(task, gate_key, further_inputs) if self.gate == "learned" else None,
            jnp.float32(self.rejection_cost),
            gate.init(task, risk_key) if self.learn_risk else None,
            rejection_gate.blank_snapshot(task, samples_per_rollout),
        )

    def act(
        self, policy: PyTree, obs: Observation, carry: Array | None, context: Context
    ) -> Decision:
        return ppo.act(self, policy, obs, carry, context)

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: Array | None, context: Context
    ) -> Array:
        pi = ppo.network(self, context.task).apply_per_step(policy, obs, carry).policy
        return pi.logits(context.task.actions.sizes)

    def state_value(
        self, policy: PyTree, obs: Observation, carry: Array | None, context: Context
    ) -> Array:
        return ppo.network(self, context.task).apply_per_step(policy, obs, carry).value

    def estimate_risk(self, state: State, batch: Batch, context: Context) -> tuple[State, Array]:
        """Each step's risk, [sample]: its cost, or the predicted discounted cost from it on."""
        cost = _read_info(batch, self.risk)
        if not state.foresight:
            return state, cost.ravel()
        ended = batch.terminated | batch.truncated
        cost_to_go = gae(td_error=cost, ended=ended, gamma=self.risk_gamma, lam=1.0)
        action = action_vector(context.task.actions, batch.action)
        samples = flattened(GateInputs(batch.obs, action, cost_to_go, batch.weight))
        gate = self.make_gate()
        model = gate.train_risk(state.foresight, samples, context)
        predicted = gate.network(context.task).apply(model.weights, samples.obs, samples.vector)
        return state._replace(foresight=model), jnp.maximum(predicted, 0.0)

    def update_gate(
        self, state: State, samples: GateInputs, context: Context
    ) -> tuple[State, Array]:
        """Train the gate and adapt C. Also returns each sample's g, or an ablation's."""
        if self.gate == "constant":
            return state, jnp.full_like(samples.score, self.gate_constant)
        if self.gate == "random":
            return state, jax.random.uniform(context.key, samples.score.shape)
        if state.gate:
            gate = self.make_gate()
            model = gate.train(state.gate, samples, state.cost, context)
            state = state._replace(gate=model)
            g = gate.rejection(model.weights, samples, context.task)
        else:
            g = (samples.score < -state.cost).astype(jnp.float32)
        rate = losses.weighted_mean(g, samples.weight) / jnp.maximum(samples.weight.mean(), 1e-8)
        cost = losses.adapt_rejection_cost(
            cost=state.cost, rejection_rate=rate, step=self.cost_step
        )
        return state._replace(cost=cost), g

    def cloning_loss(self, policy: PyTree, obs: Observation, action: Action, task: Task) -> Array:
        return on_policy_common.cloning_loss(ppo.network(self, task), policy, obs, action)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        gate_key, risk_key = _gate_and_risk_keys(context)
        cost_before = state.cost
        state, risk = self.estimate_risk(state, batch, replace(context, key=risk_key))
        if self.danger:
            batch = replace(batch, weight=batch.weight * (_read_info(batch, self.danger) == 0))
        samples, estimate = ppo.compute_advantages(self, state.ppo, batch, context.task)

        # The gate learns to reject where A − β·risk < −C.
        flat = flattened(batch)
        advantage = samples.advantage.ravel()
        inputs = [action_vector(context.task.actions, flat.action)]
        if self.risk and self.see_risk:
            inputs.append(risk[:, None])
        if self.see_novelty:
            assert flat.bonus is not None
            inputs.append(losses.divide_by_rms(flat.bonus, flat.weight)[:, None])
        score = advantage - self.risk_weight * risk
        candidates = GateInputs(flat.obs, jnp.concatenate(inputs, -1), score, flat.weight)
        state, g = self.update_gate(state, candidates, replace(context, key=gate_key))

        # PPO trains on (1 − g)·A.
        kept = samples._replace(advantage=(1 - g.reshape(batch.weight.shape)) * samples.advantage)
        ppo_state, metrics = ppo.run_epochs(self, state.ppo, kept, context)

        metrics |= estimate.metrics(batch, context)
        metrics |= rejection_gate.gate_metrics(g, advantage, score)
        metrics["rejection_cost"] = cost_before
        if self.risk:
            metrics["risk"] = _read_info(batch, self.risk).mean()
        if self.danger:
            metrics["dropped"] = _read_info(batch, self.danger).mean()
        assert flat.raw_obs is not None
        snapshot = rejection_gate.report_snapshot(
            g, advantage, risk, flat.raw_obs.features, flat.action
        )
        return Update(state._replace(ppo=ppo_state, exhibit=snapshot), estimate.td_error, metrics)


def _gate_and_risk_keys(context: Context) -> Key:
    """Two new keys. PPO keeps `context.key`, so that with g = 0 a run is PPO's, bit for bit."""
    return jax.random.split(jax.random.fold_in(context.key, 2**30))


def _read_info(batch: Batch, key: str | None) -> Array:
    """Each step's `info[key]`, or whether it terminated, or 0 without a key."""
    if key == BY_TERMINATION:
        return batch.terminated.astype(jnp.float32)
    return batch.info[key] if key else jnp.zeros_like(batch.weight)
