"""Reads a table cell as text or as a chat, and splits a shared prompt off two full texts."""

import json
import re
from collections.abc import Iterable
from typing import Any

from keelrl.common.formatting import label_key
from keelrl.common.parsing import as_literal
from keelrl.llm.data.pairs import Text, Turn, as_turns, as_written
from keelrl.llm.data.text_metrics import shared_length

_ROLES = {"human": "user", "prompter": "user", "developer": "system"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "model", "ai"), "assistant")
_CONTENT = ("content", "value", "text")
_CALLS = ("tool_calls", "function_call")
# A message begins with one of the usual keys, or a list of them names one of the usual speakers.
_CHAT_AS_TEXT = re.compile(
    r"""\s*\[?\s*\{\s*["'](role|from|content|value)["']\s*:"""
    r"""|\s*\[\s*\{(?s:.*?)["'](role|from)["']\s*:\s*["'](user|human|assistant|gpt)["']"""
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPEAKER = re.compile(r"(?:^|\n)(?:### )?(Human|User|Assistant):")
_FIRST_SPEAKER = re.compile(r"\s*(### )?(?=(?:Human|User|Assistant):)")


class CellError(ValueError):
    """A cell cannot be read. The caller adds the file and the row to the message."""


def read_cell(cell: object, role: str) -> Text:
    """Read a cell as plain text or as a chat. A message that names no role gets `role`."""
    cell = _unwrapped(cell)
    if not isinstance(cell, list):
        return _content(cell)
    if len(cell) == 1 and isinstance(cell[0], str):
        return _content(cell[0])
    return tuple(_turn(message, role) for message in cell)


def speakers(cell: object) -> list[str]:
    """The role of each message in a cell, or nothing if it is no chat. It refuses no cell."""
    chat = _unwrapped(cell)
    messages = [x for x in chat if isinstance(x, dict)] if isinstance(chat, list) else []
    return [_speaker({str(k).lower(): x for k, x in one.items()}, "") for one in messages]


def reply_fields(cell: object) -> dict[str, Any]:
    """The fields about the assistant's last message. Those that only earlier ones have are None."""
    chat, fields = _unwrapped(cell), dict[str, Any]()
    for message in (x for x in chat if isinstance(x, dict)) if isinstance(chat, list) else ():
        own = {str(key).lower(): x for key, x in message.items()}
        if _speaker(own, "") == "assistant":
            fields = dict.fromkeys(fields) | own
    return {key: x for key, x in fields.items() if key not in (*_CONTENT, *_CALLS)}


def _speaker(fields: dict[str, Any], role: str) -> str:
    """Take the role out of a message's fields."""
    name = str(fields.pop("role", None) or fields.pop("from", None) or role)
    name = name if name in ("user", "assistant") else label_key(name.strip())
    return _ROLES.get(name, name)


def as_nested(cell: object) -> object:
    """The list or mapping that a cell spells out, as in a CSV file. Any other is unchanged."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    parsed = as_literal(re.sub(r"\}\n \{", "}, {", cell))  # NumPy prints lists without commas
    return parsed if isinstance(parsed, list | dict) else cell


def read_tools(cell: object) -> str:
    """A list of tools as JSON text. It is empty if the cell holds anything else."""
    tools = as_nested(cell)
    tools = list(map(as_nested, tools)) if isinstance(tools, list) else [tools]
    if not tools or not all(isinstance(tool, dict) for tool in tools):
        return ""
    return _content(json.dumps(_without_nulls(tools), ensure_ascii=False, default=str))


def _unwrapped(cell: object) -> object:
    """A chat's list of messages, however the cell holds it. Any other cell is unchanged."""
    if isinstance(cell, str) and _CHAT_AS_TEXT.match(cell) and _is_chat(chat := as_nested(cell)):
        cell = chat
    if isinstance(cell, dict):
        return cell.get("messages") or cell.get("conversations") or [cell]
    return cell


def _is_chat(value: object) -> bool:
    messages = value if isinstance(value, list) else [value]
    return all(
        isinstance(x, dict) and {"role", "from"} & x.keys() and {*_CONTENT, *_CALLS} & x.keys()
        for x in messages
    )


def _turn(message: object, role: str) -> Turn:
    fields = {str(k).lower(): x for k, x in message.items()} if isinstance(message, dict) else {}
    keys = [key for key in _CONTENT if key in fields]
    if not keys and not any(map(fields.get, _CALLS)):
        raise CellError(
            f'{message!r:.80} is not a message of text. Write it as {{"role": ..., "content": ...}}'
        )
    speaker = _speaker(fields, role)
    content = next((fields.pop(key) for key in keys if fields[key] is not None), None)
    others = fields and {k: x for k, x in sorted(_without_nulls(fields).items()) if x != []}
    extra = _content(json.dumps(others, ensure_ascii=False, default=str)) if others else ""
    return Turn(speaker, _content(content), extra)


def _without_nulls(value: Any) -> Any:
    """Parquet gives every message the fields of all the others, and fills them with nulls."""
    if isinstance(value, dict):
        return {str(k): _without_nulls(x) for k, x in value.items() if x is not None and x == x}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _content(value: object) -> str:
    if isinstance(value, str):
        # Truncation can leave half an emoji (a lone surrogate), which makes tokenizers fail.
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if value is None or value != value:  # missing, or NaN
        return ""
    if isinstance(value, list) and all(map(_is_text_part, value)):
        return "".join(_content(part["text"]) for part in value)
    if isinstance(value, list | dict | bytes):
        raise CellError(f"{value!r:.80} is not text. Fine-tuning takes only text; drop the row")
    return str(value)


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and bool(
        part.get("text") or (part.get("type") == "text" and "text" in part)
    )


def unused_part_keys(cells: Iterable[object]) -> set[str]:
    """The keys that are not read, where a message's content is a list of parts."""
    chats = (_unwrapped(x) for x in cells if not isinstance(x, str) or "text" in x)
    messages = (x for chat in chats if isinstance(chat, list) for x in chat if isinstance(x, dict))
    contents = (x["content"] for x in messages if isinstance(x.get("content"), list))
    parts = (part for content in contents for part in content if isinstance(part, dict))
    return {key for part in parts for key in _without_nulls(part)} - {"type", "text"}


def as_dialogue(text: str) -> tuple[Turn, ...] | None:
    """Read a transcript such as "Human: ... Assistant: ..." as turns. None if it is not one.

    Only the speakers' names go, with the line breaks before them and the space after.
    """
    if not (start := _FIRST_SPEAKER.match(text)):
        return None
    # Where a blank line comes before each speaker, "User:" after a single break is just text.
    first_reply = re.search(r"\n?\n(?=Assistant:)", text)
    is_tight = first_reply and first_reply[0] == "\n"
    before = r"\n{0,2}### " if start[1] else r"\n?\n" if is_tight else r"\n\n"
    _, *parts = re.split(rf"(?:^|{before})(Human|User|Assistant): ?", text[start.end() :])
    return tuple(
        Turn("assistant" if name == "Assistant" else "user", content if content.strip() else "")
        for name, content in zip(parts[::2], parts[1::2], strict=True)
    )


def whole_chat(question: Text, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
    """Join a prompt and an answer's turns, which may either repeat the prompt or follow it."""
    before = as_turns(question, "user") if question else ()
    follows = turns[0].role == "assistant" or (before and before[-1].role != "user")
    repeats = as_written(turns[: len(before)]) == as_written(before)
    return before + turns if follows and not repeats else turns


def as_answer(turns: tuple[Turn, ...]) -> Text:
    """The turns of an answer, as plain text if that loses nothing."""
    return turns[0].content if len(turns) == 1 and not turns[0].extra else turns or ""


def split_chats(a: tuple[Turn, ...], b: tuple[Turn, ...]) -> tuple[Text, Text, Text] | None:
    """Split two chats into their shared turns and the rest of each.

    Returns None if they first differ in a turn that is not the assistant's.
    """
    said = as_written(a), as_written(b)
    shared = shared_length(*said)
    if said[0] == said[1] and a and a[-1].role == "assistant":
        shared -= 1
    rests = a[shared:], b[shared:]
    if any(rest and rest[0].role != "assistant" for rest in rests):
        return None
    return a[:shared], as_answer(rests[0]), as_answer(rests[1])


def split_texts(a: str, b: str) -> tuple[str, str, str] | None:
    """Split two texts into their shared prompt and the rest of each, or return None.

    The split comes after the last shared "Assistant:" if there is one, and otherwise at a space.
    """
    shared = a[: shared_length(a, b)]
    if speakers := list(_SPEAKER.finditer(shared)):
        if speakers[-1][1] != "Assistant":
            return None
        end = speakers[-1].end()
    elif all(text[len(shared) :][:1].isspace() for text in (a, b)):
        end = len(shared)
    else:  # in a script without spaces, split where the texts first differ
        space = max(shared.rfind(" "), shared.rfind("\n"))
        end = space if space > 0 or shared.isascii() else len(shared)
    return (a[:end], a[end:], b[end:]) if end > 0 else None
