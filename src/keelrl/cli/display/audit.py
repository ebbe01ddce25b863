"""Prints the audit of a log of decisions, or of a file of feedback."""

from typing import TYPE_CHECKING

from keelrl.cli.display.text import say, say_wrapped, show_findings, show_notes, show_table
from keelrl.common.formatting import counted, listed, rough, share_words

if TYPE_CHECKING:
    from keelrl.llm.data.agreement import RaterAgreement
    from keelrl.llm.data.audit import AnswerAudit, PreferenceAudit
    from keelrl.offline_rl.audit import LogAudit

# The entries of a log's `columns` that say how to read it, and not which column has a role.
_READING_OPTIONS = ("one_step", "complete", "actions", "done_means", "categorical")
LARGE_SHARE_REMOVED = 0.25


def show_audit(audit: "LogAudit | PreferenceAudit | AnswerAudit") -> None:
    """Print the result of `keelrl audit`."""
    if audit["kind"] == "log":
        _show_log_audit(audit)
    elif audit["kind"] == "preferences":
        _show_preference_audit(audit)
    else:
        _show_answer_audit(audit)


def _show_log_audit(audit: "LogAudit") -> None:
    decisions = counted(audit["rows"], "decision")
    say(f"{audit['file']}: {decisions} in {counted(audit['episodes'], 'episode')}")
    show_table(_log_columns(audit), "<<")
    show_notes(audit["notes"])
    say()
    show_table(_log_facts(audit), "<<")
    say()
    say_wrapped(audit["verdict"])
    show_findings(audit["findings"])
    say(f"Suggested: keelrl offline with --algo {audit['suggested']}, and the same column flags")


def _log_columns(audit: "LogAudit") -> list[tuple[str, str]]:
    rows = []
    for role, names in audit["columns"].items():
        if role not in _READING_OPTIONS:
            text = listed(names, 8) if isinstance(names, list | tuple) else str(names)
            rows.append((role.replace("_", " "), text))
    categorical = [f"{x['name']} ({len(x['labels'])})" for x in audit["features"] if x["labels"]]
    if categorical:
        rows.append(("categories", listed(categorical, 8)))
    return rows


def _log_facts(audit: "LogAudit") -> list[tuple[str, str]]:
    scores = audit["return"]
    returns = (
        f"mean {rough(scores['mean'])}; from {rough(scores['worst'])} to {rough(scores['best'])}"
    )
    if scores["quartiles"]:
        low, high = map(rough, scores["quartiles"])
        returns += f", with half between {low} and {high}"
    truncated = audit["episodes"] - audit["terminated"]
    facts = [
        ("returns", returns),
        (
            "episodes",
            f"{audit['terminated']:,} reached a real end, and {truncated:,} were cut short",
        ),
    ]
    if audit["dropped"]:
        decisions = counted(audit["dropped"], "decision")
        facts.append(("no next state", f"{decisions}, which cannot be used to learn values"))
    scale = "where 0 is always the same action in similar states and 1 is random"
    facts.append(("action variety", f"{audit['variety']:.2f}, {scale}"))
    return facts


def _show_feedback(
    audit: "PreferenceAudit | AnswerAudit", items: str, facts: list[tuple[str, str]]
) -> None:
    size = f"{items} for {counted(audit['prompts'], 'prompt')}"
    say(f"{audit['file']}: {size}, from {counted(audit['rows'], 'row')}")
    columns = [
        (role, names if isinstance(names, str) else listed(names))
        for role, names in audit["columns"].items()
    ]
    show_table(columns, "<<")
    show_notes(audit["notes"])
    say()
    counts = {
        "dropped": audit["dropped"],
        "duplicates": len(audit["duplicates"]),
        "contradictions": len(audit["contradictions"]),
    }
    show_table([(title, f"{count:,}") for title, count in counts.items()] + facts, "<<")
    say()
    say_wrapped(audit["verdict"])
    show_findings(audit["findings"])


def _show_answer_audit(audit: "AnswerAudit") -> None:
    lengths = {name: f"{rough(x)} characters" for name, x in audit["median_length"].items()}
    if audit["kind"] == "demonstrations":
        facts = [("median length", length) for length in lengths.values()]
        _show_feedback(audit, counted(audit["good"], "demonstration"), facts)
    else:
        facts = [(f"median length if {name}", length) for name, length in lengths.items()]
        if audit["longer_is_good"]["count"]:
            facts.append(("good answer is longer", share_words(audit["longer_is_good"])))
        _show_feedback(
            audit, f"{audit['good']:,} good and {counted(audit['bad'], 'bad answer')}", facts
        )
    say(f"Suggested: keelrl align with --algo {'kto' if audit['bad'] else 'sft'}")


def _show_preference_audit(audit: "PreferenceAudit") -> None:
    facts = _preference_facts(audit)
    if audit["agreement"]:
        facts += _agreement_facts(audit["agreement"])
    _show_feedback(audit, counted(audit["pairs"], "pair"), facts)
    if cleaned := audit["cleaned"]:
        say(
            f"Wrote {counted(cleaned['pairs'], 'pair')} to {cleaned['file']}, leaving out "
            f"{cleaned['flawed']:,} with flaws and {cleaned['for_balance']:,} to balance lengths."
        )
        if cleaned["for_balance"] > LARGE_SHARE_REMOVED * audit["pairs"]:
            say("Balancing lengths removed much of the file. --keep-lengths keeps those pairs.")


def _preference_facts(audit: "PreferenceAudit") -> list[tuple[str, str]]:
    counts = {"near-identical": len(audit["near_identical"])}
    if audit["model_labelled"]:
        counts["model-labelled"] = audit["model_labelled"]
    facts = [(title, f"{count:,}") for title, count in counts.items()]

    chosen = rough(audit["median_length"]["chosen"])
    rejected = rough(audit["median_length"]["rejected"])
    facts.append(("median length", f"{chosen} characters if chosen, and {rejected} if rejected"))

    bias = audit["bias"]
    shares = {"longer answer wins": bias["length"], "first answer wins": bias["position"]}
    shares |= {f"answer with {name} wins": share for name, share in bias["formatting"].items()}
    return facts + [
        (title, share_words(share)) for title, share in shares.items() if share["count"]
    ]


def _agreement_facts(agreement: "RaterAgreement") -> list[tuple[str, str]]:
    votes = f"{agreement['votes']:,}"
    if agreement["raters"]:
        votes += f", by {counted(len(agreement['raters']), 'rater')}"
    facts = [
        ("votes", votes),
        ("Cohen's κ", rough(agreement["kappa"])),
        ("Krippendorff's α", rough(agreement["alpha"])),
    ]
    shares = {
        "all raters agree": agreement["unanimous"],
        "vote matches the gold label": agreement["gold"],
        "majority matches the gold label": agreement["majority_on_gold"],
    }
    return facts + [
        (title, share_words(share)) for title, share in shares.items() if share["count"]
    ]
