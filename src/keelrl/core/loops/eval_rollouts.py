"""Evaluation: rolls out a policy for whole episodes, one for each reset seed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from keelrl.common.heartbeat import Heartbeat
from keelrl.common.true_metric import MetricRecord
from keelrl.core.loops.agent import Agent, AgentState, PolicyState
from keelrl.core.loops.jit import Compiler, on_host
from keelrl.core.loops.rng import Purpose, key_for, root_key
from keelrl.core.loops.traced_settings import float_settings, with_float_settings
from keelrl.core.loops.trajectories import Replayer, Trajectory
from keelrl.core.types import Key, PyTree
from keelrl.envs.episode_queue import EpisodeQueue
from keelrl.envs.jax_env import EnvStates, JaxEnv, reset_all, step_all
from keelrl.envs.observation_buffer import NotFiniteError
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.sync_vector import Envs, env_errors, wrap_env_error

PARALLEL_EPISODES = 20  # episodes that are rolled out at once


class Episodes(NamedTuple):
    """The results of an evaluation. The lists have an entry per episode."""

    returns: list[float]
    lengths: list[int]
    capped: int  # how many were cut short at the cap
    terminated: int  # how many terminated
    true_metric: MetricRecord | None = None
    trajectories: Sequence[Trajectory] = ()
    metrics: Mapping[str, MetricRecord] | None = None  # by key of `info`
    elsewhere: Mapping[str, "Episodes"] | None = None  # the same episodes in other environments
    unfamiliar: Mapping[str, float] | None = None  # as in `FinalEpisodes`
    replayer: Replayer | None = None  # the policy that made the trajectories

    def true_score(self, reading: str | None) -> float | None:
        """The true metric's mean over episodes, where `reading` names the field of it to use."""
        values = getattr(self.true_metric, reading) if self.true_metric and reading else []
        return float(np.mean(values)) if values else None

    def joined(self, other: "Episodes") -> "Episodes":
        """These episodes, followed by more of the same evaluation."""
        true, metrics = other.true_metric, other.metrics or {}
        return self._replace(
            returns=self.returns + other.returns,
            lengths=self.lengths + other.lengths,
            capped=self.capped + other.capped,
            terminated=self.terminated + other.terminated,
            true_metric=self.true_metric.joined(true) if self.true_metric and true else None,
            metrics={key: x.joined(metrics[key]) for key, x in (self.metrics or {}).items()},
        )

    def as_json(self) -> dict[str, Any]:
        """The results, as evaluations.json and result.json hold them."""
        stored: dict[str, Any] = {
            "returns": self.returns,
            "lengths": self.lengths,
            "capped": self.capped,
            "terminated": self.terminated,
            "true_metric": asdict(self.true_metric) if self.true_metric else None,
        }
        if self.metrics:
            stored["metrics"] = {key: asdict(record) for key, record in self.metrics.items()}
        if self.elsewhere:
            stored["elsewhere"] = {split: x.as_json() for split, x in self.elsewhere.items()}
        if self.unfamiliar is not None:
            stored["unfamiliar"] = dict(self.unfamiliar)
        return stored


class EvalRunner(Protocol):
    """Rolls out a policy in one kind of environment."""

    def warm_up(self, policy: PolicyState) -> None:
        """Compile now, so that it is not counted as time spent evaluating."""

    def run_episodes(self, policy: PolicyState, seeds: Sequence[int], place: str) -> Episodes:
        """Roll out an episode for each seed. `place` names the evaluation in error messages."""

    def close(self) -> None:
        """Close the environments."""


class HostEvalRunner:
    """An `EvalRunner` for Python environments.

    An episode is cut short after `cap` steps. `heartbeat` is called at every step, and may raise to
    stop the evaluation. `true_metric` and `metrics` are keys of `info` to record.
    """

    def __init__(
        self,
        agent: Agent,
        envs: Envs,
        cap: int,
        compiler: Compiler,
        heartbeat: Heartbeat,
        true_metric: str | None = None,
        metrics: Sequence[str] = (),
    ) -> None:
        self._metrics = metrics
        self._true_metric = true_metric
        self._agent = agent
        self._envs = envs
        self._cap = cap
        self._heartbeat = heartbeat
        self._floats = jax.device_put(float_settings(agent))
        self._memory = agent.blank_memory(envs.count)
        self._act = compiler(
            lambda floats, *args: with_float_settings(agent, floats).act_trained(*args), "evaluate"
        )

        def sample(
            floats: Array, root: Array, step: Array, *args: PyTree
        ) -> tuple[Action, AgentState]:
            policy, obs, first, memory = args
            key = key_for(root, Purpose.ACT, step)
            return with_float_settings(agent, floats).act_trained(policy, obs, first, memory, key)

        self._sample = compiler(sample, "sample")

    def warm_up(self, policy: PolicyState) -> None:
        count = self._envs.count
        obs = self._agent.task.blank_observation(count)
        self._act(self._floats, policy, obs, np.ones(count, bool), self._memory)

    def run_episodes(
        self, policy: PolicyState, seeds: Sequence[int], place: str, traced: int = 0
    ) -> Episodes:
        """Roll out an episode for each seed, and keep the first `traced` trajectories."""
        policy = jax.device_put(policy)
        memory = self._memory
        keys = [*self._metrics, self._true_metric] if self._true_metric else self._metrics
        returns = [0.0] * len(seeds)
        lengths = [0] * len(seeds)
        capped = terminations = 0
        trajectories = [Trajectory.empty() for _ in seeds[:traced]]
        recorded: dict[str, list[list[float]]] = {key: [[] for _ in seeds] for key in keys}
        waiting = EpisodeQueue(self._envs, seeds)
        running: dict[int, int] = {}  # from environment to episode
        free: Sequence[int] = range(self._envs.count)
        root, step = root_key(seeds[0]), np.int32(0)
        while True:
            self._heartbeat()
            first = np.zeros(self._envs.count, bool)
            if starting := waiting.take(free, others_running=bool(running)):
                with env_errors(place):
                    obs = self._envs.reset(
                        {env: seeds[episode] for env, episode in starting.items()}
                    )
                first[list(starting)] = True
                running |= starting
            if not running:
                true = MetricRecord.of(recorded[self._true_metric]) if self._true_metric else None
                metrics = {key: MetricRecord.of_all(recorded[key]) for key in self._metrics}
                return Episodes(returns, lengths, capped, terminations, true, trajectories, metrics)
            if policy.samples:
                step += 1
                action, memory = self._sample(self._floats, root, step, policy, obs, first, memory)
            else:
                action, memory = self._act(self._floats, policy, obs, first, memory)
            action = on_host(action)
            obs_before = obs
            with env_errors(place):
                obs, reward, terminated, truncated = self._envs.step(action, list(running))
                infos = {key: self._envs.info_values(key) for key in recorded}
            free = []
            for env, episode in list(running.items()):
                returns[episode] += reward[env]
                lengths[episode] += 1
                if episode < traced:
                    trajectories[episode].add(obs_before, action, reward[env], env)
                for key, values in infos.items():
                    if (value := values[env]) is not None:
                        recorded[key][episode].append(value)
                ended = terminated[env] or truncated[env]
                if ended or lengths[episode] >= self._cap:
                    capped += not ended
                    terminations += terminated[env]
                    free.append(env)
                    del running[env]

    def replayer(self, policy: PolicyState) -> Replayer:
        """The policy, to act deterministically on recorded observations, with no new program."""
        acting = jax.device_put(PolicyState(policy.weights, policy.scale))
        has_memory = bool(jax.tree.leaves(self._memory))
        return Replayer(partial(self._replay, acting), self._envs.count, has_memory)

    def _replay(self, policy: PolicyState, obs: Observation) -> Action:
        batch, (count, steps) = self._envs.count, obs.features.shape[:2]
        groups = np.resize(np.arange(count), (-(-count // batch), batch))
        actions = []
        for rows in groups:
            self._heartbeat()
            memory = self._memory
            for step in range(steps):
                mask = None if obs.mask is None else obs.mask[rows, step]
                now = Observation(obs.features[rows, step], (), mask)
                first = np.full(batch, step == 0)
                action, memory = self._act(self._floats, policy, now, first, memory)
                actions.append(action)

        def joined(*parts: Array) -> np.ndarray:
            calls = np.array([np.asarray(part) for part in parts])
            by_group = calls.reshape(len(groups), steps, batch, -1)
            return np.concatenate(by_group.swapaxes(1, 2))[:count]

        return jax.tree.map(joined, *actions)

    def close(self) -> None:
        self._envs.close()


class _Rollouts(NamedTuple):
    """Episodes in progress in a JAX environment. Each array is [episode]."""

    envs: EnvStates
    memory: AgentState
    returns: Array
    lengths: Array
    terminated: Array
    running: Array


class CompiledEvalRunner:
    """An `EvalRunner` for JAX environments. An episode is cut short after `cap` steps."""

    def __init__(self, agent: Agent, env: JaxEnv, cap: int, compiler: Compiler) -> None:
        self._agent = agent
        self._env = env
        self._cap = np.int32(cap)
        self._floats = float_settings(agent)
        self._roll_out = compiler(self._episodes, "episodes")

    def warm_up(self, policy: PolicyState) -> None:
        self._roll_out(
            self._floats, policy, np.zeros((PARALLEL_EPISODES, 2), np.uint32), np.int32(0)
        )

    def run_episodes(self, policy: PolicyState, seeds: Sequence[int], place: str) -> Episodes:
        roots = np.array([root_key(seed) for seed in seeds])
        groups = np.resize(roots, (-(-len(seeds) // PARALLEL_EPISODES), PARALLEL_EPISODES, 2))
        results = [self._roll_out(self._floats, policy, group, self._cap) for group in groups]
        returns, lengths, terminated, unfinished = (
            np.concatenate(x)[: len(seeds)] for x in zip(*results, strict=True)
        )
        if not np.isfinite(returns).all():
            raise wrap_env_error(NotFiniteError("the reward holds NaN or infinity"), place)
        return Episodes(
            returns.tolist(), lengths.tolist(), int(unfinished.sum()), int(terminated.sum())
        )

    def close(self) -> None:
        """A compiled environment holds nothing."""

    def _episodes(
        self, floats: Array, policy: PolicyState, roots: Array, cap: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Each episode's return and length, whether it terminated, and whether it hit the cap."""
        agent = with_float_settings(self._agent, floats)
        count = len(roots)

        def keys(purpose: Purpose, step: ArrayLike) -> Key:
            return jax.vmap(lambda root: key_for(root, purpose, step))(roots)

        def step(before: _Rollouts) -> _Rollouts:
            envs, running = before.envs, before.running
            key = key_for(roots[0], Purpose.ACT, envs.age[0]) if policy.samples else None
            action, memory = agent.act_trained(policy, envs.obs, envs.age == 0, before.memory, key)
            step_keys = keys(Purpose.STEP, envs.age[0])
            envs, reward, terminated, truncated, _ = step_all(
                self._env, agent.task, step_keys, envs, action
            )
            return _Rollouts(
                envs=envs,
                memory=memory,
                returns=before.returns + jnp.where(running, reward, 0.0),
                lengths=before.lengths + running,
                terminated=before.terminated | (running & terminated),
                running=running & ~(terminated | truncated),
            )

        envs = reset_all(self._env, agent.task, keys(Purpose.RESET, 0))
        start = _Rollouts(
            envs=envs,
            memory=agent.blank_memory(count),
            returns=jnp.zeros(count),
            lengths=envs.age,
            terminated=jnp.zeros(count, bool),
            running=jnp.ones(count, bool),
        )
        end = jax.lax.while_loop(lambda x: x.running.any() & (x.envs.age[0] < cap), step, start)
        return end.returns, end.lengths, end.terminated, end.running
