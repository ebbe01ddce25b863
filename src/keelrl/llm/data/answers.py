"""Reads a table with one answer or one conversation in each row, which may have a label."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from keelrl.common.formatting import column_name, counted, listed
from keelrl.common.tables.table import Table
from keelrl.errors import InputError
from keelrl.llm.data.answer_lists import one_answer_to_a_row
from keelrl.llm.data.columns import (
    ANSWER,
    BOT_ANSWER,
    CONVERSATION,
    PROMPT,
    USER_PROMPT,
    mostly,
    notes_on_prompt,
    prompt_roles,
    sample,
)
from keelrl.llm.data.labels import Labels, find_labels, label_columns, with_inner_fields
from keelrl.llm.data.messages import (
    CellError,
    as_answer,
    as_dialogue,
    read_cell,
    speakers,
    whole_chat,
)
from keelrl.llm.data.pairs import Answer, AnswerFile, Text, as_json, as_turns, written
from keelrl.llm.data.rows import (
    Row,
    notes_on_unused,
    read_prompt,
    row_prompt,
    rows_by_role,
    unused_columns,
    with_history,
)


@dataclass
class RatedFile(AnswerFile):
    """Answers as the file has them. Where it has scores, `is_good` is not yet decided."""

    labels: Labels | None = None
    scores: list[float] = field(default_factory=list)  # one for each answer, if there are labels
    is_listed: bool = False  # a row held several answers to its prompt
    unclear: list[str] = field(default_factory=list)  # columns that may be labels


def with_transcripts_as_chats(table: Table, given: Mapping[str, str]) -> Table:
    """Turn a column of whole "Human: ... Assistant: ..." transcripts into lists of messages."""
    if given.keys() & {"prompt", "chosen", "rejected"}:
        return table
    names = [column_name(given["answer"])] if "answer" in given else [*CONVERSATION]
    if "answer" not in given and table.find_filled([x for x in PROMPT if x not in CONVERSATION]):
        return table
    name = table.find_filled(names)
    if not name or not mostly(map(_is_whole_transcript, sample(table, name))):
        return table
    cells = [as_json(as_dialogue(x) or x) if isinstance(x, str) else x for x in table.cells(name)]
    table = table.with_columns({x: table.cells(x) for x in table.columns} | {name: cells})
    return replace(table, notes=[*table.notes, f"the transcripts in {name} are read as chats"])


def _is_whole_transcript(cell: object) -> bool:
    turns = as_dialogue(cell) if isinstance(cell, str) else None
    return bool(turns and turns[-1].role == "assistant" and turns[-1].content)


def answers_in(table: Table, given: Mapping[str, str]) -> RatedFile | None:
    """Read each row's answer, with its label or score. None if no column holds answers."""
    count, of_rows = len(table.rows), table.columns
    if spread := one_answer_to_a_row(table, given):
        table, given = spread
    if not (roles := _find_roles(table, given)):
        return None
    others = unused_columns(table, roles.values())
    taken = roles.get("answer") or roles["conversation"]
    wide = with_inner_fields(table, others, taken)
    inner = [name for name in wide.columns if name not in table.columns]
    candidates = [] if "label" in given else label_columns(wide, others + inner)
    # A listed answer's own score comes first, and a field inside a cell last.
    candidates.sort(key=lambda name: (name in inner, name in of_rows))
    labels = find_labels(wide, given, candidates)
    kept = [name for name in others if not labels or name != labels.column]
    read = (labels.column.partition(".")[0], labels.opposite) if labels else ()
    unused = [name for name in kept if name not in read]
    file = RatedFile(
        table.path,
        count,
        {**roles, **({"label": labels.column} if labels else {})},
        _layout(roles, labels, is_listed=bool(spread)),
        notes=[*table.notes, *notes_on_prompt(roles), *([labels.note] if labels else [])],
        labels=labels,
        is_listed=bool(spread),
        unclear=[] if labels else candidates,
    )
    _add_answers(file, table, rows_by_role(table, roles, [*kept, taken]))
    if "answer" not in given and (more := [x for x in unused if x in ANSWER]):
        file.notes.append(f"the answers are in {taken} (--answer names another: {listed(more)})")
    file.notes += notes_on_unused(table, roles.values(), unused)
    return file


def _find_roles(table: Table, given: Mapping[str, str]) -> dict[str, str] | None:
    """The columns of the prompt, with either an "answer" or a whole "conversation"."""
    named = set(map(column_name, given.values()))

    def chats(name: str) -> list[list[str]]:
        return list(map(speakers, sample(table, name)))

    if "answer" in given:
        answer: str | None = table.require([column_name(given["answer"])])
    else:
        answer = next((x for x in ANSWER if x not in named and table.find_filled([x])), None)
        for name in (x for x in CONVERSATION if x in table.columns and x not in named):
            # A chat that ends with the user is the prompt of the answer beside it.
            if mostly("assistant" in (x[-1:] if answer else x) for x in chats(name)):
                answer = name
                break
    if not answer and not table.find_filled(PROMPT + CONVERSATION) and "prompt" not in given:
        answer = table.find_filled(USER_PROMPT) and table.find_filled(BOT_ANSWER)
    if not answer:
        return None
    roles = prompt_roles(table, given, taken=[answer])
    if "prompt" not in given and mostly({"assistant"} < set(x) for x in chats(answer)):
        before = {x: roles[x] for x in ("system", "history") if x in roles}
        if answer in CONVERSATION or "prompt" not in roles:
            return before | {"conversation": answer}
    if "prompt" not in roles:
        roles = prompt_roles(table, given, taken=[answer], or_else=True)
    if "prompt" not in roles and (empty := table.find([x for x in PROMPT if x != answer])):
        raise InputError(f"{table.path}: its column {empty!r} holds no prompts. Fill it in.")
    if "prompt" not in roles and not unused_columns(table, [answer]):
        raise InputError(
            f"{table.path} has only {answer!r}, and learning from text without prompts is not "
            "supported. Write the columns `prompt` and `completion`."
        )
    if "prompt" not in roles:
        raise InputError(
            f"{table.path} has answers in {answer!r}, and no column 'prompt'; it has "
            f"{listed(filter(None, table.columns), 20)}. Name the prompts with --prompt."
        )
    return roles | {"answer": answer}


def _layout(roles: Mapping[str, str], labels: Labels | None, *, is_listed: bool) -> str:
    noun = "conversations" if "conversation" in roles else "answers"
    if is_listed:
        return "several scored answers to each prompt"
    if not labels:
        return noun if "conversation" in roles else "prompts with answers"
    return f"{noun} labelled good or bad" if labels.scale == "thumbs" else f"scored {noun}"


def _add_answers(file: RatedFile, table: Table, rows: list[Row]) -> None:
    cut = []
    for index, (row, place) in enumerate(zip(rows, table.places, strict=True)):
        try:
            prompt, text, is_cut = _split(row, is_labelled=file.labels is not None)
            prompt = with_history(row, prompt)
        except CellError as error:
            raise table.row_error(index, f"{error}.") from None
        score = file.labels.values[index] if file.labels else 1.0
        if not written(text).strip():
            file.drop("empty answer", place)
        elif not written(prompt).strip():
            file.drop("empty prompt", place)
        elif score is None:
            file.drop("no label", place)
        else:
            file.answers.append(Answer(row_prompt(row, prompt, place), text, score > 0))
            file.scores.append(score)
            cut += [place] if is_cut else []
    if cut:
        where = f"{counted(len(cut), 'row')} ({listed(cut)})"
        file.notes.append(f"the turns after the assistant's last answer are cut in {where}")
    chats = zip(rows, table.places, strict=True)
    if places := [place for row, place in chats if "" in speakers(row.get("conversation"))]:
        file.notes.append(f"a message with no role is taken for the assistant's: {listed(places)}")


def _split(row: Row, *, is_labelled: bool) -> tuple[Text, Text, bool]:
    """The row's prompt and answer, and whether there were turns after the answer."""
    question = read_prompt(row)
    text = read_cell(row.get("answer", row.get("conversation")), "assistant")
    if isinstance(text, str) or not text:
        return question, text, False
    turns = whole_chat(question, text)
    # An assistant's greeting, before the user has said anything, belongs to the prompt.
    asked = next((at for at, turn in enumerate(turns) if turn.role == "user"), -1) + 1
    first = max(asked, len(as_turns(question, "user")) if question else 0)
    replies = [
        at
        for at, turn in enumerate(turns)
        if at >= first and turn.role == "assistant" and (is_labelled or turn.written.strip())
    ]
    if not replies:
        return turns, "", False
    start, end = replies[-1 if is_labelled else 0], replies[-1] + 1
    return turns[:start], as_answer(turns[start:end]), end < len(turns)
