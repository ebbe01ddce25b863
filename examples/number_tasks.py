"""Made-up questions whose answers can be checked, and rewards for `keelrl align --algo grpo`.

    python examples/number_tasks.py lookup questions.jsonl

See docs/guides/from-feedback.md.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np

NAMES = "Ada Bruno Chen Dara Emil Farah Goran Hana Ivan Julia Kofi Lena Marco Nina Omar Priya"


def addition(rng):
    a, b = rng.integers(10, 100, 2)
    return f"What is {a} + {b}?", a + b


def largest(rng):
    a, b, c = rng.choice(np.arange(10, 100), 3, replace=False)
    return f"Which is the largest: {a}, {b} or {c}?", max(a, b, c)


def lookup(rng):
    names = rng.choice(NAMES.split(), 4, replace=False)
    rooms = rng.choice(np.arange(10, 100), 4, replace=False)
    asked = rng.integers(4)
    records = ", ".join(f"{name}: {room}" for name, room in zip(names, rooms, strict=True))
    return f"Rooms: {records}. Which room has {names[asked]}?", rooms[asked]


TASKS = {task.__name__: task for task in (addition, largest, lookup)}


def rows_of(task):
    """Up to 2,000 distinct questions, each with its solution."""
    rng = np.random.default_rng(0)
    solutions = dict(TASKS[task](rng) for _ in range(2000))
    return [{"prompt": prompt, "solution": int(x)} for prompt, x in solutions.items()]


def is_right(prompt, completion, solution):
    """Whether the last number is the solution, which comes from the column of that name."""
    return re.findall(r"\d+", completion)[-1:] == [str(solution)]


def is_brief(prompt, completion):
    return len(completion.split()) <= 12


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write questions with their solutions.")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    arguments.file.parent.mkdir(parents=True, exist_ok=True)
    arguments.file.write_text("".join(json.dumps(row) + "\n" for row in rows_of(arguments.task)))
