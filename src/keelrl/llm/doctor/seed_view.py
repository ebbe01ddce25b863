"""The view that the rules for fine-tuning read: one seed's metrics, before and after."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from keelrl.analysis.doctor.remedies import Remedy
from keelrl.common.formatting import counted, percent, rough, span
from keelrl.common.storage.align_config import REWARD_PART, AlignConfig
from keelrl.common.storage.align_history import AlignSeed, Metric


@dataclass(frozen=True)
class AlignSeedView:
    """One seed of a fine-tuning run, as the doctor's rules read it.

    If the seed finished, its metrics are from the test split. Otherwise they are from its first and
    latest evaluations on the selection split. A metric that was not measured reads as 0.
    """

    config: AlignConfig
    seed: AlignSeed

    @property
    def is_evaluated(self) -> bool:
        """Whether the model has been evaluated since training began."""
        return self.seed.result is not None or len(self.seed.evaluations) > 1

    @property
    def before(self) -> Mapping[str, Metric]:
        """The metrics of the model before fine-tuning."""
        if self.seed.result:
            return self.seed.result.evaluation.before
        return self.seed.evaluations[0].figures if self.is_evaluated else {}

    @property
    def after(self) -> Mapping[str, Metric]:
        """The metrics of the fine-tuned model."""
        if self.seed.result:
            return self.seed.result.evaluation.after
        return self.seed.evaluations[-1].figures if self.is_evaluated else {}

    def first(self, name: str, default: float = 0.0) -> float:
        """Return a metric's value before fine-tuning."""
        return _value(self.before, name, default)

    def now(self, name: str, default: float = 0.0) -> float:
        """Return a metric's value after fine-tuning."""
        return _value(self.after, name, default)

    def clearly_above(self, name: str, level: float) -> bool:
        """Whether a metric's whole 95% interval after fine-tuning is above `level`."""
        interval = self.after[name].ci95 if name in self.after else None
        return interval is not None and interval[0] > level

    @property
    def is_better(self) -> bool:
        gain = f"{self.config.score}_gain"
        return self.clearly_above(gain, 0) or self.clearly_above("accuracy", 0.5)

    def training_change(self, name: str, step: int | None = None) -> tuple[float, float] | None:
        """A training metric's mean over a tenth of the run: up to `step` or first, and last."""
        curve = self.seed.metrics.get(name)
        if curve is None or len(curve.steps) < 2:
            return None
        window = max(len(curve.steps) // 10, 1)
        early = curve.values[: window if step is None else max(step, 1)][-window:]
        return float(early.mean()), float(curve.values[-window:].mean())

    def is_penalty(self, name: str) -> bool:
        """Whether a metric is one of several rewards, and has a negative weight."""
        parts = [x for x in self.seed.metrics if x.startswith(REWARD_PART)]
        weights = dict(zip(parts, self.config.settings.get("reward_weights") or (), strict=False))
        return bool(weights.get(name, 1) < 0)

    def stay_nearer_to_reference(self) -> Remedy:
        """Choose a change that keeps the model nearer to the one that it started from.

        Defaults that the user changed are restored first.
        """
        settings, defaults = self.config.settings, self.config.usual
        change: dict[str, object] = {}
        if "lr" in defaults and settings["lr"] > defaults["lr"]:
            change["lr"] = defaults["lr"]
        if self.config.algo in ("dpo", "kto", "rlhf") and settings["beta"] < defaults.get(
            "beta", 0
        ):
            change["beta"] = defaults["beta"]
        if not change and self.config.algo == "rlhf":
            change["beta"] = float(f"{2 * settings['beta']:.2g}")
        elif not change:
            change["lr"] = float(f"{settings['lr'] / 3:.2g}")
        return Remedy(change, blamed={})

    def describe_change(self, name: str, format_value: Callable[[float], str] = rough) -> str:
        """Return "from X to Y" for a metric."""
        return f"from {format_value(self.first(name))} to {format_value(self.now(name))}"

    def describe_score(self) -> str:
        """Return a clause that gives the accuracy, the reward or the log-likelihood."""
        if "accuracy" in self.after:
            has_pairs = self.config.algo != "kto"
            return f"accuracy is {describe_accuracy(self.after['accuracy'], has_pairs=has_pairs)}"
        score = self.config.score
        title = "the reward" if score == "reward" else "the answers' log π per token"
        clause = f"{title} went {self.describe_change(score)}"
        gain = self.after.get(f"{score}_gain")
        if gain and gain.ci95:
            clause += f" (95% interval of the gain: {span(gain.ci95)})"
        return clause


def describe_accuracy(accuracy: Metric, *, has_pairs: bool = True) -> str:
    """Return, for example, "81% on 200 pairs (95% interval 75% to 86%)"."""
    if not accuracy.ci95:
        return "unknown"
    low, high = map(percent, accuracy.ci95)
    pairs = f" on {counted(accuracy.count, 'pair')}" if has_pairs else ""
    return f"{percent(accuracy.value)}{pairs} (95% interval {low} to {high})"


def _value(metrics: Mapping[str, Metric], name: str, default: float) -> float:
    value = metrics[name].value if name in metrics else None
    return default if value is None else value
