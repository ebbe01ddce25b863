"""The lines that tell the user, before training, what was chosen for them."""

from collections.abc import Iterator, Sequence

import torch

from keelrl.common.formatting import counted, listed
from keelrl.llm.data.feedback import Feedback
from keelrl.llm.data.pairs import Prompt
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.evaluation_plan import EvaluationPlan
from keelrl.llm.model.tokenization import ChatTokenizer
from keelrl.llm.request import ScorerSpec
from keelrl.llm.score_functions import ScoreFunction
from keelrl.llm.settings import AlignSettings


def describe_setup(
    prompts: Sequence[Prompt],
    tokenizer: ChatTokenizer,
    settings: AlignSettings,
    distributed: Distributed,
) -> str:
    """The note that tells the user the automatic choices: template, precision and threads."""
    chats = sum(map(tokenizer.is_chat, prompts))
    if not chats:
        template = "as plain text"
    elif chats < len(prompts):
        template = f"with the model's chat template around {chats:,} of {len(prompts):,} prompts"
    else:
        template = "with the model's chat template"
    weights = (
        f"with LoRA of rank {settings.lora_rank}" if settings.lora else "training every weight"
    )
    note = f"{template}, in {settings.precision}, {weights}"
    if distributed.device.type == "cpu":
        note += f", on {counted(torch.get_num_threads(), 'thread')}"
    return note


def describe_plan(plan: EvaluationPlan, held_out: int, settings: AlignSettings) -> Iterator[str]:
    if not plan.is_shortened:
        return
    note = "to stay short beside training, the evaluations use less data"
    lifted = [f"--set most_test={held_out}"] if len(plan.test) < held_out else []
    if plan.max_new_tokens < settings.max_new_tokens:
        note += f", and sample answers of {plan.max_new_tokens} tokens"
        lifted.append(f"--set max_new_tokens={settings.max_new_tokens}")
    yield note + (f"; for the whole test, add {' '.join(lifted)}" if lifted else "")


def describe_columns(
    data: Feedback, scorers: Sequence[ScorerSpec | None], *, is_strict: bool
) -> Iterator[str]:
    """Say which columns the user's functions get. Refuses a function that needs a missing one."""
    columns = data.prompts[0].columns if data.prompts else {}
    used: set[str] = set()
    for function in (ScoreFunction(x) for x in scorers if callable(x)):
        if is_strict:
            function.require_plausible(columns)
        used.update(function.keywords(columns).values())
        # Beside a file's own answers, it is natural that a parameter has their column's name.
        for name in function.hidden_columns(columns) if data.kind == "prompts" else ():
            yield (
                f"the column {name} cannot reach {function.name}, since one of its first two "
                "parameters has that name; rename the parameter"
            )
    if used:
        yield f"passed to your functions: {listed([x for x in columns if x in used], 12)}"
    tools = "tools" if any(prompt.tools for prompt in data.prompts) else None
    if data.kind == "prompts" and (unused := [x for x in columns if x not in used and x != tools]):
        yield f"not used: {listed(unused, 12)}"
