"""Logs, evaluates and scores one seed, between the iterations of training."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from keelrl.common.findings import Finding
from keelrl.common.storage.files import to_json, write_text
from keelrl.common.storage.run_folder import RunFolder, is_extended
from keelrl.common.true_metric import MetricRecord, reading_of
from keelrl.core.algorithms.traits import traits_of
from keelrl.core.loops.agent import PolicyState
from keelrl.core.loops.episode_stats import EpisodeStats
from keelrl.core.loops.eval_rollouts import Episodes
from keelrl.core.loops.metrics import MetricSums
from keelrl.core.types import PyTree
from keelrl.errors import NotFiniteRunError
from keelrl.runs.build.learner import RunComponents
from keelrl.runs.evaluate.evaluator import TRACED_EPISODES, PolicyEvaluator, episodes_to_trace
from keelrl.runs.evaluate.explanation import explain
from keelrl.runs.evaluate.trajectory_stats import describe_behaviour
from keelrl.runs.events import Event, EventKind, JobChannel
from keelrl.runs.familiarity import with_unfamiliar
from keelrl.runs.train.checkpoint_choice import cautious_costs, excess_of, replaces
from keelrl.runs.train.seed_progress import SeedProgress
from keelrl.runs.train.tensorboard import TensorBoardWriter

SLOW_EVALUATION_SECONDS = 60
_STOCHASTIC = Finding(
    "stochastic-policy",
    "note",
    "The kept policy samples its actions, because that came nearer to the limits, or earned "
    "clearly more within them, than always taking the likeliest one.",
    "policy(obs) samples as it should; deterministic=True may break a limit. For a deterministic "
    "policy, train with --set allow_stochastic=false.",
)
_STOPPED_EARLY = Finding(
    "stopped-early",
    "note",
    "Training stopped before the time was up, because the score had stopped improving.",
    "To use all of the time, train with --set patience=1.",
)


class SeedTracker:
    """Keeps one seed's progress and best policies, and sends its events."""

    def __init__(
        self,
        progress: SeedProgress,
        kept: dict[str, PolicyState],
        run: RunFolder,
        components: RunComponents,
        channel: JobChannel,
    ) -> None:
        self.progress = progress
        self.kept = kept  # the policies "best", and with a true metric "true"
        self.folder = run.seed(progress.seed)
        self.folder.path.mkdir(exist_ok=True)
        self.finished = False
        self.stop_requested = False  # by a callback
        self._run = run
        self._components = components
        self._config = components.config
        self._settings = components.settings
        self._channel = channel
        self._may_sample = (
            components.settings.allow_stochastic
            and any(components.config.limits.values())  # mixing is of no use for limits of 0
            and traits_of(components.agent.algorithm).learns_probabilities
            and not components.task.actions.n_continuous
        )
        self._tensorboard: TensorBoardWriter | None = None
        if components.settings.tensorboard:
            self._tensorboard = TensorBoardWriter(self.folder.path, progress.step)
        config = self._config
        if is_extended(config, progress.ended, progress.budget, progress.time_budget):
            progress.ended = None
            progress.extended_at = progress.seconds
            progress.findings = [x for x in progress.findings if x["code"] != _STOPPED_EARLY.code]
        progress.budget = config.steps
        progress.time_budget = config.time.total if config.time else 0.0

    def begin(self, policy: PolicyState) -> None:
        """Record the untrained policy's size, against which the doctor measures growth."""
        self.progress.evidence["first_weight_norm"] = _weight_norm(policy.weights)

    def advance(self, metric_sums: MetricSums, iteration: int, step: int) -> None:
        """Add the metrics of the iterations up to `iteration`. Raises if any is not finite."""
        progress = self.progress
        if not np.isfinite(metric_sums.sums).all():
            broken = [
                name
                for name, total in zip(metric_sums.names, metric_sums.sums[0], strict=True)
                if not math.isfinite(total)
            ]
            raise NotFiniteRunError(
                f"{self._config.env}, seed {progress.seed}: {', '.join(broken)} stopped being "
                f"finite between steps {progress.step:,} and {step:,}.",
                "Lower lr, or set max_grad_norm, and keep normalize_obs and normalize_rewards on.",
                broken,
            )
        progress.add(metric_sums)
        progress.cycle = iteration
        progress.step = step

    def log(
        self, policy: PolicyState, episode_stats: EpisodeStats, evidence: Mapping[str, PyTree]
    ) -> None:
        """Log a row of metrics. `evidence` holds arrays that the algorithm keeps for the report."""
        self.progress.evidence |= episode_stats.facts() | jax.tree.map(np.ndarray.tolist, evidence)
        row = self.progress.close_row({"weight_norm": _weight_norm(policy.weights)})
        if self._tensorboard:
            self._tensorboard.write(self.progress.step, row)
        self._send(self._event("metrics", dict(row)))

    def report_progress(self, step: int) -> None:
        self._send(replace(self._event("progress", {}), step=max(step, self.progress.step)))

    def can_afford_evaluation(self, evaluator: PolicyEvaluator) -> bool:
        progress = self.progress
        spent = sum(sum(evaluation["lengths"]) for evaluation in progress.evaluations)
        return evaluator.can_afford_evaluation(spent, progress.step / self._config.steps)

    def evaluate(
        self, evaluator: PolicyEvaluator, policy: PolicyState, ending: str | None = None
    ) -> None:
        """Evaluate on the selection episodes, and keep the policy if it is the best so far.

        The seed ends if it passes the reward threshold, if there is an `ending`, or if a callback
        asks it to.
        """
        progress = self.progress
        spent_before = progress.eval_seconds
        threshold, limits = self._config.stop_at, self._config.limits
        passed = False
        with self._evaluating():
            policy, episodes, costs = self._select(evaluator, policy, is_last=bool(ending))
            within_limits = not excess_of(episodes.as_json(), limits)
            if threshold is not None and np.mean(episodes.returns) >= threshold and within_limits:
                passed = evaluator.confirm_threshold(
                    policy.for_acting(), threshold, progress.confirmations, self._error_prefix
                )
                progress.confirmations += 1
        evaluation = progress.add_evaluation(episodes)
        if self._config.time:
            evaluation["duration"] = progress.eval_seconds - spent_before
        if limits:
            evaluation |= {"stochastic": policy.samples, "controlled_costs": costs}
        score = evaluation["return"]
        if (
            passed
            or progress.best is None
            or replaces(evaluation, progress.evaluations[progress.best], limits)
        ):
            progress.best = len(progress.evaluations) - 1
            self.kept["best"] = policy
        if self._settings.true_metric:
            self._keep_if_best_true_metric(policy, self._settings.true_metric)
        metrics = {key: means[-1] for key, means in progress.metric_means(self._config).items()}
        if self._tensorboard:
            logged = {f"info/{key}": mean for key, mean in metrics.items()}
            self._tensorboard.write(progress.step, {"eval_return": score, **logged})
        best_return = progress.evaluations[progress.best]["return"]
        values = {"return": score, "best_return": best_return, "returns": episodes.returns}
        if metrics:
            values["metrics"] = metrics
        self._send(self._event("evaluation", values))
        if passed:
            ending = "mark"
        if ending or self.stop_requested:
            self.end(ending or "callback")

    def end(self, ending: str) -> None:
        """Mark training as over, for this reason."""
        progress = self.progress
        progress.ended = ending
        if self._config.time:
            progress.budget = progress.step
        if ending == "plateau":
            progress.note(_STOPPED_EARLY)

    def take_new_costs(self) -> list[dict[str, float]]:
        """The limited costs of each evaluation since the last call."""
        progress = self.progress
        new = progress.evaluations[progress.evaluations_used :]
        progress.evaluations_used = len(progress.evaluations)
        return [evaluation.get("controlled_costs", {}) for evaluation in new]

    def write_files(self, policy: PolicyState) -> None:
        """Write the history, the kept policies, and `policy` as the last one."""
        self.write_history()
        for which, kept in {"last": policy, **self.kept}.items():
            self.progress.write_policy(self.folder, which, kept, self._config.limits)

    def write_history(self) -> None:
        self.progress.write_history(self.folder, self._config)

    def score(self, evaluator: PolicyEvaluator, count: int | None) -> Episodes:
        """Evaluate the best policy on `count` final episodes, and note any findings."""
        progress = self.progress
        assert progress.best is not None
        best = self.kept["best"].for_acting()
        length = np.mean(progress.evaluations[progress.best]["lengths"])
        count = self._settings.final_episodes or count or evaluator.final_episodes(length)
        is_traced = self._settings.diagnose or self._settings.report
        traced = episodes_to_trace(length) if is_traced else 0
        with self._evaluating():
            final = evaluator.score(best, count, self._error_prefix, traced=traced)
            if final.trajectories:
                variance = best.scale.numbers.variance if best.scale else None
                first = final.trajectories[:TRACED_EPISODES]
                progress.evidence["behaviour"] = describe_behaviour(first, variance)
            if final.replayer:
                task = self._components.task
                explanation = explain(task, self._config, final.trajectories, final.replayer)
                write_text(self.folder.explanation, to_json(explanation))  # unindented, to be small
            if final.elsewhere:  # it serves to explain a gap to training
                final = with_unfamiliar(final, self._components, self.kept["best"])
        for finding in evaluator.findings(
            final, count_was_chosen=bool(self._settings.final_episodes)
        ):
            progress.note(finding)
        if best.samples:
            progress.note(_STOCHASTIC)
        too_long = max(SLOW_EVALUATION_SECONDS, 2 * progress.seconds / 3)
        if not self._config.log and progress.eval_seconds > too_long:
            message = "Evaluation took over twice as long as training."
            advice = "Evaluate less often with --set evaluations=5, or train for longer."
            progress.note(Finding("slow-evaluation", "note", message, advice))
        return final

    def finish(self, final: Episodes) -> None:
        """Write the seed's result, drop its older checkpoint, and send the end event."""
        result = self.progress.write_result(self.folder, final)
        self.folder.checkpoints[1].unlink(missing_ok=True)
        self.finished = True
        self._channel.emit(self._event("end", result))

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()

    def _select(
        self, evaluator: PolicyEvaluator, policy: PolicyState, *, is_last: bool
    ) -> tuple[PolicyState, Episodes, dict[str, float]]:
        """Play the selection episodes. Returns the policy, its episodes, and the costs to control.

        Within limits the best policy may have to mix actions, so sampling is tried too, and the
        better way is returned. The controller follows sampling, whose costs move without jumps.
        """
        config, limits = self._config, self._config.limits
        # Later checks are whole, so that a seed that never passes still chooses its policy well.
        is_early = not (is_last or config.time) and 2 * self.progress.step <= config.steps
        only_return = not (limits or config.metrics or self._settings.true_metric)
        threshold = config.stop_at if is_early and only_return else None
        episodes = evaluator.select(policy.for_acting(), self._error_prefix, threshold)
        if not self._may_sample:
            return policy, episodes, cautious_costs(episodes.as_json(), limits)
        sampled = evaluator.select(policy.for_acting().sampling(), self._error_prefix)
        entry = sampled.as_json() | {"stochastic": True}
        if replaces(episodes.as_json(), entry, limits):
            return policy, episodes, cautious_costs(entry, limits)
        return policy.sampling(), sampled, cautious_costs(entry, limits)

    def _keep_if_best_true_metric(self, policy: PolicyState, key: str) -> None:
        """Keep this policy if it has the best true metric so far.

        On a tie, keep the earlier policy, since what was learned after it did not serve the goal.
        """
        progress, settings = self.progress, self._settings
        records = [MetricRecord(**evaluation["true_metric"]) for evaluation in progress.evaluations]
        progress.evidence["true_metric_as"] = reading_of(key, settings.true_metric_as, records)
        scores = progress.true_scores()
        sign = 1 if settings.true_metric_best == "high" else -1
        now = scores[-1]
        before = None if progress.truest is None else scores[progress.truest]
        if now is not None and (before is None or sign * now > sign * before):
            progress.truest = len(scores) - 1
            self.kept["true"] = policy
            progress.evidence["truest_step"] = progress.step

    @property
    def _error_prefix(self) -> str:
        progress = self.progress
        return f"{self._config.env}, seed {progress.seed}, evaluating at step {progress.step:,}"

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Count the time inside as evaluation time."""
        began = time.perf_counter()
        yield
        self.progress.eval_seconds += time.perf_counter() - began

    def _send(self, event: Event) -> None:
        if self._channel.ask_to_stop(event):
            self.stop_requested = True

    def _event(self, kind: EventKind, values: dict[str, Any]) -> Event:
        budgets = self.progress.plan.budgets
        return Event(
            kind=kind,
            run=self._run.path,
            seed=self.progress.seed,
            step=self.progress.step,
            steps=max(budgets[-1][1], 1) if self._config.time and budgets else self._config.steps,
            values=values,
        )


def _weight_norm(weights: PyTree) -> float:
    arrays = (np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(weights))
    return math.sqrt(sum(np.vdot(array, array) for array in arrays))
