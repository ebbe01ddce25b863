"""Made-up tasks whose answers can be checked. Each gives rows with `prompt` and `solution`."""

import re
from collections.abc import Callable

import numpy as np

ROWS = 2000
_NAMES = "Ada Bruno Chen Dara Emil Farah Goran Hana Ivan Julia Kofi Lena Marco Nina Omar Priya"
NAMES = _NAMES.split()


def addition(rng: np.random.Generator) -> tuple[str, int]:
    a, b = rng.integers(10, 100, 2)
    return f"What is {a} + {b}?", a + b


def largest(rng: np.random.Generator) -> tuple[str, int]:
    a, b, c = rng.choice(np.arange(10, 100), 3, replace=False)
    return f"Which is the largest: {a}, {b} or {c}?", max(a, b, c)


def lookup(rng: np.random.Generator) -> tuple[str, int]:
    names, rooms = rng.choice(NAMES, 4, replace=False), rng.choice(np.arange(10, 100), 4, False)
    asked = rng.integers(4)
    records = ", ".join(f"{name}: {room}" for name, room in zip(names, rooms, strict=True))
    return f"Rooms: {records}. Which room has {names[asked]}?", rooms[asked]


def remainder(rng: np.random.Generator) -> tuple[str, int]:
    name, had = rng.choice(NAMES), rng.integers(10, 40)
    sold = rng.integers(2, 10)
    return f"{name} had {had} eggs and sold {sold}. How many are left?", had - sold


TASKS: dict[str, Callable[[np.random.Generator], tuple[str, int]]] = {
    "addition": addition,
    "largest": largest,
    "lookup": lookup,
    "remainder": remainder,
}


def rows_of(task: str) -> list[dict[str, object]]:
    rng = np.random.default_rng(0)
    solutions = dict(TASKS[task](rng) for _ in range(ROWS))
    return [{"prompt": prompt, "solution": int(x)} for prompt, x in solutions.items()]


def is_right(prompt: str, answer: str, solution: int) -> bool:
    """Whether the answer's last number is the solution, whatever the words around it."""
    return re.findall(r"\d+", answer)[-1:] == [str(solution)]
