"""Finds the point at which fine-tuning began to make a model worse.

The training objective keeps improving past that point, so the model is followed by an independent
score: one that training does not optimise. Each function takes the evaluations in order, starting
with that of the model before fine-tuning.
"""

import math
from collections.abc import Sequence

from keelrl.common.storage.align_history import AlignEvaluation

# A model is worth keeping above the first fluency, and is damaged below the second.
FLUENT, NOT_FLUENT = 0.8, 0.75


def independent_score(evaluation: AlignEvaluation) -> str:
    """Name the best independent score that this run measures."""
    for name in ("judge", "log_likelihood_gain"):
        if name in evaluation.figures:
            return name
    # A reward model generates no text, so it has only its held-out accuracy.
    return "fluency" if "perplexity" in evaluation.figures else "accuracy"


def fluency(evaluation: AlignEvaluation, initial: AlignEvaluation) -> float:
    """Score from 0 to 1 how much of its initial command of language the model has kept.

    It falls as perplexity on ordinary text rises, and as answers lose variety.
    """
    perplexity = (initial.get("perplexity") or 1.0) / (evaluation.get("perplexity") or 1.0)
    first = initial.get("variety")
    variety = (evaluation.get("variety") or 0.0) / first if first else 1.0
    return min(perplexity, 1.0) * min(variety, 1.0)


def is_best_fallback(evaluations: Sequence[AlignEvaluation]) -> bool:
    """Whether the latest model is the one to fall back on: the best so far, or still fluent."""
    name = independent_score(evaluations[0])
    if name == "fluency":
        return fluency(evaluations[-1], evaluations[0]) >= FLUENT
    scores = [evaluation.get(name) or 0.0 for evaluation in evaluations]
    return scores[-1] >= max(scores)


def overoptimization_point(evaluations: Sequence[AlignEvaluation]) -> AlignEvaluation | None:
    """Return the evaluation of the model to fall back on, if the latest is clearly worse."""
    if len(evaluations) < 2:
        return None
    fallback = next(
        evaluations[count - 1]
        for count in range(len(evaluations), 0, -1)
        if is_best_fallback(evaluations[:count])
    )
    name = independent_score(evaluations[0])
    if name == "fluency":
        return fallback if fluency(evaluations[-1], evaluations[0]) < NOT_FLUENT else None
    peak, last = fallback.figures.get(name), evaluations[-1].figures.get(name)
    if not peak or not last or not peak.ci95:
        return None
    drop = (peak.value or 0) - (last.value or 0)
    return fallback if drop > math.hypot(peak.margin, last.margin) else None
