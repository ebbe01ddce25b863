"""Finds the fields of messages, such as `tool_calls`, that never reach the model."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from keelrl.common.findings import Finding
from keelrl.common.formatting import listed
from keelrl.errors import InputError
from keelrl.llm.data.feedback import Feedback
from keelrl.llm.data.pairs import Prompt, Text, Turn, as_turns
from keelrl.llm.model.tokenization import ChatTokenizer

MOST_TRIED = 50  # messages for each field


def unused_fields(data: Feedback, tokenizer: ChatTokenizer) -> list[Finding]:
    """Name each field whose removal leaves the model's text unchanged."""
    unused: dict[str, list[bool]] = defaultdict(list)
    for prompt, answer in _chats(data):
        start = as_turns(prompt.text, "user")
        turns = start + as_turns(answer, "assistant")
        if prompt.tools and len(unused["tools"]) < MOST_TRIED:
            both = prompt, replace(prompt, tools="")
            unused["tools"].append(len({_text(tokenizer, x, turns, len(start)) for x in both}) == 1)
        for index, turn in enumerate(turns):
            for name, value in turn.fields.items():
                is_mask = name == "weight" and value in (0, 1) and data.kind == "demonstrations"
                if is_mask or len(unused[name]) >= MOST_TRIED:
                    continue
                changed = (*turns[:index], _without(turn, name), *turns[index + 1 :])
                with_it, without = (
                    _text(tokenizer, prompt, x, len(start)) for x in (turns, changed)
                )
                unused[name].append(with_it == without)
    names = [x if all(seen) else f"some {x}" for x, seen in unused.items() if any(seen)]
    if not names:
        return []
    return [
        Finding(
            "unused-fields",
            "warning" if any(unused["tool_calls"] + unused["tools"]) else "note",
            f"These fields of the chats do not reach the model: {listed(names, 20)}.",
            "If they matter, use a model whose chat template shows them, or move them into "
            "`content`.",
        )
    ]


def _chats(data: Feedback) -> Iterator[tuple[Prompt, Text]]:
    if not data.rows:
        yield from ((prompt, ()) for prompt in data.prompts)
    for row in data.rows:
        yield from ((row.prompt, answer) for answer in row.answers)


def _without(turn: Turn, name: str) -> Turn:
    others = {key: value for key, value in turn.fields.items() if key != name}
    return turn._replace(extra=json.dumps(others) if others else "")


def _text(
    tokenizer: ChatTokenizer, prompt: Prompt, turns: tuple[Turn, ...], start: int
) -> str | None:
    """The model's text for these turns, or None if the template cannot do without the field."""
    prompt = replace(prompt, text=turns[:start])
    try:
        if len(turns) == start:
            return tokenizer.prompt_text(prompt)
        return tokenizer.full_texts(prompt, [turns[start:]])[0]
    except InputError:
        return None
