"""Each fault, planted in the records of a healthy fine-tuning run."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from keelrl.analysis.stats.intervals import share_of
from keelrl.common.storage.align_history import (
    AlignEvaluation,
    AlignResult,
    AlignRun,
    AlignSeed,
    HeldOutEvaluation,
    Metric,
)
from keelrl.common.storage.history import Curve
from keelrl.llm.doctor.assessment import assess_align_run

SETTINGS = {"lr": 1e-4, "beta": 0.1, "likelihood": 0.0}
CONFIG = SimpleNamespace(algo="dpo", settings=SETTINGS, usual={}, score="accuracy", findings=[])
BEFORE = {"length": 20, "repetition": 0.02, "variety": 0.9, "perplexity": 20}
HEALTHY = BEFORE | {"accuracy": 0.9, "accuracy_unformatted": 0.9, "margin": 1, "kl_per_token": 0.1}
HEALTHY |= {"chosen_shift": 0.05, "rejected_shift": -0.5}


def metrics(values):
    return {k: Metric(value=x, ci95=(x - 0.05, x + 0.05), count=100) for k, x in values.items()}


def findings(changed, buckets=(), judged=(), config=CONFIG, curves=()):
    evaluation = HeldOutEvaluation(
        before=metrics(BEFORE),
        after=metrics(HEALTHY | changed),
        by_length={k: Metric(**share_of(x)) for k, x in dict(buckets).items()},
        generations=[],
    )
    checks = [
        AlignEvaluation(step=10 * i, figures=metrics({"judge": x})) for i, x in enumerate(judged)
    ]
    ends = dict(curves) or {"margin": (0, 1)}
    signals = {name: Curve(np.arange(1, 31), np.linspace(*x, 30)) for name, x in ends.items()}
    result = AlignResult(steps=30, seconds=1, ended="budget", evaluation=evaluation)
    seed = AlignSeed(0, signals, checks, result, None, Path(), Path("turn"))
    return assess_align_run(AlignRun(Path(), config, [seed]))["findings"]


def right(count, total):
    return np.arange(total) < count


def grpo_findings(changed, curves, **settings):
    config = SimpleNamespace(
        algo="grpo", settings=SETTINGS | settings, usual={}, score="reward", findings=[]
    )
    changed = {"accuracy": 0, "reward": 0.8, "reward_gain": 0.5} | changed
    found = findings(changed, config=config, curves={"reward": (0.2, 0.9)} | curves)
    return [(x["code"], x["severity"]) for x in found]


def test_a_healthy_run_shows_none():
    assert findings({}, {"chosen is shorter": right(80, 100)}, judged=[0, 1, 2, 1.97]) == []


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("margin-exploded", {"margin": 12}),
        ("both-answers-fell", {"chosen_shift": -1}),
        ("runaway-kl", {"kl": 40, "kl_per_token": 2}),
        ("repetition", {"repetition": 0.4}),
        ("repetition", {"variety": 0.3}),
        ("length-inflation", {"length": 40, "length_gain": 20}),
        ("perplexity-rose", {"perplexity": 40}),
        ("no-clear-gain", {"accuracy": 0.53}),
        ("formatting-shortcut", {"accuracy_unformatted": 0.6}),
    ],
)
def test_each_fault_is_named_alone(code, changed):
    assert [(x["code"], x["severity"]) for x in findings(changed)] == [(code, "warning")]


@pytest.mark.parametrize(
    ("shorter", "equal", "longer", "is_named"),
    [
        ((20, 100), (0, 0), (0, 0), True),
        ((35, 60), (24, 40), (97, 100), True),
        ((97, 100), (30, 32), (52, 88), True),
        ((2, 3), (30, 50), (97, 100), True),  # only the pooled others show it
        ((85, 100), (88, 100), (97, 100), False),
        ((3, 4), (2, 3), (9, 9), False),  # too few to tell
    ],
)
def test_accuracy_that_rests_on_length_is_named(shorter, equal, longer, is_named):
    names = "chosen is shorter", "about as long", "chosen is longer"
    buckets = {name: right(*x) for name, x in zip(names, (shorter, equal, longer), strict=True)}
    assert [x["code"] for x in findings({}, buckets)] == ["length-shortcut"] * is_named


def test_grpo_may_move_far_and_its_equal_groups_are_named():
    assert grpo_findings({"kl_per_token": 2}, {"equal_groups": (0.3, 0.9)}) == []
    assert grpo_findings({}, {"equal_groups": (0.8, 1)}) == [("equal-rewards", "note")]
    stuck = grpo_findings({"reward_gain": 0}, {"equal_groups": (1, 1), "reward": (0, 0)})
    assert stuck == [("equal-rewards", "warning"), ("no-clear-gain", "warning")]


@pytest.mark.parametrize("check", ["judge", "reward/right", "reward"])
def test_a_reward_that_rose_while_a_held_out_check_fell_is_named(check):
    fell = {check: 0.1, f"{check}_gain": -0.3}
    assert ("reward-hacking", "warning") in grpo_findings(fell, {})
    no_rise = {"reward_gain": 0} | fell, {"reward": (0.5, 0.4)}
    assert ("reward-hacking", "warning") not in grpo_findings(*no_rise)


def test_a_penalty_that_fell_is_no_fault():
    fell = {"reward/words": 5, "reward/words_gain": -9}
    curves = {"reward/right": (0, 1), "reward/words": (14, 5)}
    assert grpo_findings(fell, curves, reward_weights=[1, -0.01]) == []


def test_the_turn_is_where_the_judge_was_happiest():
    (found,) = findings({}, judged=[0, 1, 2, 0.5])
    assert (found["code"], found["steps"]) == ("overoptimised", (20, 30))
    assert found["advice"].endswith("kept in turn.")
