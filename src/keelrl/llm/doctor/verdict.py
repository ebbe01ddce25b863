"""Puts the outcome of a fine-tuning run in words."""

from collections.abc import Sequence

from keelrl.analysis.doctor.diagnosis import Diagnosis, describe_fault_count
from keelrl.common.findings import Finding
from keelrl.common.storage.align_history import AlignRun
from keelrl.llm.doctor.seed_view import AlignSeedView

HARDLY_MOVED = 1e-3  # KL per token
# A warning with one of these codes makes the verdict call the model damaged.
DAMAGE = (
    "margin-exploded",
    "both-answers-fell",
    "runaway-kl",
    "repetition",
    "perplexity-rose",
    "overoptimised",
    "reward-hacking",
)
_GAINS = {
    "accuracy": "learned the preference",
    "reward": "earns more reward",
    "log_likelihood": "answers more like the examples",
}


def write_verdict(run: AlignRun, findings: Sequence[Finding]) -> str:
    """Describe the best seed, whose model is the one that the user gets."""
    faults = describe_fault_count(findings)
    if not (best := run.best):
        return f"No seed has finished; {faults} so far. `keelrl resume` goes on with it."
    view = AlignSeedView(run.config, best)
    gain = _GAINS[run.config.score]
    if any(_is_warning_of(DAMAGE, finding, best.seed) for finding in findings):
        outcome = f"It {gain}, but was damaged" if view.is_better else "It was damaged"
    elif not view.is_better:
        outcome = "It is not clearly better"
    elif any(_is_warning_of(["length-shortcut"], finding, best.seed) for finding in findings):
        outcome = "It learned length, at least in part"
    elif view.now("kl_per_token", 1.0) < HARDLY_MOVED:
        outcome = "It moved the right way, but its answers have hardly changed"
    else:
        outcome = f"It {gain}"
    return f"{outcome}. On held-out prompts, {view.describe_score()}; {faults}."


def _is_warning_of(codes: Sequence[str], finding: Finding, seed: int) -> bool:
    return (
        isinstance(finding, Diagnosis)
        and finding.code in codes
        and finding.severity != "note"
        and seed in finding.seeds
    )
