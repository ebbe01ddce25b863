"""The models and texts that the language-model benchmarks share."""

import os
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from keelrl.llm.data.reading import read_pairs

Row = dict[str, Any]
CHAT_MODEL, PLAIN_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
THINGS = (
    "film, book, hotel, meal, concert, phone, game, show, flight, album, play, course, museum, "
    "camera, café, trip, lecture, series, laptop, festival"
)
OPENINGS = (
    "The {} was|I thought the {}|This {} is|Honestly, the {}|After the {}, I|My view of the {} is|"
    "Overall the {}|We found the {}|As for the {}, it|That {} left me|Friends say the {}|"
    "Last week's {}|The new {} seems|Their latest {}|What a {}. It"
)


def polite_pairs() -> Path | None:
    """Public data that is not ours to ship. docs/results/language-models.md gives its source."""
    return Path(path).resolve() if (path := os.environ.get("POLITE_PAIRS")) else None


def pairs() -> list[Row]:
    return [
        {"prompt": pair.prompt.text, "chosen": pair.chosen, "rejected": pair.rejected}
        for pair in read_pairs(polite_pairs()).pairs
    ]


def demonstrations() -> list[Row]:
    return [{"prompt": row["prompt"], "completion": row["chosen"]} for row in pairs()]


def long_demonstrations() -> list[Row]:
    """Each answer is 5 to 15 answers in a row, so that the shared system message matters little."""
    rows, rng = demonstrations(), np.random.default_rng(0)
    answers = [row["completion"] for row in rows]
    return [
        row | {"completion": " ".join(rng.choice(answers, rng.integers(5, 16)))} for row in rows
    ]


def labelled_answers(good_share: float = 0.5) -> list[Row]:
    """One answer of each pair, so that no prompt has both."""
    rng = np.random.default_rng(0)
    labelled = [(row, bool(rng.random() < good_share)) for row in pairs()]
    return [
        {
            "prompt": row["prompt"],
            "completion": row["chosen" if good else "rejected"],
            "label": good,
        }
        for row, good in labelled
    ]


def review_openings() -> list[str]:
    return [x.format(thing) for x, thing in product(OPENINGS.split("|"), THINGS.split(", "))]
