"""The config.json of a `keelrl align` run: everything that decides its result."""

from dataclasses import dataclass, field
from typing import Any, Literal

from keelrl.common.findings import Finding
from keelrl.common.storage.run_config import FORMAT

REWARD_PART = "reward/"  # with several rewards, each is a metric under this prefix and its name
_SCORES = {"rlhf": "reward", "grpo": "reward", "sft": "log_likelihood"}
_ROWS = {"rlhf": "prompts", "grpo": "prompts", "sft": "examples", "kto": "answers"}


@dataclass(frozen=True, kw_only=True)
class AlignConfig:
    """How a language model is fine-tuned. The field names are stored, and must not change."""

    format: int = FORMAT
    kind: Literal["preferences"] = "preferences"
    model: str  # as it was typed
    model_place: str  # the same model, in a form that works from any folder
    file: str  # as it was typed
    path: str  # absolute
    fingerprint: str  # a hash of the data, to notice a change on resuming
    columns: dict[str, str]  # the column flags that the user gave
    algo: str
    rewards: list[str]  # a function that was passed from Python is stored as "<its name>"
    judge: str | None
    text: str | None
    steps: int
    first_steps: int  # `steps` before the run was extended
    seeds: list[int]
    settings: dict[str, Any]
    usual: dict[str, Any]  # the default of each setting that the user changed
    device: str
    processes: int
    versions: dict[str, str]
    sizes: dict[str, int]  # of the training, selection and test parts
    findings: list[Finding]  # about the file
    # The limits on evaluation that the user left at their defaults, and a short run may lower.
    flexible: list[str] = field(default_factory=list)

    @property
    def score(self) -> str:
        """The name of the metric that says whether fine-tuning worked."""
        return _SCORES.get(self.algo, "accuracy")

    @property
    def rows(self) -> str:
        """What `sizes` counts."""
        return _ROWS.get(self.algo, "pairs")
