"""What the user asked of `keelrl align`, and the reading of their files. Imports no PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from keelrl.common.imports import absolute_reference, is_file_reference, resolve_reference
from keelrl.common.settings import with_values
from keelrl.common.tables.text_files import read_text
from keelrl.errors import InputError
from keelrl.llm.data.feedback import Feedback, read_feedback
from keelrl.llm.settings import (
    GRPO,
    KTO,
    METHODS,
    AlignSettings,
    Method,
    OnlineMethod,
    require_known,
)

MAX_PARAGRAPHS = 64
# The limits on evaluation that a short run may lower, unless the user set them.
FLEXIBLE = ("evaluations", "most_selection", "most_test", "generations", "max_new_tokens")

# A reward or a judge: a model's name, a reference such as "file.py:name", or a function.
ScorerSpec = str | Callable[..., object]


@dataclass(frozen=True, kw_only=True)
class AlignRequest:
    """The arguments of `keelrl align`, before any default that depends on the model is chosen."""

    model: str
    file: str  # as it was typed
    columns: dict[str, str]
    algo: str  # empty until the file's layout has chosen it
    steps: int | None
    seeds: list[int]
    settings: dict[str, object]  # only those that the user gave
    rewards: list[ScorerSpec]
    judge: ScorerSpec | None
    text: str | None  # the file to measure perplexity on
    flexible: list[str]  # of `FLEXIBLE`
    first_steps: int | None = None  # on resuming, the budget that the run began with

    def read_data(self) -> Feedback:
        """Read the file as the method needs it. Without a method, the file's layout decides."""
        if Path(self.model).expanduser().is_file():
            raise InputError(f"{self.model} is a file. The model comes first, then the file.")
        data = read_feedback(
            Path(self.file).expanduser(),
            self.columns,
            METHODS[self.algo].learns_from if self.algo else None,
            has_reward=bool(self.rewards),
            threshold=with_values(KTO(), {"threshold": self.settings.get("threshold")}).threshold,
        )
        if not data.prompts:
            causes = " ".join(finding.message for finding in data.findings)
            raise InputError(f"{self.file} has nothing to learn from. {causes} Fix those rows.")
        return data

    def read_paragraphs(self) -> list[str]:
        """Read the ordinary text that perplexity is measured on."""
        if self.text is None:
            text = (resources.files("keelrl.llm.data") / "ordinary.txt").read_text("utf-8")
        else:
            text = read_text(Path(self.text).expanduser(), "ordinary text", 100)
        paragraphs = [part.strip() for part in text.split("\n\n") if len(part.split()) > 1]
        if not paragraphs:
            raise InputError(f"{self.text} holds no text. Give --text a few paragraphs.")
        return paragraphs[:MAX_PARAGRAPHS]

    def require_valid(self) -> None:
        """Refuse a bad setting, a missing reward, and anything that the method cannot use."""
        method, _ = resolve_settings(self.algo, self.settings)
        if not isinstance(method, OnlineMethod):
            if self.rewards:
                raise InputError(
                    f"--reward is for --algo rlhf or grpo; {self.algo} learns from the file's "
                    "answers. To only measure with it, use --judge."
                )
        elif not self.rewards:
            raise InputError(
                f"{self.algo} needs --reward: a function as file.py:name, or a reward model."
            )
        elif method.reward_weights is not None and len(method.reward_weights) != len(self.rewards):
            raise InputError(
                f"reward_weights has {len(method.reward_weights)} and --reward has "
                f"{len(self.rewards)}. Give one weight for each reward, in the same order."
            )
        if self.algo == "reward" and (self.judge is not None or self.text):
            raise InputError("A reward model writes nothing, so it takes no --judge or --text.")


def resolve_settings(algo: str, given: Mapping[str, object]) -> tuple[Method, AlignSettings]:
    """Check the user's settings. Returns the method's and the shared ones, with defaults."""
    require_known(given, algo, METHODS[algo](), AlignSettings())
    method = with_values(METHODS[algo](), given)
    settings = with_values(AlignSettings(), method.shared_defaults | dict(given))
    if settings.lr is None:
        settings = replace(settings, lr=method.lora_lr if settings.lora else method.full_lr)
    if isinstance(method, GRPO) and (excess := settings.batch_size % method.group_size):
        if "batch_size" in given:
            raise InputError(
                f"batch_size counts answers, so it must be a multiple of group_size, which is "
                f"{method.group_size}."
            )
        settings = replace(settings, batch_size=settings.batch_size + method.group_size - excess)
    if isinstance(method, KTO) and settings.batch_size < 2:
        raise InputError(
            "kto compares the answers of a batch, so batch_size must be at least 2. To save "
            "memory, use --set micro_batch=1."
        )
    return method, settings


def resolve_scorer(scorer: ScorerSpec) -> ScorerSpec:
    """Import the function that a reference names. A function or a model's name is unchanged."""
    if callable(scorer):
        return scorer
    is_reference = is_file_reference(scorer) or (":" in scorer and not Path(scorer).exists())
    return resolve_reference(scorer) if is_reference else scorer


def scorer_reference(scorer: ScorerSpec) -> str:
    """A name for config.json that finds the scorer again from any working directory.

    A function that was passed from Python cannot be found again, and gets only a label in <>.
    """
    if callable(scorer):
        return f"<{getattr(scorer, '__name__', 'function').strip('<>')}>"
    path = Path(scorer).expanduser()
    return absolute_reference(scorer) if not path.is_dir() else str(path.resolve())
