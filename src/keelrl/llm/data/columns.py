"""Finds which column of a file of feedback holds what."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from keelrl.common.formatting import column_name, listed
from keelrl.common.tables.numbers import as_number
from keelrl.common.tables.table import Table
from keelrl.errors import InputError
from keelrl.llm.data.messages import speakers, split_texts
from keelrl.llm.data.rows import unused_columns

FLAGS = ("prompt", "chosen", "rejected", "answer", "label")
MIN_IMPLICIT_PROMPT = 10  # characters; two answers often share a shorter start by chance
_SIDES = ("chosen", "rejected")
_SAMPLE = 200  # the rows by which a column's content is judged
PROMPT = ("prompt", "instruction", "question", "query", "conversations", "messages", "input")
# A chatbot's export names its two columns after the speakers.
USER_PROMPT = tuple(
    f"{who}_{what}"
    for who in ("user", "customer", "human")
    for what in ("message", "input", "query", "question", "prompt", "text")
)
BOT_ANSWER = tuple(
    f"{who}_{what}"
    for who in ("bot", "chatbot", "assistant", "ai", "model", "agent")
    for what in ("response", "reply", "answer", "message", "output", "text")
)
# These hold the prompt only where nothing else does.
_PROMPT_OR_ELSE = ("problem", "inputs", "context", "history", "conversation", *USER_PROMPT)
ANSWER = (
    *("completion", "response", "output", "solution", "answer"),
    *("reply", "assistant", "target", "targets"),
)
ANSWER_LISTS = ("completions", "responses", "answers", "outputs", "candidates", "generations")
CONVERSATION = ("messages", "conversations", "conversation", "chat", "dialogue", "text")
SHP = ("human_ref_a", "human_ref_b")  # with `labels`, in which 1 means the first
# HelpSteer's names for a preference that is negative where the first answer is better.
_SIGNED = ("overall_preference", "preference_strength")
_NOUNS = ("response", "answer", "output", "completion", "text", "conversation")
# Pairs of column names in which the first column holds the preferred answer.
RANKED = [
    ("chosen", "rejected"),
    ("preferred_output", "non_preferred_output"),
    ("preferred", "dispreferred"),
    ("preferred", "rejected"),
    ("accepted", "rejected"),
    ("response_j", "response_k"),
    *((f"chosen_{noun}", f"rejected_{noun}") for noun in _NOUNS),
    *((f"{noun}_chosen", f"{noun}_rejected") for noun in _NOUNS),
    *((noun, f"rejected_{noun}") for noun in _NOUNS),
]
# Pairs of column names for which another column must say which answer is preferred.
PARALLEL_EPISODES = [
    (f"{noun}{gap}{a}", f"{noun}{gap}{b}")
    for a, b in ("ab", "01", "12")
    for noun in _NOUNS
    for gap in ("_", "")
] + [SHP, ("a", "b")]
_ROLES = {
    "system": ("system", "system_prompt"),
    "history": ("history",),
    "winner": (
        "winner",
        "preference",
        "preferred",
        "choice",
        "label",
        "vote",
        "better",
        "chosen",
        "better_response_id",
    ),
    "votes": ("votes", "ratings", "annotations", "labels", "raters", "preferences"),
    "rater": ("rater", "rater_id", "annotator", "annotator_id", "worker", "worker_id", "labeler"),
    "gold": ("gold", "gold_label", "gold_answer", "is_gold"),
    "labelled_by": ("labelled_by",),
}
_ONE_RATER = re.compile(r"(rater|annotator|voter?|labell?er|judge)(_?\d+|_[a-z]|_\w+_vote)")
_NAMED_RATER = re.compile(r"(rater|annotator|vote)_(?!id|name|count|note|comment|time|conf)[a-z]+")
_LABEL = re.compile(r"([a-z]+_?)?[012]|([a-z]+_)?[ab]|tie|first|second|left|right|")
ANSWERS = {name for names in RANKED + PARALLEL_EPISODES for name in names}
KNOWN = {
    *PROMPT,
    *ANSWERS,
    *ANSWER,
    *ANSWER_LISTS,
    *CONVERSATION,
    "problem",
    *USER_PROMPT,
    *BOT_ANSWER,
}
KNOWN |= {name for names in _ROLES.values() for name in names}


@dataclass(frozen=True)
class ColumnLayout:
    """Which columns of a preference file hold the answers, the prompt and the verdicts."""

    answers: tuple[str, str]
    is_ranked: bool  # true if the first answer is always the chosen one
    roles: dict[str, str]  # the other columns' names, by role
    raters: list[str]  # columns that each hold one rater's votes

    def unused(self, table: Table) -> list[str]:
        return unused_columns(table, {*self.answers, *self.roles.values(), *self.raters})

    def columns_by_role(self) -> dict[str, str | list[str]]:
        """The layout as the audit reports it."""
        sides = ("chosen", "rejected") if self.is_ranked else ("a", "b")
        answers = dict(zip(sides, self.answers, strict=True))
        columns: dict[str, str | list[str]] = {**self.roles, **answers}
        if self.raters:
            columns["raters"] = self.raters
        return columns


def sample(table: Table, column: str) -> list[object]:
    """The column's first cells that are not empty."""
    at = table.columns.index(column)
    cells = (row[at] for row in table.rows if at < len(row))
    return list(islice((cell for cell in cells if cell not in (None, "", [])), _SAMPLE))


def mostly(cases: Iterable[bool]) -> bool:
    """Whether there are cases, of which at least half are true."""
    outcomes = list(cases)
    return 2 * sum(outcomes) >= max(len(outcomes), 1)


def prompt_roles(
    table: Table, given: Mapping[str, str], *, taken: Collection[str] = (), or_else: bool = False
) -> dict[str, str]:
    """Find the columns that make up the prompt, by role. None of them is in `taken`.

    With `or_else`, names that usually mean something else may be the prompt.
    """
    roles: dict[str, str] = {}
    used = {*taken, *map(column_name, given.values())}

    def take(role: str, names: Iterable[str]) -> None:
        if name := next((x for x in names if x not in used and table.find_filled([x])), None):
            roles[role] = name
            used.add(name)

    if "prompt" in given:
        roles["prompt"] = table.require([column_name(given["prompt"])])
        if roles["prompt"] in taken:
            raise InputError(f"--prompt names {roles['prompt']!r}, which holds answers. Drop it.")
    else:
        take("prompt", PROMPT + (_PROMPT_OR_ELSE if or_else else ()))
    if "prompt" not in roles and "assistant" in taken:  # elsewhere `user` is likelier an id
        take("prompt", ["user"])
    # Text can be added only to text.
    if "prompt" in roles and not all(map(speakers, sample(table, roles["prompt"]))):
        take("input", ["input"])
        take("context", ["context"])
    take("system", _ROLES["system"])
    take("history", _ROLES["history"])
    return roles


def notes_on_prompt(roles: Mapping[str, str]) -> list[str]:
    """Say where the prompts are, if the column's name leaves any doubt."""
    is_guess = roles.get("prompt") in _PROMPT_OR_ELSE
    return [f"the prompts are taken from {roles['prompt']}"] if is_guess else []


def has_two_answers(table: Table, given: Mapping[str, str]) -> bool:
    """Whether each row compares two answers."""
    if given.keys() & {"answer", *_SIDES}:
        return "answer" not in given
    present = set(table.columns)
    if any(set(both) <= present for both in RANKED + PARALLEL_EPISODES[:-1]):
        return True
    has_one = bool(present & {*ANSWER, *ANSWER_LISTS, *CONVERSATION})
    if {"a", "b"} <= present:  # these may as well be the options of a question
        return not has_one or bool(present & {*_ROLES["winner"], *_ROLES["votes"]})
    return bool(present & set(_SIDES)) and not has_one  # so that the missing one is asked for


def find_layout(table: Table, given: Mapping[str, str]) -> ColumnLayout:
    """Work out each column's role from its name. The user's flags in `given` come first."""
    answers = _find_answers(table, given)
    is_shp = set(answers) == set(SHP) and "labels" in table.columns
    is_ranked = not is_shp and (answers not in PARALLEL_EPISODES or "chosen" in given)
    answers = SHP if is_shp else answers
    roles = prompt_roles(table, given, taken=answers)
    if "prompt" not in roles and not _begin_with_prompts(table, answers):
        roles = prompt_roles(table, given, taken=answers, or_else=True)
    if given.get("label") and is_ranked:
        raise InputError(
            f"--label is for single answers, and {table.path} has {listed(answers)} ones. Drop "
            "it, or name the answers that it labels with --answer."
        )
    if winner := given.get("label") or ("labels" if is_shp else None):
        name = table.require([column_name(winner)])
        roles["signed" if _is_signed(table, name) else "winner"] = name
    for role, names in _ROLES.items():
        free = [name for name in names if name not in (*answers, *roles.values())]
        if role not in (*roles, "system", "history") and (found := table.find_filled(free)):
            roles[role] = found
    unused = [name for name in table.columns if name not in roles.values()]
    raters = [x for x in unused if _ONE_RATER.fullmatch(x) or _NAMED_RATER.fullmatch(x)]
    if "signed" in roles or (is_ranked and not {"rater", "gold"} & roles.keys()):
        roles.pop("winner", None)  # the ranking is the verdict, so a label means something else
    if not (is_ranked or raters or {"winner", "votes", "signed"} & roles.keys()):
        roles |= _numeric_verdict(table, answers)
    return ColumnLayout(answers, is_ranked, roles, raters)


def _find_answers(table: Table, given: Mapping[str, str]) -> tuple[str, str]:
    present = set(table.columns)
    found = [x for x in RANKED + PARALLEL_EPISODES if set(x) <= present]
    # Next to two other answer columns, `chosen` may hold only a label such as A or B.
    answers = next((x for x in found if not _holds_labels(table, x)), found[0] if found else None)
    if not answers or given.keys() & set(_SIDES):
        defaults = dict(zip(_SIDES, answers if answers in RANKED else _SIDES, strict=True))
        answers = _named_answers(table, defaults | dict(given))
    for name in answers:
        table.find([name])  # raises if two columns have this name
    return answers


def _begin_with_prompts(table: Table, answers: tuple[str, str]) -> bool:
    """Whether the answers are whole conversations, or texts with a long start in common."""

    def has_prompt(a: object, b: object) -> bool:
        if chat := speakers(a):
            return "user" in chat
        parts = split_texts(a, b) if isinstance(a, str) and isinstance(b, str) else None
        return parts is not None and len(parts[0]) >= MIN_IMPLICIT_PROMPT

    return mostly(map(has_prompt, *(table.cells(name)[:_SAMPLE] for name in answers)))


def _is_signed(table: Table, name: str) -> bool:
    """Without a negative number, the column may as well hold a strength or an answer's number."""
    return name in _SIGNED and any(as_number(cell) < 0 for cell in table.cells(name))


def _numeric_verdict(table: Table, answers: tuple[str, str]) -> dict[str, str]:
    """The roles of a signed preference, or else of a score for each answer."""
    for name in table.columns:
        if _is_signed(table, name):
            return {"signed": name}
    for word in ("score", "overall_score", "rating", "reward"):
        for form in ("{word}_{end}", "{word}{end}", "{name}_{word}", "{end}_{word}"):
            a, b = (form.format(word=word, name=name, end=name[-1]) for name in answers)
            if table.find_filled([a]) and table.find_filled([b]):
                return {"score_a": a, "score_b": b}
    raise InputError(
        f"{table.path} has the answers {listed(answers)}, and no column that says which is "
        "better. Call that column `winner` or name it with --label, and write A, B or tie in it."
    )


def _holds_labels(table: Table, names: tuple[str, str]) -> bool:
    cells = (cell for name in names for cell in table.cells(name)[:_SAMPLE] if cell is not None)
    return all(_LABEL.fullmatch(column_name(str(cell)[:40])) for cell in cells)


def _named_answers(table: Table, names: Mapping[str, str]) -> tuple[str, str]:
    try:
        chosen, rejected = (table.require([column_name(names[side])]) for side in _SIDES)
    except InputError as error:
        raise InputError(f"{error} Or name the answers with --chosen and --rejected.") from None
    if chosen == rejected:
        raise InputError(f"--chosen and --rejected both name {chosen!r}. Give two columns.")
    return chosen, rejected
