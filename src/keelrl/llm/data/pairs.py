"""The basic types of feedback: prompts, answers, pairs of them, votes, and files of them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

# The fields of a message that a model writes, as opposed to those about it, such as an id.
_WRITTEN = ("reasoning_content", "reasoning", "thinking", "tool_calls", "function_call")


class Turn(NamedTuple):
    """One message of a chat."""

    role: str
    content: str
    extra: str = ""  # its other fields as a JSON object, in a string so that a turn is hashable

    @property
    def fields(self) -> dict[str, Any]:
        """The message's other fields, such as `name` or `tool_calls`."""
        return json.loads(self.extra) if self.extra else {}

    @property
    def written(self) -> str:
        """The content, with any reasoning and tool calls."""
        if not self.extra:
            return self.content
        fields = self.fields
        more = [json.dumps(fields[x], ensure_ascii=False) for x in _WRITTEN if fields.get(x)]
        return "\n".join([self.content, *more])


# Plain text, or the turns of a chat.
Text = str | tuple[Turn, ...]


@dataclass(frozen=True, slots=True)
class Prompt:
    """What a model is asked, and where in the file it was found."""

    text: Text
    place: str  # such as "line 7"
    is_prefix: bool = False  # the answers continue this exact text, so it takes no chat template
    # The row's other cells by column, for rewards and judges.
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)
    tools: str = field(default="", compare=False)  # a JSON list of those that the model may call


NAMELESS = "\0"  # starts the made-up name of a rater who is known only from a count of votes


class Vote(NamedTuple):
    """One rater's verdict on one comparison, which `item` numbers."""

    item: int
    rater: str
    side: str  # "a", "b" or "tie"


class Pair(NamedTuple):
    """A prompt and two answers, of which `chosen` was preferred."""

    prompt: Prompt
    chosen: Text
    rejected: Text
    labelled_by: str | None = None

    @property
    def place(self) -> str:
        return self.prompt.place

    @property
    def answers(self) -> tuple[Text, ...]:
        return self.chosen, self.rejected


class Answer(NamedTuple):
    """A prompt and one answer, which is to be imitated if it is good and avoided if not."""

    prompt: Prompt
    text: Text
    is_good: bool = True

    @property
    def place(self) -> str:
        return self.prompt.place

    @property
    def answers(self) -> tuple[Text, ...]:
        return (self.text,)

    @property
    def last_prompt(self) -> Prompt:
        """All that comes before the last reply, since many conversations may open with "Hi"."""
        if isinstance(self.text, str) or len(self.text) == 1:
            return self.prompt
        return replace(self.prompt, text=as_turns(self.prompt.text, "user") + self.text[:-1])


@dataclass
class FeedbackFile:
    """How a file was read, and which of its rows could not be used."""

    path: Path
    rows: int
    columns: dict[str, str | list[str]]  # the column's name for each role; "raters" has a list
    layout: str  # what it holds, as in "FILE holds preference pairs"
    dropped: dict[str, list[str]] = field(default_factory=dict)  # places, by reason
    notes: list[str] = field(default_factory=list)

    def drop(self, reason: str, *places: str) -> None:
        self.dropped.setdefault(reason, []).extend(places)


@dataclass
class AnswerFile(FeedbackFile):
    """The usable answers of a file that does not compare them."""

    answers: list[Answer] = field(default_factory=list)


@dataclass
class PairFile(FeedbackFile):
    """The usable pairs of a preference file, and the votes that they came from."""

    pairs: list[Pair] = field(default_factory=list)
    votes: list[Vote] = field(default_factory=list)
    gold: dict[int, str] = field(
        default_factory=dict
    )  # the side that is known to be right, by item
    first_won: list[bool] = field(default_factory=list)  # per verdict, if the file keeps the order


def plain(text: Text) -> str:
    """The text as one string, for display and metrics. A model sees its chat template instead."""
    if isinstance(text, str):
        return text
    if len(text) == 1:
        return text[0].content
    return "\n\n".join(f"{turn.role.capitalize()}: {turn.content}" for turn in text)


def written(text: Text) -> str:
    """Like `plain`, with reasoning and tool calls. This tells whether answers differ."""
    return text if isinstance(text, str) else plain(as_written(text))


def as_written(turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
    """The turns without fields such as an id, in which two copies of a message may differ."""
    return tuple([Turn(turn.role, turn.written) if turn.extra else turn for turn in turns])


def as_turns(text: Text, role: str) -> tuple[Turn, ...]:
    """The text as a chat. A plain string becomes one message from `role`."""
    return (Turn(role, text),) if isinstance(text, str) else text


def prompt_key(prompt: Prompt) -> str:
    """A key that is equal for prompts that differ only in case and spacing."""
    return " ".join(plain(prompt.text).casefold().split())


def as_json(text: Text) -> str | list[dict[str, Any]]:
    """The text as a chat template takes it: a string, or a list of `{role, content, ...}`."""
    if isinstance(text, str):
        return text
    messages = _as_messages(text, "user")
    # OpenAI writes a call's arguments as JSON in a string, which a template would quote again.
    for calls in (x["tool_calls"] for x in messages if isinstance(x.get("tool_calls"), list)):
        for call in (x.get("function", x) for x in calls if isinstance(x, dict)):
            with suppress(KeyError, TypeError, ValueError):
                if isinstance(arguments := json.loads(call["arguments"]), dict):
                    call["arguments"] = arguments
    return messages


def _as_messages(text: Text, role: str) -> list[dict[str, Any]]:
    return [{"role": x.role, "content": x.content, **x.fields} for x in as_turns(text, role)]


def as_row(pair: Pair) -> dict[str, object]:
    """The pair as a row with `prompt`, `chosen` and `rejected`, which reads back unchanged."""
    prompt, answers = pair.prompt.text, {"chosen": pair.chosen, "rejected": pair.rejected}
    if pair.prompt.is_prefix:
        row: dict[str, object] = {key: plain(prompt) + plain(x) for key, x in answers.items()}
    elif all(isinstance(text, str) for text in (prompt, *answers.values())):
        row = {"prompt": prompt, **answers}
    else:
        row = {"prompt": _as_messages(prompt, "user")}
        row |= {key: _as_messages(x, "assistant") for key, x in answers.items()}
    if pair.prompt.tools:
        row["tools"] = json.loads(pair.prompt.tools)
    return row | ({"labelled_by": pair.labelled_by} if pair.labelled_by else {})
