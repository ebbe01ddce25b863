"""Fine-tunes one seed: its updates, evaluations, checkpoints, final score and saved model."""

import shutil
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from keelrl.common.storage.align_history import AlignEvaluation
from keelrl.common.storage.arrays import read_arrays, write_arrays
from keelrl.common.storage.files import damaged, write_csv, write_json
from keelrl.common.storage.latest_checkpoint import read_latest
from keelrl.common.storage.run_folder import RunFolder
from keelrl.errors import RunError
from keelrl.llm.doctor.overoptimization import is_best_fallback, overoptimization_point
from keelrl.llm.launch import AlignJob
from keelrl.llm.model.evaluation_plan import SHOWN_ANSWERS
from keelrl.llm.model.evaluator import AlignEvaluator
from keelrl.llm.model.feedback_learner import FeedbackLearner
from keelrl.llm.model.feedback_metrics import labels_of
from keelrl.llm.model.grpo import GRPOLearner
from keelrl.llm.model.optimizer import lr_multiplier
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.resolve import ResolvedAlignRun
from keelrl.llm.model.rlhf import RLHFLearner
from keelrl.llm.model.rollouts import Rollouts
from keelrl.llm.settings import GRPO, OfflineMethod
from keelrl.runs.events import Event, JobChannel


def train_seed(channel: JobChannel, job: AlignJob) -> None:
    """The job that fine-tunes one seed, from its checkpoint if it has one."""
    try:
        AlignTrainer(channel, job.resolved, job.folder, job.seed).run()
    except torch.OutOfMemoryError:
        raise RunError(
            "Memory ran out. Use --set gradient_checkpointing=true, or a smaller micro_batch or "
            "max_length."
        ) from None


class AlignTrainer:
    """The training loop that all methods share. A learner supplies each update."""

    def __init__(
        self, channel: JobChannel, resolved: ResolvedAlignRun, run: RunFolder, seed: int
    ) -> None:
        self._channel = channel
        self._resolved = resolved
        self._run = run
        self._seed = seed
        self._folder = run.seed(seed)
        self._distributed = resolved.distributed
        self._started_at = time.monotonic()
        self._policy = PolicyModel(
            resolved.source,
            resolved.tokenizer,
            resolved.settings,
            resolved.distributed,
            is_reward_model=resolved.config.algo == "reward",
            seed=seed,
        )
        self._evaluator = AlignEvaluator(
            self._policy,
            resolved.method,
            resolved.plan.selection,
            resolved.scorers,
            max_new_tokens=resolved.settings.max_new_tokens,
        )
        self._learner = self._make_learner()
        self._rows: list[dict[str, float]] = []  # of metrics.csv, one for each update so far
        # "figures" is the stored name for an evaluation's metrics.
        self._evaluations = [{"step": 0, "figures": self._evaluator.evaluate_reference()}]
        # The weights to fall back on, should the reward turn out to be over-optimised.
        self._fallback_weights: dict[str, torch.Tensor] = {}
        self._restore()

    def run(self) -> None:
        """Train until the budget is spent, a callback stops the seed, or the user interrupts."""
        config, settings = self._resolved.config, self._resolved.settings
        ended = "budget"
        saved_at = time.monotonic()
        while (step := len(self._rows)) < config.steps and ended == "budget":
            lr_scale = lr_multiplier(step, config.steps, config.first_steps, settings)
            metrics = self._learner.update(step, lr_scale)
            self._rows.append({"step": step + 1, "seconds": self._seconds, **metrics})
            stop = self._channel.ask_to_stop(self._event("metrics", self._rows[-1]))
            is_last = step + 1 == config.steps
            if self._is_evaluation_due(step) or is_last or self._distributed.broadcast(stop):
                stop_requested = self._evaluate()
                if stop_requested:
                    ended = "callback"
            # All processes must stop or save together, so any one of them decides for all.
            overdue = time.monotonic() - saved_at >= settings.checkpoint_seconds
            interrupted, save = self._distributed.all_reduce_sum(
                np.array([self._channel.interrupted(), overdue], "f")
            )
            if interrupted or save or is_last or ended != "budget":
                self._save_checkpoint()
                saved_at = time.monotonic()
            if interrupted:
                return
        self._finish(ended)

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started_at

    def _make_learner(self) -> FeedbackLearner | RLHFLearner | GRPOLearner:
        run, data = self._resolved, self._resolved.training
        if isinstance(run.method, OfflineMethod):
            labels = labels_of(data.rows)
            return FeedbackLearner(
                self._policy, run.method, run.settings, data.examples, labels, self._seed
            )
        reward, reference_answers = run.scorers.reward, self._evaluator.reference.answers
        assert reward and reference_answers
        rollouts = Rollouts(self._policy, run.settings, data.prompts, reward, self._seed)
        if isinstance(run.method, GRPO):
            return GRPOLearner(rollouts, run.method)
        return RLHFLearner(rollouts, run.method, reference_answers.values["reward"])

    def _event(
        self, kind: Literal["metrics", "evaluation", "end"], values: Mapping[str, object]
    ) -> Event:
        return Event(
            kind=kind,
            run=self._run.path,
            seed=self._seed,
            step=len(self._rows),
            steps=self._resolved.config.steps,
            values=dict(values),
        )

    def _is_evaluation_due(self, step: int) -> bool:
        """Evaluations are spread evenly over the first budget, and keep that spacing after it."""
        budget = self._resolved.config.first_steps
        count = min(self._resolved.plan.evaluations, budget)
        return (step + 1) * count // budget > step * count // budget

    def _evaluate(self) -> bool:
        """Evaluate on the selection set. Returns whether a callback wants the seed to end."""
        metrics = self._evaluator.evaluate_policy()
        self._evaluations.append({"step": len(self._rows), "figures": metrics})
        if is_best_fallback(self._parsed_evaluations()):
            self._fallback_weights = {
                name: weight.detach().to("cpu", copy=True)
                for name, weight in self._policy.weights.items()
            }
        self._write_history()
        values = {name: metric["value"] for name, metric in metrics.items()}
        stop_requested = self._channel.ask_to_stop(self._event("evaluation", values))
        return self._distributed.broadcast(stop_requested)

    def _parsed_evaluations(self) -> list[AlignEvaluation]:
        return [AlignEvaluation.model_validate(evaluation) for evaluation in self._evaluations]

    def _finish(self, ended: str) -> None:
        """Evaluate on the test set, and write the model and the seed's result."""
        run = self._resolved
        evaluation = AlignEvaluator(
            self._policy,
            run.method,
            run.plan.test,
            run.scorers,
            max_new_tokens=run.plan.max_new_tokens,
            shown=SHOWN_ANSWERS,
        ).evaluate_final()
        if not self._distributed.is_main_process:
            return
        folder = self._folder
        self._policy.save(folder.model)
        # `turn` is the stored name for the model from just before over-optimisation set in.
        shutil.rmtree(folder.turn, ignore_errors=True)
        if self._fallback_weights and overoptimization_point(self._parsed_evaluations()):
            self._policy.restore(self._fallback_weights)
            self._policy.save(folder.turn)
        result = {
            "seed": self._seed,
            "steps": len(self._rows),
            "seconds": self._seconds,
            "budget": self._resolved.config.steps,
            "ended": ended,
            "shared_prompts": self._policy.forward_pass.shares_prefixes,
            "evaluation": evaluation,
        }
        write_json(folder.result, result)
        self._channel.emit(self._event("end", result))

    def _write_history(self) -> None:
        if self._distributed.is_main_process:
            self._folder.path.mkdir(exist_ok=True)
            write_csv(self._folder.metrics, self._rows)
            write_json(self._folder.evaluations, {"evaluations": self._evaluations})

    def _save_checkpoint(self) -> None:
        self._write_history()
        if not self._distributed.is_main_process:
            return
        arrays = self._learner.state() | {
            f"kept:{name}": x for name, x in self._fallback_weights.items()
        }
        # "checks" is the stored name of the evaluations.
        note = {"rows": self._rows, "checks": self._evaluations}
        latest, previous = self._folder.checkpoints
        # At every moment, one of the two names holds the last whole checkpoint.
        if latest.exists():
            latest.replace(previous)
        write_arrays(latest, {name: x.cpu().numpy() for name, x in arrays.items()}, note)

    def _restore(self) -> None:
        """Resume from the newest checkpoint that is not damaged, if there is any."""
        _, skipped = read_latest(self._folder, self._restore_from)
        if skipped and self._distributed.is_main_process:
            warnings.warn(f"{skipped.message} {skipped.advice}", stacklevel=1)

    def _restore_from(self, path: Path) -> None:
        note = read_arrays(path)[1]  # which checks the arrays; PyTorch then maps them for itself
        try:
            arrays = load_file(path)
            self._learner.restore(arrays)
            self._rows = note["rows"]
            self._evaluations = note["checks"]
            self._started_at = time.monotonic() - self._rows[-1]["seconds"]
        except (KeyError, RuntimeError, ValueError, SafetensorError) as error:
            raise damaged(path, f"it does not fit this model: {error!r:.100}") from None
        self._fallback_weights = {
            k.removeprefix("kept:"): x.clone() for k, x in arrays.items() if k.startswith("kept:")
        }
