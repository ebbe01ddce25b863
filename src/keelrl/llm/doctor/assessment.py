"""Says whether fine-tuning made a language model better, and whether it did any damage."""

from typing import TYPE_CHECKING, TypedDict

from keelrl.common.findings import FindingDict, by_severity

if TYPE_CHECKING:
    from keelrl.common.storage.align_history import AlignRun


class AlignAssessment(TypedDict):
    """What the doctor says about a fine-tuning run."""

    verdict: str
    findings: list[FindingDict]  # the most severe first


def assess_align_run(run: "AlignRun") -> AlignAssessment:
    """Run the doctor on every seed of a fine-tuning run."""
    # These import pydantic, which code that only needs `AlignAssessment` should not wait for.
    from keelrl.analysis.doctor.diagnosis import SeedSymptom, merge_by_code
    from keelrl.analysis.doctor.rule import apply_rules
    from keelrl.llm.doctor import rules, shortcuts  # noqa: F401 (importing registers the rules)
    from keelrl.llm.doctor.seed_view import AlignSeedView
    from keelrl.llm.doctor.verdict import write_verdict

    symptoms = [
        SeedSymptom(seed.seed, code, symptom)
        for seed in run.seeds
        for code, symptom in apply_rules(AlignSeedView(run.config, seed))
    ]
    findings = by_severity([*merge_by_code(symptoms, len(run.seeds)), *run.config.findings])
    return {
        "verdict": write_verdict(run, findings),
        "findings": [finding.as_dict() for finding in findings],
    }
