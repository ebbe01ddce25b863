"""Evaluates policies during and after training, on three separate sets of episodes.

Selection episodes choose the best checkpoint. Confirmation episodes check that it has reached the
reward threshold. Final episodes give the reported score. `runs/episode_seeds.py` keeps them apart.
"""

import copy
import math
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from keelrl.common.findings import Finding
from keelrl.common.heartbeat import Heartbeat, no_heartbeat
from keelrl.common.random_streams import seed_global_generators
from keelrl.common.true_metric import limit_excess
from keelrl.core.loops.agent import PolicyState
from keelrl.core.loops.eval_rollouts import (
    PARALLEL_EPISODES,
    CompiledEvalRunner,
    Episodes,
    EvalRunner,
    HostEvalRunner,
)
from keelrl.core.loops.stepped_episodes import SteppedEpisodes
from keelrl.core.loops.trajectories import MAX_STEPS
from keelrl.envs.classic_control_jax import JAX_VERSIONS
from keelrl.envs.factory import EnvFactory, is_gymnax
from keelrl.envs.gymnax import GymnaxEnv
from keelrl.envs.sync_vector import Envs, SyncEnvs
from keelrl.runs.build.learner import RunComponents
from keelrl.runs.build.loop import open_envs
from keelrl.runs.episode_seeds import (
    DEFAULT_CAP,
    FIRST_CONFIRMATION_SEED,
    FIRST_FINAL_SEED,
    FIRST_SELECTION_SEED,
)
from keelrl.runs.evaluate.limit_check import episodes_to_add
from keelrl.runs.evaluate.threshold_check import BLOCK, FIRST_LOOK, is_clear

FINAL_EPISODES = 100
MIN_FINAL_EPISODES = 10
TRACED_EPISODES = 10  # final episodes whose every step is recorded for the doctor
TRACED_JAX_EPISODES = 2  # these are rolled out again from Python, which is slow
TRACED_STEPS = 250  # more episodes are recorded if they are so short that those hold fewer
# The final score and the selection may each take as many steps as training, and at least these.
FINAL_STEPS = 100_000
SELECTION_STEPS = 500_000
LIMIT_CHECK_STEPS = 3  # in a short run, limits raise the selection to this many per training step


def episodes_to_trace(episode_length: float) -> int:
    """The fewest episodes that show enough of what a policy does."""
    return math.ceil(TRACED_STEPS / episode_length)


class PolicyEvaluator(Protocol):
    """What training needs in order to score policies.

    `error_prefix` says which seed and step is being evaluated. It starts any error's message.
    """

    def warm_up(self, policy: PolicyState) -> None:
        """Compile now, so that the first evaluation is not slower than the rest."""

    def select(
        self, policy: PolicyState, error_prefix: str, threshold: float | None = None
    ) -> Episodes:
        """Evaluate on the episodes that choose among checkpoints.

        It may stop after the first few, if those fall clearly short of `threshold`.
        """

    def confirm_threshold(
        self, policy: PolicyState, threshold: float, attempt: int, error_prefix: str
    ) -> bool:
        """Whether the policy reaches the reward threshold on fresh episodes too."""

    def score(
        self, policy: PolicyState, episodes: int, error_prefix: str, *, traced: int = 0
    ) -> Episodes:
        """Evaluate on the final episodes, which take no part in any choice.

        Unless `traced` is 0, at least that many are also recorded step by step.
        """

    def can_afford_evaluation(self, evaluation_steps: int, progress: float) -> bool:
        """Whether evaluation is within its budget of steps. `progress` runs from 0 to 1."""

    def final_episodes(self, episode_length: float) -> int:
        """How many episodes the final score should have."""

    def findings(self, final: Episodes, *, count_was_chosen: bool) -> list[Finding]:
        """What the user should know about the final score.

        `count_was_chosen` says that the user chose the number of episodes.
        """

    def close(self) -> None: ...


class EnvEvaluator:
    """The `PolicyEvaluator` that rolls policies out in an environment.

    `heartbeat` is called often during an evaluation, and may raise to abandon it.
    """

    def __init__(
        self,
        components: RunComponents,
        env: EnvFactory,
        heartbeat: Heartbeat = no_heartbeat,
    ) -> None:
        self._components = components
        self._env = env
        self._heartbeat = heartbeat
        self._settings = components.settings
        self._config = components.config
        self.cap = self._settings.eval_max_steps or DEFAULT_CAP

    def warm_up(self, policy: PolicyState) -> None:
        self._selection_runner.warm_up(policy)

    def select(
        self, policy: PolicyState, error_prefix: str, threshold: float | None = None
    ) -> Episodes:
        seeds = range(FIRST_SELECTION_SEED, FIRST_SELECTION_SEED + self._settings.eval_episodes)
        play = partial(self._selection_runner.run_episodes, policy, place=error_prefix)
        # Compiled and batched environments play many episodes as quickly as a few.
        costs_by_episode = self._config.loop == "host" and not self._config.autoreset
        if threshold is not None and costs_by_episode and len(seeds) >= BLOCK:
            played = play(seeds[:FIRST_LOOK])
            if np.mean(played.returns) < threshold and is_clear(played.returns, threshold):
                return played
            played = played.joined(play(seeds[FIRST_LOOK:]))
        else:
            played = play(seeds)
        while more := self._episodes_to_add(played):
            seeds = range(seeds.stop, seeds.stop + more)
            played = played.joined(play(seeds))
        return played

    def confirm_threshold(
        self, policy: PolicyState, threshold: float, attempt: int, error_prefix: str
    ) -> bool:
        count = self._settings.confirm_episodes
        if not count:
            return True
        first = FIRST_CONFIRMATION_SEED + attempt * count  # each attempt gets fresh episodes
        seeds, limits = range(first, first + count), self._config.limits
        block = count if limits else BLOCK  # a few episodes can easily miss a rare cost
        play = partial(self._real_runner.run_episodes, policy, place=error_prefix)
        played = play(seeds[:block])
        while (done := len(played.returns)) < count and not is_clear(played.returns, threshold):
            played = played.joined(play(seeds[done : done + block]))
        is_over = limit_excess(limits, played.metrics or {})
        return bool(np.mean(played.returns) >= threshold) and not is_over

    def score(
        self, policy: PolicyState, episodes: int, error_prefix: str, *, traced: int = 0
    ) -> Episodes:
        # An environment that draws from the global generators must not repeat training's draws.
        with seed_global_generators(FIRST_FINAL_SEED):
            return self._score(policy, episodes, error_prefix, traced)

    def _score(
        self, policy: PolicyState, episodes: int, error_prefix: str, traced: int
    ) -> Episodes:
        seeds = range(FIRST_FINAL_SEED, FIRST_FINAL_SEED + episodes)
        runner = self._real_runner
        if not traced:
            return runner.run_episodes(policy, seeds, error_prefix)
        if isinstance(runner, HostEvalRunner):
            final = runner.run_episodes(policy, seeds, error_prefix, max(traced, TRACED_EPISODES))
        else:
            final = runner.run_episodes(policy, seeds, error_prefix)
            traced = max(traced, TRACED_JAX_EPISODES)
            runner = self._python_runner(self._env.make(), self._parallel, min(self.cap, MAX_STEPS))
            stepped = runner.run_episodes(policy, seeds[:traced], error_prefix, traced)
            final = final._replace(trajectories=stepped.trajectories)
        return final._replace(replayer=runner.replayer(policy))

    def can_afford_evaluation(self, evaluation_steps: int, progress: float) -> bool:
        return evaluation_steps <= max(self._config.steps, SELECTION_STEPS) * progress

    def final_episodes(self, episode_length: float) -> int:
        affordable = int(max(self._config.steps, FINAL_STEPS) / episode_length)
        return self._settings.final_episodes or min(
            max(affordable, MIN_FINAL_EPISODES), FINAL_EPISODES
        )

    def findings(self, final: Episodes, *, count_was_chosen: bool) -> list[Finding]:
        findings = []
        count = len(final.returns)
        if final.capped:
            message = (
                f"Evaluation episodes were cut at {self.cap:,} steps, so returns count only those."
            )
            advice = "Give the environment a time limit, or --set eval_max_steps=N."
            by_user = "eval_max_steps" in self._config.usual
            if self._config.time and self._settings.eval_max_steps and not by_user:
                message += " Longer ones would have taken too much of the time."
                advice = "Train with more --time, or with --set eval_max_steps=N."
            findings.append(Finding("evaluation-capped", "warning", message, advice))
        if count < FINAL_EPISODES and not count_was_chosen:
            cost = "too much of the time" if self._config.time else "more steps than training did"
            message = (
                f"Each seed was scored on {count} episodes, because {FINAL_EPISODES} would take "
                f"{cost}."
            )
            findings.append(
                Finding("few-episodes", "note", message, "For more, use keelrl eval --episodes N.")
            )
        return findings

    def close(self) -> None:
        if "_real_runner" in vars(self):  # only if it was ever made
            self._real_runner.close()

    def _episodes_to_add(self, played: Episodes) -> int:
        """How many more selection episodes to play, to tell whether the limits are met."""
        if self._env.instance is not None:  # it may be a real system
            return 0
        settings, steps = self._settings, self._config.nominal_steps or self._config.steps
        allowed = min(max(steps, SELECTION_STEPS), LIMIT_CHECK_STEPS * steps)
        if self._config.loop == "compiled":  # it is stepped from Python here, which is very slow
            allowed = min(allowed, FINAL_STEPS)
        return episodes_to_add(
            played,
            self._config.limits,
            most_episodes=settings.max_eval_episodes,
            most_steps=allowed / settings.evaluations,
        )

    @cached_property
    def _selection_runner(self) -> EvalRunner:
        """The runner for selection episodes: the fast JAX version of the environment, if allowed.

        With a reward threshold it is not allowed, since only the real environment can pass one.
        """
        config = self._config
        is_training_env = self._env.ref == config.env_ref and not self._env.args
        if config.loop != "twin" or config.stop_at is not None or not is_training_env:
            return self._real_runner
        jax_env = JAX_VERSIONS[config.env]
        cap = self._settings.eval_max_steps or jax_env.time_limit
        return CompiledEvalRunner(self._components.agent, jax_env, cap, self._components.compiler())

    @cached_property
    def _real_runner(self) -> EvalRunner:
        """The runner for the environment that the user gave."""
        components = self._components
        env_instance = self._env.make()
        count = self._parallel
        if is_gymnax(env_instance):
            env = GymnaxEnv(env_instance)
            self._set_cap(env.time_limit)
            if self._reads_info:
                return self._python_runner(env_instance, count, self.cap)
            return CompiledEvalRunner(
                components.agent, env, self.cap, components.compiler(users_env=True)
            )
        self._set_cap(getattr(getattr(env_instance, "spec", None), "max_episode_steps", None))
        envs = open_envs(self._env, components, count, first=env_instance)
        return self._host_runner(envs, self.cap)

    def _python_runner(self, env_instance: Any, count: int, cap: int) -> HostEvalRunner:
        """A runner that steps a JAX environment from Python, so that each step can be recorded."""
        env = SteppedEpisodes(env_instance, with_info=self._reads_info)
        envs = SyncEnvs([copy.copy(env) for _ in range(count)], self._components.task)
        return self._host_runner(envs, cap)

    def _host_runner(self, envs: Envs, cap: int) -> HostEvalRunner:
        components = self._components
        return HostEvalRunner(
            components.agent,
            envs,
            cap,
            components.compiler(),
            self._heartbeat,
            self._settings.true_metric,
            list(self._config.metrics),
        )

    @property
    def _parallel(self) -> int:
        return min(PARALLEL_EPISODES, self._settings.eval_episodes)

    @property
    def _reads_info(self) -> bool:
        return bool(self._settings.true_metric or self._config.metrics)

    def _set_cap(self, time_limit: int | None) -> None:
        self.cap = self._settings.eval_max_steps or time_limit or DEFAULT_CAP
