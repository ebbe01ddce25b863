"""The rules that read one seed of a fine-tuning run.

Each code has an entry in docs/reference/align.md, and a test in tests/llm/test_doctor.py.
"""

from keelrl.analysis.doctor.remedies import Remedy
from keelrl.analysis.doctor.rule import Symptom, rule
from keelrl.common.formatting import percent, rough, span
from keelrl.common.storage.align_config import REWARD_PART
from keelrl.common.storage.align_history import AlignEvaluation
from keelrl.llm.doctor.overoptimization import fluency, independent_score, overoptimization_point
from keelrl.llm.doctor.seed_view import AlignSeedView
from keelrl.llm.doctor.shortcuts import BALANCE

SOME_FALL, STEEP_FALL = 0.1, 0.5  # in the chosen answers' log-probability per token
HUGE_MARGIN = 5.0
RUNAWAY_KL = 0.75  # per token
LENGTH_GROWTH, PERPLEXITY_GROWTH = 1.3, 1.25  # times the value before fine-tuning
MOSTLY_EQUAL = 0.8  # the share of GRPO's groups
# These are meant to take the model far from its old answers, and to answers that may be alike.
_UNANCHORED = ("sft", "grpo")
_SCORE_NAMES = {
    "judge": "the judge's score",
    "fluency": "fluency",
    "accuracy": "held-out accuracy",
    "log_likelihood_gain": "the held-out gain in log π per token",
}


@rule("seed-failed", AlignSeedView)
def seed_failed(view: AlignSeedView) -> Symptom | None:
    if not (failure := view.seed.failure):
        return None
    if failure.not_finite:
        advice = "Start again with a lower lr, or with --set precision=fp32."
    else:
        advice = "Fix the cause, then `keelrl resume` goes on from the last checkpoint."
    return Symptom(failure.message, advice=advice, severity="error")


@rule("margin-exploded", AlignSeedView)
def margin_exploded(view: AlignSeedView) -> Symptom | None:
    curve = view.seed.metrics.get("margin")
    in_training = abs(curve.values[-10:]).mean() if curve else 0.0
    margin = max(abs(view.now("margin")), in_training)
    if not view.is_evaluated or view.config.algo == "kto" or not margin > HUGE_MARGIN:
        return None
    return Symptom(
        f"The margin has reached {rough(margin)}, which stands for odds of over 100 to 1 between "
        "two answers.",
        "The model is moving far more than the pairs ask of it.",
        view.stay_nearer_to_reference(),
        metric="margin",
    )


@rule("both-answers-fell", AlignSeedView)
def both_answers_fell(view: AlignSeedView) -> Symptom | None:
    chosen, rejected = view.now("chosen_shift"), view.now("rejected_shift")
    if not (chosen < -SOME_FALL and rejected < 0):
        return None
    remedy = view.stay_nearer_to_reference()
    if view.config.settings.get("likelihood") == 0 and "lr" not in view.config.usual:
        remedy = Remedy({"likelihood": 0.5}, blamed={})
    return Symptom(
        "Held-out answers became less likely, good and bad alike. The log-probability per token "
        f"fell by {rough(-chosen)} for the better ones, and by {rough(-rejected)} for the worse.",
        "The lost probability goes to answers that are not in the file.",
        remedy,
        severity="warning" if chosen < -STEEP_FALL else "note",
        metric="shift",
    )


@rule("runaway-kl", AlignSeedView)
def runaway_kl(view: AlignSeedView) -> Symptom | None:
    if view.config.algo in _UNANCHORED or not view.now("kl_per_token") > RUNAWAY_KL:
        return None
    return Symptom(
        f"The KL divergence from the reference model is {rough(view.now('kl'))} nats per answer, "
        f"or {rough(view.now('kl_per_token'))} per token.",
        "The model now writes answers that it hardly ever would have before fine-tuning.",
        view.stay_nearer_to_reference(),
        metric="kl",
    )


@rule("repetition", AlignSeedView)
def repetition(view: AlignSeedView) -> Symptom | None:
    first = view.first("repetition")
    repeats_itself = view.now("repetition") > max(2 * first, first + 0.12)
    lost_variety = view.now("variety") < 0.6 * view.first("variety")
    if not (repeats_itself or (lost_variety and view.config.algo not in _UNANCHORED)):
        return None
    message = (
        "The model's answers repeat themselves or each other. The share of word pairs that recur "
        f"within an answer went {view.describe_change('repetition', percent)}."
    )
    if "variety" in view.after:
        change = view.describe_change("variety", percent)
        message += f" The share that are distinct across all answers went {change}."
    return Symptom(message, remedy=view.stay_nearer_to_reference(), metric="repetition")


@rule("length-inflation", AlignSeedView)
def length_inflation(view: AlignSeedView) -> Symptom | None:
    longer = view.now("length") > LENGTH_GROWTH * view.first("length")
    if view.config.algo == "sft" or not (longer and view.clearly_above("length_gain", 0)):
        return None
    if view.config.settings.get("loss") == "grpo":
        fix = "use --set loss=dr_grpo, or add a reward for brevity"
    elif view.config.score == "reward":
        fix = "subtract a penalty for length from the reward"
    elif view.config.algo == "kto":
        fix = "add long answers that are bad, and short ones that are good"
    elif view.config.algo == "dpo":
        fix = f"balance {BALANCE}, or use --algo simpo"
    else:
        fix = f"balance {BALANCE}"
    return Symptom(
        f"The model's answers grew {view.describe_change('length')} tokens, and "
        f"{percent(view.now('unfinished'))} of them are cut off at max_new_tokens.",
        advice=f"Unless that is the aim, {fix}.",
        metric="length",
    )


@rule("perplexity-rose", AlignSeedView)
def perplexity_rose(view: AlignSeedView) -> Symptom | None:
    if not view.now("perplexity") > PERPLEXITY_GROWTH * view.first("perplexity"):
        return None
    return Symptom(
        f"Perplexity on ordinary text rose {view.describe_change('perplexity')}.",
        "The model is forgetting some of its language.",
        view.stay_nearer_to_reference(),
        metric="perplexity",
    )


@rule("overoptimised", AlignSeedView)
def overoptimised(view: AlignSeedView) -> Symptom | None:
    """The training objective kept rising while an independent score fell."""
    evaluations = view.seed.evaluations
    if (turn := overoptimization_point(evaluations)) is None:
        return None
    objective = {"reward": "reward", "log_likelihood": "loss"}.get(view.config.score, "margin")
    if not (change := view.training_change(objective, turn.step)):
        return None
    at_turn, at_end = change
    if not (at_end < at_turn if objective == "loss" else at_end > at_turn):
        return None
    name = independent_score(evaluations[0])

    def score(evaluation: AlignEvaluation) -> str:
        if name == "fluency":
            return rough(fluency(evaluation, evaluations[0]))
        return rough(evaluation.get(name))

    if not turn.step:
        advice = "It was already worse at the first evaluation, so no earlier model is kept."
    elif view.seed.turn:
        advice = f"The model from step {turn.step:,} is kept in {view.seed.turn}."
    else:
        advice = ""
    return Symptom(
        f"From step {turn.step:,} on, the training {objective} went from "
        f"{rough(at_turn)} to {rough(at_end)}, while {_SCORE_NAMES[name]} fell from {score(turn)} "
        f"to {score(evaluations[-1])}.",
        remedy=view.stay_nearer_to_reference(),
        advice=advice,
        metric=name.removesuffix("_gain"),
        steps=(turn.step, evaluations[-1].step),
    )


@rule("reward-hacking", AlignSeedView)
def reward_hacking(view: AlignSeedView) -> Symptom | None:
    """The reward rose, while a check on held-out prompts ended below its start."""
    change = view.training_change("reward")
    if not change:
        return None
    if view.is_better:
        rise = f"On held-out prompts the reward rose {view.describe_change('reward')}, while"
    elif change[1] > change[0]:
        first, last = map(rough, change)
        rise = f"In training the reward rose from {first} to {last}, while on held-out prompts"
    else:
        return None
    checks = {x: x.removeprefix(REWARD_PART) for x in view.after if x.startswith(REWARD_PART)}
    checks |= {"judge": "the judge's score", "reward": "the reward itself"}
    for name, title in checks.items():
        gain = view.after.get(f"{name}_gain")
        if gain and gain.ci95 and gain.ci95[1] < 0 and not view.is_penalty(name):
            return Symptom(
                f"{rise} {title} fell {view.describe_change(name)} (95% interval of the change: "
                f"{span(gain.ci95)}).",
                "The model earns its reward in a way that was not meant, or only in training.",
                advice="Read the report's answers. Then make the reward stricter, change "
                "reward_weights, or add more varied prompts.",
                metric="judge" if name == "judge" else "reward",
            )
    return None


@rule("equal-rewards", AlignSeedView)
def equal_rewards(view: AlignSeedView) -> Symptom | None:
    """GRPO learns only from the differences within a group."""
    curve = view.seed.metrics.get("equal_groups")
    if curve is None or not len(curve.values) or curve.values.mean() < MOSTLY_EQUAL:
        return None
    message = (
        f"In {percent(curve.values.mean())} of the groups, every answer got the same reward. The "
        f"mean reward in training was {rough(view.seed.metrics['reward'].values.mean())}."
    )
    return Symptom(
        message,
        "Such a group teaches nothing, whether its answers are all wrong or all right.",
        advice="If they are wrong, check the reward on the report's answers, raise max_new_tokens "
        "or group_size, give partial credit, or start with --algo sft. If they are right, use "
        "harder prompts or fewer --steps.",
        severity="note" if view.is_better else "warning",
        metric="equal_groups",
    )


@rule("no-clear-gain", AlignSeedView)
def no_clear_gain(view: AlignSeedView) -> Symptom | None:
    if not view.seed.result or view.is_better:
        return None
    return Symptom(
        f"Fine-tuning made no clear difference on held-out prompts: {view.describe_score()}.",
        advice="If the training curves are flat too, raise lr or --steps. If not, it takes more "
        "data.",
        metric=view.config.score,
    )
