"""Splits and tokenises a file's rows, and reports what was cut or dropped."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import cast

from keelrl.common.findings import Finding
from keelrl.common.formatting import counted, listed, percent
from keelrl.errors import InputError
from keelrl.llm.data.feedback import Feedback
from keelrl.llm.data.pairs import Answer, Pair, Prompt, prompt_key
from keelrl.llm.data.splits import Splits, split
from keelrl.llm.model.tokenization import ChatTokenizer, Example
from keelrl.llm.settings import KTO, AlignSettings, Method, Reward

Row = Pair | Answer
ENCODED_AT_ONCE = 1000


@dataclass(frozen=True)
class Dataset:
    """One split of the file. Any part may be empty."""

    rows: Sequence[Row]
    examples: Sequence[Example]  # the same rows, as tokens
    prompts: Sequence[Prompt]  # to sample answers to
    passages: Sequence[Example]  # ordinary text, for perplexity

    def __len__(self) -> int:
        return len(self.rows or self.prompts)

    def first(self, rows: int, prompts: int) -> "Dataset":
        return Dataset(
            self.rows[:rows], self.examples[:rows], self.prompts[:prompts], self.passages
        )


def make_datasets(
    data: Feedback,
    method: Method,
    settings: AlignSettings,
    tokenizer: ChatTokenizer,
    passages: list[Example],
) -> tuple[Splits[Dataset], list[Finding]]:
    """Tokenise each split. Also returns findings about rows that were truncated or dropped."""
    # Conversations that only open alike, as with "Hi", need not stay together.
    asked = [
        x.last_prompt if isinstance(x, Answer) else x.prompt for x in data.rows
    ] or data.prompts
    splits = split(range(len(asked)), asked, settings)
    findings = list(_split_findings(splits, asked, settings))
    if not data.rows:
        prompts = [[data.prompts[index] for index in indices] for indices in splits]
        return Splits(*(Dataset([], [], part, passages) for part in prompts)), findings
    sets, cut, dropped = [], [], []
    for name, indices in splits._asdict().items():
        rows: list[Row] = [data.rows[index] for index in indices]
        if isinstance(method, KTO) and name != "training":
            rows = _alternating_labels(rows)
        kept, examples = [], []
        for row, example in zip(rows, _encode(tokenizer, rows, method), strict=True):
            if example.was_cut:
                cut.append(row.place)
            if example.targets == [] or example.answers[:1] == example.answers[1:]:
                dropped.append(row.place)
            else:
                kept.append(row)
                examples.append(example)
        if not kept:
            raise InputError(
                f"Within {tokenizer.limit:,} tokens, too many rows have {_lack(data)}. Raise "
                "max_length, or check that the model's tokenizer and template suit this text."
            )
        distinct = list({row.prompt.text: row.prompt for row in kept}.values())
        sets.append(
            Dataset(kept, examples, [] if isinstance(method, Reward) else distinct, passages)
        )
    return Splits(*sets), [*findings, *_truncation_findings(data, cut, dropped, tokenizer.limit)]


def _split_findings(
    splits: Splits[list[int]], prompts: Sequence[Prompt], settings: AlignSettings
) -> Iterator[Finding]:
    held_out = splits.selection + splits.test
    ((_, most),) = Counter(prompt_key(prompts[index]) for index in held_out).most_common(1)
    share = len(held_out) / len(prompts)
    if most > 1 and share > settings.selection_share + settings.test_share + 0.2:
        yield Finding(
            "uneven-split",
            "warning",
            f"{percent(share)} of the rows are held out, since {most:,} of them have one prompt "
            "and must stay together.",
            "Keep fewer rows of that prompt, or add other prompts.",
        )


def _alternating_labels(rows: Sequence[Row]) -> list[Row]:
    """Order answers so that the first few hold both labels, should only those be evaluated."""
    by_label = defaultdict(list)
    for row in rows:
        by_label[isinstance(row, Answer) and row.is_good].append(row)
    return [row for both in zip_longest(*by_label.values()) for row in both if row]


def _encode(tokenizer: ChatTokenizer, rows: Sequence[Row], method: Method) -> Iterator[Example]:
    for start in range(0, len(rows), ENCODED_AT_ONCE):
        chunk = rows[start : start + ENCODED_AT_ONCE]
        if method.learns_from == "pairs":
            yield from tokenizer.encode_examples(
                [row.prompt for row in chunk],
                [row.answers for row in chunk],
                keep_template_end=isinstance(method, Reward),
            )
        else:
            yield from tokenizer.encode_answers(cast(Sequence[Answer], chunk))


def _lack(data: Feedback) -> str:
    return "the same tokens in both answers" if data.kind == "pairs" else "no answer to learn from"


def _truncation_findings(
    data: Feedback, cut: list[str], dropped: list[str], limit: int
) -> Iterator[Finding]:
    place_in_file = {prompt.place: index for index, prompt in enumerate(data.prompts)}
    cut, dropped = (sorted(x, key=place_in_file.__getitem__) for x in (cut, dropped))
    noun, total = "pair" if data.kind == "pairs" else "row", len(data.rows)
    if cut:
        yield Finding(
            "cut-pairs",
            "warning" if len(cut) > 0.1 * total else "note",
            f"{counted(len(cut), noun)} had to be cut to {limit:,} tokens: {listed(cut)}.",
            "Raise max_length, if the model and the memory allow it.",
        )
    if dropped:
        yield Finding(
            "dropped-pairs",
            "warning" if len(dropped) > 0.05 * total else "note",
            f"{counted(len(dropped), noun)} dropped, for {_lack(data)}: {listed(dropped)}.",
            "If they were cut, raise max_length. Otherwise the chat template may leave out what "
            "they hold, such as tool calls.",
        )
