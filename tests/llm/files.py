"""Files of feedback and a reward, without PyTorch."""

import csv
import gzip
import json
from pathlib import Path

import polars as pl


def write(rows, name="pairs.jsonl"):
    path = Path(name)
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(Path(write(rows, path.stem)).read_bytes()))
    elif path.suffix == ".parquet":
        pl.DataFrame(rows).write_parquet(path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def pair(prompt="Say hello.", chosen="Hello there.", rejected="Go away.", **more):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected, **more}


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": x} for i, x in enumerate(texts)]


def vowels(prompt, answer):
    return sum(letter in "aeiou" for letter in answer)
