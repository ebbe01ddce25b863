"""Everything between collected steps and new weights, as pure functions for one seed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from keelrl.core.addons.chain import AddonChain
from keelrl.core.addons.interface import Addon, Rows
from keelrl.core.algorithms.interface import Algorithm, Context, Metrics
from keelrl.core.algorithms.traits import traits_of
from keelrl.core.buffers.dataset import Dataset
from keelrl.core.buffers.frame_stack import stack_rollout
from keelrl.core.buffers.minibatches import flattened
from keelrl.core.buffers.normalization import ObservationNormalizer, RewardNormalizer
from keelrl.core.buffers.previous_action import rollout_with_actions
from keelrl.core.buffers.replay import ReplayBuffer, ReplayState
from keelrl.core.buffers.seen_range import SeenRange
from keelrl.core.buffers.types import Batch, Sequences, Steps, Transitions
from keelrl.core.loops import recent_rollouts
from keelrl.core.loops.agent import Agent, AgentState, PolicyState
from keelrl.core.loops.anchor import Anchor
from keelrl.core.loops.episode_stats import EpisodeStats, episode_metrics
from keelrl.core.loops.metrics import MetricSums, loop_with_metrics
from keelrl.core.loops.rng import Purpose, key_for
from keelrl.core.loops.schedule import Schedule
from keelrl.core.maths.shapes import same_shape
from keelrl.core.types import Key, PyTree, Scalar
from keelrl.envs.autoreset import RESET_STEP
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation

DRAWS_PER_SAMPLE = 8  # where replay holds reset steps, which are at most half of it


class LearnerState(NamedTuple):
    """All that learning changes, for one seed. Checkpoints store these field names."""

    algorithm: PyTree
    addons: tuple[PyTree, ...]
    replay: ReplayState | None
    obs_scale: ObservationNormalizer | None
    reward_scale: RewardNormalizer | None
    ledger: EpisodeStats  # statistics of the episodes so far
    recent: Steps | None = None  # [rollout, time, environment], for sequences that are replayed
    seen: SeenRange | None = None  # None if the run began before keelrl kept it
    anchor: PyTree = None  # the anchor's weights, if the run started from a clone

    @property
    def policy(self) -> PolicyState:
        return PolicyState(self.algorithm.policy, self.obs_scale)


class ReplaySample(NamedTuple):
    """The steps of one update. A block, for all of an iteration's, has one more axis in front."""

    rows: Array  # [sample]
    steps: Steps  # [n_step, sample]


@dataclass(frozen=True)
class Limit:
    """A bound on an episode's expected total of `info[key]`. As a float field, it is traced."""

    key: str
    bound: float


@dataclass(frozen=True, kw_only=True)
class Learner:
    """Stores steps, samples batches, runs the add-ons, and calls the algorithm's `update`.

    In every method, `root` is the seed's `root_key`, and `iteration` is the number of iterations
    before this one.
    """

    agent: Agent
    addons: tuple[Addon, ...]
    schedule: Schedule
    normalize_obs: bool
    normalize_rewards: bool
    clip_rewards: bool
    reward_weight: float
    budget: float
    first_budget: float  # the budget before the run was extended, if it was
    reward_unit: float = 1.0  # what rewards are divided by if they are not normalised
    limits: tuple[Limit, ...] = ()
    # Set if the run starts from a clone, whose observation statistics then stay as they are.
    anchor: Anchor | None = None
    reset_steps: bool = False  # whether some steps only reset their environment; see `Steps.real`

    @property
    def chain(self) -> AddonChain:
        return AddonChain(self.addons)

    @property
    def info_keys(self) -> tuple[str, ...]:
        return info_keys_of(self.agent.algorithm, self.addons, (x.key for x in self.limits))

    @property
    def collected_keys(self) -> tuple[str, ...]:
        """The keys of `Steps.info` that a loop fills in."""
        return (*self.info_keys, RESET_STEP) if self.reset_steps else self.info_keys

    @property
    def columns(self) -> tuple[str, ...]:
        """The keys of `Steps.info`."""
        return (*self.collected_keys, *(name for addon in self.addons for name in addon.notes()))

    @property
    def episodes_per_seed(self) -> int | None:
        return traits_of(self.agent.algorithm).episodes_per_seed

    @property
    def replay(self) -> ReplayBuffer | None:
        n_envs, depth = self.schedule.n_envs, self.schedule.depth
        return ReplayBuffer(self.agent.task, n_envs, depth, self.columns) if depth else None

    def context(self, key: Key, step: Scalar) -> Context:
        """The context at the step count `step`."""
        return Context(
            task=self.agent.task,
            key=key,
            gamma=self.agent.algorithm.gamma,
            n_envs=self.schedule.n_envs,
            step=step,
            progress=jnp.minimum(step / self.budget, 1.0),
            exploration_progress=jnp.minimum(step / self.first_budget, 1.0),
            first_budget=self.first_budget,
            limits={limit.key: limit.bound for limit in self.limits},
            cloned=self.anchor is not None,
        )

    def init(self, root: Array | np.ndarray, start: PolicyState | None = None) -> LearnerState:
        """The state before any step, with new weights or with those of `start`."""
        task = self.agent.task
        replay = self.replay
        n_envs = self.schedule.n_envs
        context = self.context(key_for(root, Purpose.INIT), 0)
        obs_scale = ObservationNormalizer.empty(task) if self.normalize_obs else None
        state = LearnerState(
            self.agent.algorithm.init(
                replace(context, initial_policy=start.weights if start else None)
            ),
            self.chain.init(replay.capacity if replay else 0, context),
            replay.empty() if replay else None,
            start.scale if start else obs_scale,
            RewardNormalizer.empty(n_envs) if self.normalize_rewards else None,
            EpisodeStats.empty(n_envs),
            seen=(start.details.seen if start and start.details else None) or SeenRange.empty(task),
        )
        if self.anchor:
            state = state._replace(anchor=state.algorithm.policy)
        if self.schedule.recent:
            kept = recent_rollouts.empty(
                self.agent, state.policy, self.schedule, self.columns, context
            )
            state = state._replace(recent=kept)
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)  # no weak types

    def grown(self, state: LearnerState) -> LearnerState:
        """Carry over a state whose replay buffer is smaller, when a run is extended."""
        assert self.replay and state.replay
        addons = self.chain.grow(state.addons, self.replay.capacity)
        return state._replace(replay=self.replay.grown(state.replay), addons=addons)

    def act(
        self,
        root: Array,
        policy: PolicyState,
        current: tuple[Observation, Array],
        memory: AgentState,
        step: Array,
        episode: Array | None = None,
    ) -> tuple[Action, AgentState, PyTree]:
        """Act during training. `current` is the observations, and which start an episode."""
        context = self.context(key_for(root, Purpose.ACT, step), step)
        context = replace(context, run_key=key_for(root, Purpose.HOLD), episode=episode)
        obs, first = current
        return self.agent.act(policy, obs, first, memory, context)

    def learn(
        self,
        root: Array,
        state: LearnerState,
        steps: Steps,
        memory: AgentState,
        iteration: Array,
    ) -> tuple[LearnerState, MetricSums]:
        """Store an iteration's steps and run its updates. `memory` is from before them."""
        state, steps, step_metrics = self._store_steps(root, state, steps, memory, iteration)
        if self.replay:
            state, update_metrics = self.learn_from_replay(root, state, None, iteration)
        else:
            state, update_metrics = self._learn_from_rollouts(root, state, steps, iteration)
        return state, step_metrics.joined(update_metrics)

    def draw_block(
        self,
        root: Array,
        state: LearnerState,
        steps: Steps,
        memory: AgentState,
        iteration: Array,
    ) -> tuple[LearnerState, MetricSums, ReplaySample]:
        """The first half of `learn`, for when Python must see the samples before the updates."""
        state, _, step_metrics = self._store_steps(root, state, steps, memory, iteration)
        numbers = self._first_update(iteration) + jnp.arange(self.schedule.updates)
        stored = state.replay
        assert stored
        block = jax.vmap(lambda number: self._draw(root, state, stored, iteration, number))(numbers)
        # Relabelled goals may lie where no real one ever does.
        sample = jax.tree.map(lambda x: x[0, 0], block.steps)
        state = self._observed(state, self.agent.newest(sample.obs), sample.real)
        return state, step_metrics, block

    def learn_from_replay(
        self, root: Array, state: LearnerState, block: ReplaySample | None, iteration: Array
    ) -> tuple[LearnerState, MetricSums]:
        """Run an iteration's updates, on `block` or else on samples drawn for each in turn."""
        replay, stored = self.replay, state.replay
        assert replay and stored
        first = self._first_update(iteration)

        def update(state: LearnerState, number: Array) -> tuple[LearnerState, MetricSums]:
            context = self._update_context(root, state, iteration, number)
            if block:
                index, steps = jax.tree.map(lambda x: x[number - first], block)
                steps = self._clipped(steps)
            else:
                index, steps = self._draw(root, state, stored, iteration, number)
            rows = self._rows(index, iteration)
            window = replay.window(index, len(steps.reward))
            state, steps, _, metrics = self._with_reward_terms(state, steps, context)
            batch = replay.n_step_batch(
                stored, window, steps, rows.written, context.gamma, relabelled=bool(block)
            )
            return self._update(state, batch, rows, context, metrics)

        count = jnp.where(first >= 0, self.schedule.updates, 0)
        state, metrics = loop_with_metrics(update, state._replace(replay=None), first, count)
        return state._replace(replay=stored), metrics

    def learn_from_dataset(
        self, root: Array, state: LearnerState, data: Dataset, number: Array
    ) -> tuple[LearnerState, MetricSums]:
        """Run update `number` of an offline run."""
        context = self._update_context(root, state, number, number)
        request = self.agent.algorithm.experience()
        assert not isinstance(request, Sequences)
        batch = data.draw(request, key_for(root, Purpose.SAMPLE, number), context.gamma)
        return self._update(state, batch, None, context, {})

    def _store_steps(
        self,
        root: Array,
        state: LearnerState,
        steps: Steps,
        memory: AgentState,
        iteration: Array,
    ) -> tuple[LearnerState, Steps, MetricSums]:
        """Log, store and update the statistics. The steps come back with their frames stacked."""
        context = self.context(
            key_for(root, Purpose.STORE, iteration), iteration * self.schedule.steps
        )
        raw = steps
        steps = self._clipped(raw)
        rows = None
        stats, step_metrics = episode_metrics(
            context.task, state.ledger, raw, steps.reward, context.gamma
        )
        if memory.action is not None:
            steps = rollout_with_actions(context.task, memory.action, steps)
        if replay := self.replay:
            before = iteration * self.schedule.rollout_length
            rows = self._rows(replay.first_row(before) + jnp.arange(self.schedule.steps), iteration)
            assert state.replay
            state = state._replace(replay=replay.add(state.replay, steps, before))
        addons = self.chain.stored(state.addons, steps, rows, context)
        stacked = steps if memory.frames is None else stack_rollout(memory.frames, steps)
        rewarded = _with_reward(stacked, self.chain.reward(addons, stacked, context).reward)
        state = self._observed(state._replace(addons=addons, ledger=stats), steps.obs, steps.real)
        if state.reward_scale:
            state = state._replace(reward_scale=state.reward_scale.update(rewarded, context.gamma))
        return state, stacked, step_metrics

    def _observed(self, state: LearnerState, obs: Observation, real: Array | None) -> LearnerState:
        """Add the single frames of `real` steps to the statistics of the observations."""
        scale = state.obs_scale
        return state._replace(
            obs_scale=scale.update(obs, real) if scale and not self.anchor else scale,
            seen=state.seen.update(self.agent.task, obs, real) if state.seen else None,
        )

    def _learn_from_rollouts(
        self, root: Array, state: LearnerState, fresh: Steps, iteration: Array
    ) -> tuple[LearnerState, MetricSums]:
        """Update on the fresh rollout, and then on recent ones if the algorithm replays them."""

        def update(
            state: LearnerState, steps: Steps, number: Array
        ) -> tuple[LearnerState, MetricSums]:
            context = self._update_context(root, state, iteration, number)
            state, steps, bonus, metrics = self._with_reward_terms(state, steps, context)
            ones = jnp.ones_like(steps.reward)
            batch = Batch(
                **steps._asdict(),
                discount=context.gamma * ones,
                weight=ones if steps.real is None else ones * steps.real,
                bonus=bonus,
                raw_obs=steps.obs,
            )
            return self._update(state, batch, None, context, metrics)

        if not state.recent:
            return update(state, fresh, iteration)
        kept = recent_rollouts.update(state.recent, fresh, iteration)
        first = iteration * self.schedule.updates

        def replay(state: LearnerState, number: Array) -> tuple[LearnerState, MetricSums]:
            key = key_for(root, Purpose.SAMPLE, number)
            return update(
                state, recent_rollouts.draw(kept, key, iteration, newest=number == first), number
            )

        state, metrics = loop_with_metrics(
            replay, state._replace(recent=None), first, self.schedule.updates
        )
        return state._replace(recent=kept), metrics

    def _draw(
        self, root: Array, state: LearnerState, stored: ReplayState, iteration: Array, number: Array
    ) -> ReplaySample:
        """Sample the steps of update `number` from replay, and relabel them."""
        replay = self.replay
        request = self.agent.algorithm.experience()
        assert replay and isinstance(request, Transitions)
        context = self._update_context(root, state, iteration, number)
        filled = replay.size(self._written(iteration))
        key = key_for(root, Purpose.SAMPLE, number)
        if self.reset_steps:  # take the first real step, so that batches keep their size
            drawn = jax.random.randint(key, (DRAWS_PER_SAMPLE, request.batch_size), 0, filled)
            uniform = drawn[replay.read(stored, drawn).real.argmax(0), jnp.arange(drawn.shape[1])]
        else:
            uniform = jax.random.randint(key, (request.batch_size,), 0, filled)
        rows = self.chain.sample(state.addons, self._rows(uniform, iteration), context)
        rows = replace(
            rows, read=partial(replay.read, stored), intact=partial(replay.intact, stored)
        )
        steps = replay.read(stored, replay.window(rows.index, request.n_step))
        return ReplaySample(rows.index, self.chain.relabel(state.addons, steps, rows, context))

    def _with_reward_terms(
        self, state: LearnerState, steps: Steps, context: Context
    ) -> tuple[LearnerState, Steps, Array | None, Metrics]:
        """Train the add-ons, and apply their rewards and bonuses to the steps.

        Returns the state, the steps, the bonus alone, and the add-ons' metrics.
        """
        flat = jax.tree.map(lambda x: x[0], steps) if self.replay else flattened(steps)
        addons, metrics = self.chain.learn(state.addons, flat, context)
        reward = self.chain.reward(state.addons, steps, context).reward
        if (bonus := self.chain.bonus(state.addons, steps, context)) is not None:
            reward = self.reward_weight * reward + bonus * context.reward_scale
            metrics["bonus"] = bonus.mean() * context.reward_scale
        steps = _with_reward(steps, reward)
        if self.chain.does("relabel", "reward", "bonus"):
            metrics["largest_reward"] = jnp.abs(steps.reward).max()
        return state._replace(addons=addons), steps, bonus, metrics

    def _update(
        self,
        state: LearnerState,
        batch: Batch,
        rows: Rows | None,
        context: Context,
        metrics: Metrics,
    ) -> tuple[LearnerState, MetricSums]:
        """Normalise and weight a batch, update on it, and give the add-ons its errors."""
        batch = replace(
            batch,
            obs=self.agent.inputs(state.obs_scale, batch.obs),
            next_obs=self.agent.inputs(state.obs_scale, batch.next_obs),
            reward=batch.reward / context.reward_scale,
        )
        if self.anchor:
            batch = replace(batch, anchor_action=self.agent.best_action(state.anchor, batch.obs))
            context = replace(context, anchor_weight=self.anchor.weight_at(context.step))
        batch = self.chain.weigh(state.addons, batch, rows, context)
        result = self.agent.algorithm.update(state.algorithm, batch, context)
        same_shape(error=result.error, weight=batch.weight)
        addons = self.chain.feedback(state.addons, result.error, rows, context)
        sums = MetricSums.of_update({**result.signals, **metrics}, result.measured)
        if self.anchor:
            steps = self.schedule.steps / self.schedule.updates
            anchor = self.anchor.follow(state.anchor, result.state.policy, context.step, steps)
            state = state._replace(anchor=anchor)
        return state._replace(algorithm=result.state, addons=addons), sums

    def _update_context(
        self, root: Array, state: LearnerState, iteration: Array, update: Array
    ) -> Context:
        context = self.context(
            key_for(root, Purpose.UPDATE, update), iteration * self.schedule.steps
        )
        scale = state.reward_scale.divisor if state.reward_scale else self.reward_unit
        run_key = key_for(root, Purpose.HOLD)
        return replace(context, update=update, reward_scale=scale, run_key=run_key)

    def _first_update(self, iteration: Array) -> Array:
        """The number of the iteration's first update. It is negative during the warm-up."""
        return (iteration - self.schedule.warm_up) * self.schedule.updates

    def _written(self, iteration: Array) -> Array:
        """The steps that each environment has added to replay, with this iteration's."""
        return (iteration + 1) * self.schedule.rollout_length

    def _rows(self, index: Array, iteration: Array) -> Rows:
        replay = self.replay
        assert replay
        written = self._written(iteration)
        filled = replay.size(written)
        return Rows(index=index, filled=filled, capacity=replay.capacity, written=written)

    def _clipped(self, steps: Steps) -> Steps:
        """With `clip_rewards`, the steps with each reward replaced by its sign."""
        return steps._replace(reward=jnp.sign(steps.reward)) if self.clip_rewards else steps


def _with_reward(steps: Steps, reward: Array) -> Steps:
    """The steps with this reward, except at reset steps, which earn nothing."""
    real = steps.real
    return steps._replace(reward=reward if real is None else jnp.where(real, reward, 0.0))


def info_keys_of(
    algorithm: Algorithm, addons: Iterable[Addon], limited: Iterable[str] = ()
) -> tuple[str, ...]:
    """The keys of `info` that an algorithm and its add-ons read, and those that are `limited`."""
    of_addons = (key for addon in addons for key in addon.info_keys())
    return tuple(dict.fromkeys((*traits_of(algorithm).info_keys(), *of_addons, *limited)))
