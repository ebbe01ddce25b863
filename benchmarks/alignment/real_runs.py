"""Whole commands on real models, healthy and faulty. Their run folders stay under build."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.alignment import material
from benchmarks.launch import ROOT
from examples import number_tasks
from keelrl.llm.data.cleaning import write_rows

HOME = ROOT / "build" / "alignment"
BRIEF = [
    f"--set={x}" for x in ("evaluations=2", "most_selection=16", "most_test=50", "generations=8")
]
ON_PAIRS = {
    "dpo": ["--set=most_training=400"],
    "dpo, 80 pairs": ["--set=most_training=80"],
    "dpo, lr 100 times too high": ["--set=most_training=160", "--set=lr=1e-2", *BRIEF],
}
ON_ANSWERS = {
    "sft": material.demonstrations,
    "kto": material.labelled_answers,
    "kto, one in five bad": partial(material.labelled_answers, 0.8),
}
ON_PROMPTS = {"rlhf": [], "rlhf, no penalty": ["--set=beta=0"]}


def align(name: str, *arguments: str) -> dict[str, Any]:
    shutil.rmtree(out := HOME / name.replace(", ", "-").replace(" ", "-"), ignore_errors=True)
    command = [sys.executable, "-m", "keelrl", "align", *arguments, "--out", str(out), "--json"]
    began, process = time.monotonic(), subprocess.Popen(command, stdout=subprocess.PIPE)
    summary, (*_, usage) = json.load(process.stdout), os.wait4(process.pid, 0)
    before, after = (summary["evaluation"][when] for when in ("before", "after"))
    seconds = time.monotonic() - began
    # The last row is written before the last evaluation during training, so that counts as after.
    with Path(summary["model"]).with_name("metrics.csv").open() as file:
        trained_at = float(list(csv.DictReader(file))[-1]["seconds"])
    score = summary["score"]["name"]
    return {
        "minutes": round(seconds / 60, 1),
        "share after training": round((summary["seeds"][0]["seconds"] - trained_at) / seconds, 2),
        "peak GB": round(usage.ru_maxrss / 1e6, 1),
        "sizes": summary["sizes"],
        "verdict": summary["verdict"],
        "findings": [x["code"] for x in summary["findings"] if x["severity"] != "note"],
        **{
            x: [before[x]["value"], after[x]["value"]]
            for x in (score, "kl", "length", "perplexity", "variety")
            if x in after
        },
    }


def on_rows(name: str, rows: Callable[[], list[material.Row]], *flags: str) -> dict[str, Any]:
    HOME.mkdir(parents=True, exist_ok=True)
    write_rows(file := HOME / f"{name}.jsonl", rows())
    return align(name, material.CHAT_MODEL, str(file), *flags)


def on_questions(task: str) -> dict[str, Any]:
    reward = f"--reward={number_tasks.__file__}:is_right"
    return on_rows(f"grpo, {task}", partial(number_tasks.rows_of, task), reward)


def on_pairs(name: str) -> dict[str, Any]:
    return align(name, material.CHAT_MODEL, str(material.polite_pairs()), *ON_PAIRS[name])


def on_prompts(name: str) -> dict[str, Any]:
    HOME.mkdir(parents=True, exist_ok=True)
    (file := HOME / "openings.txt").write_text("\n".join(material.review_openings()), "utf-8")
    flags = ["--algo=rlhf", f"--reward={material.SENTIMENT}", "--set=max_new_tokens=16"]
    return align(name, material.PLAIN_MODEL, str(file), *flags, *ON_PROMPTS[name])


def cells() -> dict[str, Callable[[], Any]]:
    return {
        **{f"align/{x}": partial(on_pairs, x) for x in ON_PAIRS if material.polite_pairs()},
        **{
            f"align/{x}": partial(on_rows, x, rows)
            for x, rows in ON_ANSWERS.items()
            if material.polite_pairs()
        },
        **{f"align/grpo, {x}": partial(on_questions, x) for x in number_tasks.TASKS},
        **{f"align/{x}": partial(on_prompts, x) for x in ON_PROMPTS},
    }
