"""What a user could do instead of GRPO: ask for the number alone, or allow a longer answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.alignment.material import CHAT_MODEL
from examples.number_tasks import TASKS, is_right, rows_of
from keelrl.llm.data.pairs import Prompt
from keelrl.llm.data.splits import split
from keelrl.llm.request import resolve_settings

QUESTIONS = 64
# What is added to the question, and the most tokens in the answer.
WAYS = {"asked for the number": (" Answer with only the number.", 64), "192 tokens": ("", 192)}


def accuracy(task: str) -> dict[str, float]:
    """On the first of GRPO's test questions, taking the likeliest token each time."""
    from transformers import pipeline

    rows = rows_of(task)
    prompts = [Prompt(row["prompt"], "") for row in rows]
    test = split(rows, prompts, resolve_settings("grpo", {})[1]).test[:QUESTIONS]
    answer = pipeline("text-generation", CHAT_MODEL, dtype="float32", batch_size=32)
    answer.tokenizer.padding_side = "left"
    shares = {}
    for name, (request, tokens) in WAYS.items():
        chats = [[{"role": "user", "content": row["prompt"] + request}] for row in test]
        replies = answer(chats, max_new_tokens=tokens, do_sample=False)
        texts = [reply[0]["generated_text"][-1]["content"] for reply in replies]
        right = [is_right("", x, row["solution"]) for x, row in zip(texts, test, strict=True)]
        shares[name] = round(sum(right) / len(right), 2)
    return shares


def cells() -> dict[str, Callable[[], Any]]:
    return {f"align/untuned, {task}": partial(accuracy, task) for task in TASKS}
