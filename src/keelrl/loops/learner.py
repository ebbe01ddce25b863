"""Everything between collected steps and new weights, as pure functions for one seed."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.addons.interface import Addon, Rows
from keelrl.algorithms.interface import Context
from keelrl.experience.frames import stack_rollout
from keelrl.experience.replay import Replay, ReplayState
from keelrl.experience.scaling import ObservationScale, RewardScale, network_input
from keelrl.experience.steps import Batch, Steps
from keelrl.loops.agent import Agent, Memory, PolicyState
from keelrl.loops.cadence import Cadence
from keelrl.loops.keys import Purpose, key_for
from keelrl.loops.signals import Ledger, episode_signals
from keelrl.loops.tally import Tally, repeat
from keelrl.maths.shapes import same_shape


class LearnerState(NamedTuple):
    algorithm: Any
    addons: tuple[Any, ...]
    replay: ReplayState | None
    obs_scale: ObservationScale | None
    reward_scale: RewardScale | None
    ledger: Ledger

    @property
    def policy(self) -> PolicyState:
        return PolicyState(self.algorithm.policy, self.obs_scale)


@dataclass(frozen=True, kw_only=True)
class Learner:
    """`bits` is always the seed's random key, and `cycle` the number of cycles before this one."""

    agent: Agent
    addons: tuple[Addon, ...]
    cadence: Cadence
    normalize_obs: bool
    normalize_rewards: bool
    clip_rewards: bool
    budget: float
    first_budget: float

    @property
    def replay(self) -> Replay | None:
        cadence = self.cadence
        return Replay(self.agent.task, cadence.n_envs, cadence.depth) if cadence.depth else None

    def context(self, key: Array, step: Any) -> Context:
        return Context(
            task=self.agent.task,
            key=key,
            step=step,
            progress=jnp.minimum(step / self.budget, 1.0),
            exploration_progress=jnp.minimum(step / self.first_budget, 1.0),
        )

    def init(self, bits: Any, start: PolicyState | None = None) -> LearnerState:
        task, replay, n_envs = self.agent.task, self.replay, self.cadence.n_envs
        context = self.context(key_for(bits, Purpose.INIT), 0)
        obs_scale = ObservationScale.empty(task) if self.normalize_obs else None
        state = LearnerState(
            self.agent.algorithm.init(replace(context, initial_policy=start and start.weights)),
            tuple(
                addon.init(replay.capacity if replay else 0, _part(context, index))
                for index, addon in enumerate(self.addons)
            ),
            replay.empty() if replay else None,
            start.scale if start else obs_scale,
            RewardScale.empty(n_envs) if self.normalize_rewards else None,
            Ledger.empty(n_envs),
        )
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)  # no weak types

    def grown(self, state: LearnerState) -> LearnerState:
        """The state of a run with a smaller replay, in this one's."""
        assert self.replay and state.replay
        pairs = zip(self.addons, state.addons, strict=True)
        addons = tuple(addon.grow(own, self.replay.capacity) for addon, own in pairs)
        return state._replace(replay=self.replay.grown(state.replay), addons=addons)

    def act(self, bits: Array, policy: PolicyState, moment: Any, memory: Memory, step: Any) -> Any:
        context = self.context(key_for(bits, Purpose.ACT, step), step)
        obs, first = moment
        return self.agent.act(policy, obs, first, memory, context)

    def learn(
        self, bits: Array, state: LearnerState, steps: Steps, frames: Any, cycle: Any
    ) -> tuple[LearnerState, Tally]:
        """Take in one cycle's steps. `frames` is the policy's frame stack from before them."""
        gamma = self.agent.algorithm.gamma
        reward = jnp.sign(steps.reward) if self.clip_rewards else steps.reward
        ledger, seen = episode_signals(self.agent.task, state.ledger, steps, reward, gamma)
        steps = steps._replace(reward=reward)
        state = state._replace(
            ledger=ledger,
            obs_scale=state.obs_scale and state.obs_scale.including(steps.obs),
            reward_scale=state.reward_scale and state.reward_scale.including(steps, gamma),
        )
        if self.replay:
            state, learned = self._learn_from_replay(bits, state, steps, cycle)
        else:
            steps = steps if frames is None else stack_rollout(frames, steps)
            state, learned = self._learn_from_rollout(bits, state, steps, cycle)
        return state, seen.joined(learned)

    def _learn_from_rollout(
        self, bits: Array, state: LearnerState, steps: Steps, cycle: Any
    ) -> tuple[LearnerState, Tally]:
        context = self._update_context(bits, state, cycle, update=cycle)
        steps = self._with_reward_terms(state.addons, steps, context)
        ones = jnp.ones_like(steps.reward)
        batch = Batch(**steps._asdict(), discount=self.agent.algorithm.gamma * ones, weight=ones)
        return self._update(state, batch, None, context)

    def _learn_from_replay(
        self, bits: Array, state: LearnerState, steps: Steps, cycle: Any
    ) -> tuple[LearnerState, Tally]:
        replay: Any = self.replay
        request: Any = self.agent.algorithm.experience()
        cadence = self.cadence
        written = (cycle + 1) * cadence.length
        index = replay.first_row(written - cadence.length) + jnp.arange(cadence.steps)
        new = Rows(index=index, filled=replay.size(written), capacity=replay.capacity)
        context = self.context(key_for(bits, Purpose.STORE, cycle), cycle * cadence.steps)
        stored = replay.add(state.replay, steps, written - cadence.length)
        addons = tuple(a.stored(own, new, c) for a, own, c in self._each(state.addons, context))

        def update(state: LearnerState, number: Array) -> tuple[LearnerState, Tally]:
            context = self._update_context(bits, state, cycle, update=number)
            draw_key = key_for(bits, Purpose.SAMPLE, number)
            rows = replace(
                new, index=jax.random.randint(draw_key, (request.batch_size,), 0, new.filled)
            )
            for addon, own, part in self._each(state.addons, context):
                rows = replace(rows, index=addon.sample(own, rows, part))
            window = replay.window(rows.index, request.n_step)
            steps = self._with_reward_terms(state.addons, replay.read(stored, window), context)
            batch = replay.n_step_batch(stored, window, steps, written, self.agent.algorithm.gamma)
            return self._update(state, batch, rows, context)

        first = (cycle - cadence.warm_up) * cadence.updates
        count = jnp.where(first >= 0, cadence.updates, 0)
        state, tally = repeat(update, state._replace(addons=addons, replay=None), first, count)
        return state._replace(replay=stored), tally

    def _update(
        self, state: LearnerState, batch: Batch, rows: Rows | None, context: Context
    ) -> tuple[LearnerState, Tally]:
        """Normalise, weigh, update, feed back."""
        batch = replace(
            batch,
            obs=network_input(self.agent.task, state.obs_scale, batch.obs),
            next_obs=network_input(self.agent.task, state.obs_scale, batch.next_obs),
            reward=batch.reward / context.reward_scale,
        )
        for addon, own, part in self._each(state.addons, context):
            batch = replace(batch, weight=addon.weigh(own, batch, rows, part))
        result = self.agent.algorithm.update(state.algorithm, batch, context)
        same_shape(error=result.error, weight=batch.weight)
        addons = tuple(
            addon.feedback(own, result.error, rows, part)
            for addon, own, part in self._each(state.addons, context)
        )
        tally = Tally.of({name: (value, 1) for name, value in result.signals.items()})
        return state._replace(algorithm=result.state, addons=addons), tally

    def _update_context(self, bits: Array, state: LearnerState, cycle: Any, update: Any) -> Context:
        context = self.context(key_for(bits, Purpose.UPDATE, update), cycle * self.cadence.steps)
        scale = state.reward_scale.divisor if state.reward_scale else 1.0
        return replace(context, update=update, reward_scale=scale)

    def _with_reward_terms(self, states: tuple[Any, ...], steps: Steps, context: Context) -> Steps:
        for addon, own, part in self._each(states, context):
            steps = steps._replace(reward=addon.reward(own, steps, part))
        return steps

    def _each(self, states: tuple[Any, ...], context: Context) -> list[tuple[Addon, Any, Context]]:
        pairs = enumerate(zip(self.addons, states, strict=True))
        return [(addon, own, _part(context, index)) for index, (addon, own) in pairs]


def _part(context: Context, index: int) -> Context:
    """An add-on's context. Its key is folded from the top, where no algorithm's count reaches."""
    return replace(context, key=jax.random.fold_in(context.key, 2**31 - 1 - index))
