"""Builds the HTML report of a fine-tuning run."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np

from keelrl.analysis.report.command import budget_flags, finish_command
from keelrl.analysis.report.curves import Lines, downsample, draw_curves
from keelrl.analysis.report.page import Report, fill
from keelrl.analysis.report.plot_list import anchor
from keelrl.analysis.report.plot_style import COLOURS, Plot
from keelrl.common.storage.align_config import REWARD_PART, AlignConfig
from keelrl.common.storage.align_history import AlignRun, AlignSeed
from keelrl.common.storage.history import NO_CURVE, Curve
from keelrl.llm.doctor.assessment import AlignAssessment
from keelrl.llm.doctor.overoptimization import fluency
from keelrl.llm.metric_labels import metric_rows

# Each plot's title and caption, under the name that findings use for it.
_PLOTS = {
    "accuracy": (
        "Preference accuracy",
        "The share of pairs where the model favours the chosen answer.",
    ),
    "reward": ("Reward", "The mean reward of the answers that the model samples."),
    "rewards": ("Each reward", "In training, before it is weighted."),
    "equal_groups": ("Groups with equal rewards", "Their share. Such a group teaches nothing."),
    "log_likelihood": ("Log-probability of the answers", "Per token. If it falls, stop earlier."),
    "judge": ("The judge's score", "Training never sees it. It should rise with the reward."),
    "loss": ("Loss", "If only the training loss falls, the model is memorising the file."),
    "margin": ("Margin", "How far the chosen answer leads the rejected, in the method's score."),
    "shift": ("Change in log-probability", "Per token, held out. Both far below 0 is a warning."),
    "kl": ("KL to the reference model", "In nats, summed over a sampled answer."),
    "fluency": ("Fluency", "It falls from 1 as perplexity rises, and as answers lose variety."),
    "perplexity": ("Perplexity on ordinary text", "It should hardly move."),
    "length": ("Length of answers", "In tokens, as sampled."),
    "repetition": ("Repetition", "The share of an answer's pairs of words that are repeats."),
    "clip_fraction": ("Clip fraction", "The share of tokens whose ratio was clipped."),
    "gradient_norm": ("Gradient norm", "Before clipping."),
}
SMOOTHED_TO = 30  # points: one batch of pairs says little


def align_report(run: AlignRun, assessment: AlignAssessment) -> Report:
    """Build the page: the verdict, the findings, sample answers and the training curves."""
    plots = []
    for name, (title, caption) in _PLOTS.items():
        if (name, run.config.algo) == ("loss", "grpo"):  # which is 0, up to rounding
            continue
        if groups := _lines(run.seeds, name):
            findings = [x for x in assessment["findings"] if x.get("signal") == name]
            draw = partial(draw_curves, groups=groups, findings=findings)
            plots.append(Plot(anchor(name), title, caption, draw))
    best = run.best
    evaluation = best.result.evaluation if best and best.result else None
    html = fill(
        "alignment.html",
        run=run,
        assessment=assessment,
        plots=plots,
        evaluation=evaluation,
        rows=metric_rows(evaluation.as_dict()) if evaluation else [],
        again=align_command(run.config),
    )
    return Report(html, plots)


def _lines(seeds: Sequence[AlignSeed], name: str) -> list[Lines]:
    """Return the groups of curves in one plot, leaving out those that were not measured."""
    if name == "shift":
        curves = {
            side: [x.curve(f"{side}_shift") for x in seeds] for side in ("chosen", "rejected")
        }
    elif name == "rewards":
        parts = dict.fromkeys(k for x in seeds for k in x.metrics if k.startswith(REWARD_PART))
        curves = {
            part.removeprefix(REWARD_PART): [_training_curve(x, part) for x in seeds]
            for part in parts
        }
    elif name == "fluency":
        curves = {
            "held out": [_fluency_curve(x) for x in seeds if len(x.curve("perplexity").steps)]
        }
    else:
        curves = {"held out": [x.curve(name) for x in seeds]}
        curves["training"] = [_training_curve(x, name) for x in seeds]
    return [
        Lines(label, colour, measured)
        for (label, group), colour in zip(curves.items(), cycle(COLOURS), strict=False)
        if (measured := [curve for curve in group if len(curve.steps)])
    ]


def _training_curve(seed: AlignSeed, name: str) -> Curve:
    return downsample(seed.metrics.get(name, NO_CURVE), SMOOTHED_TO)


def _fluency_curve(seed: AlignSeed) -> Curve:
    return Curve(*np.array([(x.step, fluency(x, seed.evaluations[0])) for x in seed.evaluations]).T)


def align_command(config: AlignConfig) -> str:
    """Return the shell command that repeats this run."""
    words = ["keelrl", "align", config.model, config.file, "--algo", config.algo]
    options = [*(("reward", reward) for reward in config.rewards), *config.columns.items()]
    options += [(flag, x) for flag, x in (("judge", config.judge), ("text", config.text)) if x]
    for flag, value in options:
        words += [f"--{flag}", value]
    return finish_command([*words, *budget_flags(config)], config)
