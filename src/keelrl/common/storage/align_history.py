"""Reads everything that a `keelrl align` run recorded.

The folder may come from anyone, so all of it is validated. The field names of the `Stored` models
are those in the files, and must not change.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from keelrl.common.result_types import FinalEvaluation
from keelrl.common.storage.align_config import AlignConfig
from keelrl.common.storage.files import validated
from keelrl.common.storage.history import Curve, read_metrics
from keelrl.common.storage.records import Failure, Stored, read_stored
from keelrl.common.storage.run_folder import RunFolder
from keelrl.errors import InputError


class Metric(Stored):
    """A mean over `count` samples, with its 95% interval."""

    value: float | None
    ci95: tuple[float, float] | None
    count: int

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return (self.ci95[1] - self.ci95[0]) / 2 if self.ci95 else 0.0


class AlignEvaluation(Stored):
    """One evaluation during training, on the selection part of the data."""

    step: int
    figures: dict[str, Metric]  # the metrics, by name

    def get(self, name: str) -> float | None:
        return self.figures[name].value if name in self.figures else None


class Generation(Stored):
    """The model's answers to one prompt, before and after fine-tuning."""

    prompt: str
    before: str
    after: str
    # For GRPO, as text: the two answers' rewards, and the row's other cells.
    before_reward: str | None = None
    after_reward: str | None = None
    columns: str | None = None


class HeldOutEvaluation(Stored):
    """The metrics on the test part of the data, before and after fine-tuning."""

    before: dict[str, Metric]
    after: dict[str, Metric]
    by_length: dict[str, Metric]
    generations: list[Generation]

    def as_dict(self) -> FinalEvaluation:
        """Return the same as plain data, as a run's summary holds it."""
        return cast(FinalEvaluation, self.model_dump(mode="json", exclude_defaults=True))


class AlignResult(Stored):
    """A finished seed's result.json."""

    steps: int
    seconds: float
    ended: str  # why training stopped
    evaluation: HeldOutEvaluation


class _AlignEvaluationsFile(Stored):
    """A seed's evaluations.json."""

    evaluations: tuple[AlignEvaluation, ...] = ()


@dataclass(frozen=True)
class AlignSeed:
    """Everything that one seed recorded."""

    seed: int
    metrics: dict[str, Curve]  # the training metrics, by name
    evaluations: list[AlignEvaluation]  # the first is of the model before fine-tuning
    result: AlignResult | None
    failure: Failure | None
    model: Path
    turn: Path | None  # the model from before over-optimisation set in, if it did

    def curve(self, name: str) -> Curve:
        """One metric over the evaluations that have it."""
        points = [(x.step, x.get(name)) for x in self.evaluations if x.get(name) is not None]
        return Curve(*np.array(points, float).reshape(-1, 2).T)


@dataclass(frozen=True)
class AlignRun:
    """A run's configuration, and what each of its seeds recorded."""

    path: Path
    config: AlignConfig
    seeds: list[AlignSeed]

    @property
    def finished(self) -> list[AlignSeed]:
        return [seed for seed in self.seeds if seed.result]

    @property
    def scores(self) -> dict[int, float]:
        """Each finished seed's score on the test part."""
        metrics = {
            x.seed: x.result.evaluation.after.get(self.config.score) for x in self.seeds if x.result
        }
        return {seed: x.value for seed, x in metrics.items() if x and x.value is not None}

    @property
    def best(self) -> AlignSeed | None:
        """The seed with the best score on the selection part. The test part never chooses."""

        def selection_score(seed: AlignSeed) -> float:
            return max(seed.curve(self.config.score).values[-1:], default=-np.inf)

        return max(self.finished, key=selection_score, default=None)


def read_align_run(run: RunFolder) -> AlignRun:
    """Read and validate the whole run folder."""
    config = run.read_align_config()
    return AlignRun(run.path, config, [_read_seed(run, config, seed) for seed in config.seeds])


def _read_seed(run: RunFolder, config: AlignConfig, seed: int) -> AlignSeed:
    folder, finished = run.seed(seed), run.finished_result(config, seed)
    return AlignSeed(
        seed,
        read_metrics(folder.metrics) if folder.metrics.exists() else {},
        list(
            (
                read_stored(_AlignEvaluationsFile, folder.evaluations) or _AlignEvaluationsFile()
            ).evaluations
        ),
        validated(AlignResult, finished, folder.result) if finished else None,
        None if finished else read_stored(Failure, folder.failure),
        folder.model,
        folder.turn if folder.turn.is_dir() else None,
    )


def best_model_path(run: RunFolder) -> Path:
    """The folder of the best seed's fine-tuned model."""
    if not (best := read_align_run(run).best):
        raise InputError(f"{run.path} has no model yet. Finish it with `keelrl resume`.")
    return best.model
