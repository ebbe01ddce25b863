"""Beside TRL: the same losses on one batch, and speed and memory at equal settings."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.alignment import material
from benchmarks.alignment.material import CHAT_MODEL, Row
from benchmarks.launch import CORES, run_side
from examples.number_tasks import rows_of
from keelrl.llm.data.cleaning import write_rows
from keelrl.llm.data.pairs import Prompt
from keelrl.llm.data.splits import split
from keelrl.llm.request import resolve_settings

ROUNDS = 2
THREADS = {"OMP_NUM_THREADS": str(len(CORES))}
# Each race's method, rows, batch size and steps.
RACES: dict[str, tuple[str, Callable[[], list[Row]], int, int]] = {
    "sft": ("sft", material.demonstrations, 8, 13),
    "sft, long answers": ("sft", material.long_demonstrations, 8, 5),
    "kto": ("kto", material.labelled_answers, 8, 13),
    "dpo": ("dpo", material.pairs, 8, 13),
    "grpo": ("grpo", partial(rows_of, "largest"), 32, 4),
}


def templated(rows: list[Row]) -> list[Row]:
    """With the chat template written out, so that both sides see the same tokens."""
    from transformers import AutoTokenizer

    template = AutoTokenizer.from_pretrained(CHAT_MODEL).apply_chat_template
    chats = [[{"role": "user", "content": row["prompt"]}] for row in rows]
    prompts = template(chats, tokenize=False, add_generation_prompt=True)
    return [row | {"prompt": prompt} for row, prompt in zip(rows, prompts, strict=True)]


def written(rows: list[Row], path: Path) -> str:
    write_rows(path, rows)
    return str(path)


def losses() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        rows = {name: RACES[name][1]()[:8] for name in ("sft", "kto", "dpo")}
        rows["grpo"] = [{"prompt": row["prompt"]} for row in rows["sft"]]
        files = {x: written(templated(rows[x]), Path(folder, f"{x}.json")) for x in rows}
        job = {"model": CHAT_MODEL, "files": files, "new_tokens": 24}
        job |= {name: str(Path(folder, name)) for name in ("adapter", "rollouts")}
        theirs, ours = (run_side(f"{x}_losses", job, CORES, **THREADS) for x in ("trl", "keelrl"))
    return {x: {"keelrl": ours[x], "TRL": theirs[x], "gap": abs(ours[x] - theirs[x])} for x in ours}


def speeds(name: str) -> dict[str, Any]:
    """One epoch on the same rows, so the reference's pass is timed too. The sides take turns."""
    algo, make_rows, batch, steps = RACES[name]
    rows = templated(make_rows())
    prompts = [Prompt(row["prompt"], "") for row in rows]
    _, settings = resolve_settings(algo, {"most_training": batch * steps, "most_selection": 1})
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "keelrl": written(rows, Path(folder, "whole.json")),
            "trl": written(split(rows, prompts, settings).training, Path(folder, "training.json")),
        }
        job = {"model": CHAT_MODEL, "algo": algo, "batch": batch, "steps": steps}
        rounds = [
            [run_side(f"{x}_align", job | {"file": files[x]}, CORES, **THREADS) for x in files]
            for _ in range(ROUNDS)
        ]
    ours, theirs = (
        {name: round(median(turn[name] for turn in side), 2) for name in side[0]}
        for side in zip(*rounds, strict=True)
    )
    return {"keelrl": ours, "TRL": theirs, "ratio": round(ours["rows/s"] / theirs["rows/s"], 2)}


def cells() -> dict[str, Callable[[], Any]]:
    races = {f"trl/speed/{name}": partial(speeds, name) for name in RACES}
    return {"trl/losses": losses, **races} if material.polite_pairs() else {}
