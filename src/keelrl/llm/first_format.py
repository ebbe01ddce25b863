"""Reads a file as it was read for runs whose settings have no `transcripts`, so that they resume.

Such a run hashed its data, and stored the reference's log-probabilities of its tokens. It kept only
the role and content of a message, left transcripts as text, and read a `history` column that was
named as the prompt twice.
"""

from dataclasses import replace
from pathlib import Path

from keelrl.common.formatting import column_name
from keelrl.common.storage.align_config import AlignConfig
from keelrl.llm.data.feedback import Feedback
from keelrl.llm.data.messages import as_answer
from keelrl.llm.data.pairs import Pair, Prompt, Text, Turn, as_turns
from keelrl.llm.data.reading import read_prompts
from keelrl.llm.request import AlignRequest

SETTINGS = {"transcripts": "text"}


def read_for_resuming(request: AlignRequest, stored: AlignConfig) -> Feedback:
    """The file as the stored run read it."""
    if "transcripts" in stored.settings:
        return request.read_data()
    if stored.algo == "rlhf":
        prompts = read_prompts(Path(request.file).expanduser(), request.columns)
        data = Feedback("prompts", [], prompts, "prompts", [], [])
    else:
        data = request.read_data()
    is_doubled = column_name(stored.columns.get("prompt", "")) == "history"

    def read_prompt(prompt: Prompt) -> Prompt:
        text = _without_fields(prompt.text)
        if is_doubled and not prompt.is_prefix:
            text = 2 * as_turns(text, "user")
        return replace(prompt, text=text, columns={}, tools="")

    pairs = [
        Pair(read_prompt(x.prompt), _as_answer(x.chosen), _as_answer(x.rejected))
        for x in data.rows
        if isinstance(x, Pair)
    ]
    return replace(data, rows=pairs, prompts=list(map(read_prompt, data.prompts)))


def _without_fields(text: Text) -> Text:
    return text if isinstance(text, str) else tuple(Turn(x.role, x.content) for x in text)


def _as_answer(text: Text) -> Text:
    bare = _without_fields(text)
    return bare if isinstance(bare, str) else as_answer(bare)
