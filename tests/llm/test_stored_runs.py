"""Runs that earlier releases stored still open, and resume on the same data."""

import json
import shutil
from pathlib import Path

import pytest

import keelrl
from tests.helpers import ROOT, history
from tests.llm import files, tiny

SENTENCES = [row["prompt"] for row in tiny.polite_rows(12)]
TRANSCRIPTS = [f"\n\nHuman: {x}\n\nAssistant:" for x in SENTENCES]
NAMED = [{"role": "assistant", "content": x, "name": "Ada"} for x in ("please", "idiot")]
# Files that are now read differently: the rows, the options, and the hash that the run stored.
FIRST_READ = {
    "transcripts": (
        [{"chosen": f"{x} please", "rejected": f"{x} idiot"} for x in TRANSCRIPTS],
        {},
        "b9f42003c682842bb60159ea71749afc445d3eab2de8efc4bfaec70d1eb130d0",
    ),
    "history": (
        [{"history": x, "chosen": "please", "rejected": "idiot"} for x in SENTENCES],
        {"columns": {"prompt": "history"}},
        "f66347d201f3568a1f67ad076eb3e6c54e3afb7fb907dd6da008252d77d72a58",
    ),
    "fields": (
        [{"prompt": files.chat(x), "chosen": NAMED[:1], "rejected": NAMED[1:]} for x in SENTENCES],
        {},
        "445662391ffb15b4fbd985566e43b59f0e991d735cadec8ce9c2e2eeecb74750",
    ),
    "prompts": (
        [{"text": f"{x} please"} for x in TRANSCRIPTS],
        {"algo": "rlhf", "reward": f"{files.__file__}:vowels"},
        "974ea64f8f1e694cac0229dd740bb649d94f4fb453decc1b5393d4c9851ac8b6",
    ),
}


@pytest.mark.parametrize("name", ["tuned-1", "tuned-1-sft", "tuned-1-kto", "tuned-1-grpo"])
def test_a_stored_run_still_opens_and_resumes(name):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / name, "moved")
    assert "held-out prompts" in keelrl.report(run)["verdict"]
    steps = []
    watch = [lambda event: event.kind == "metrics" and steps.append(event.step)]
    functions = {"reward": [files.vowels] * 2} if name.endswith("grpo") else {}
    places = {"model": "moved/base", "file": "moved/pairs.jsonl"}
    keelrl.resume(run, steps=4, functions=functions, callbacks=watch, **places)
    assert steps == [3, 4]


def as_first_stored(run, fingerprint):
    config = json.loads(Path(run.path, "config.json").read_text())
    del config["settings"]["transcripts"], config["flexible"]
    Path(run.path, "config.json").write_text(json.dumps(config | {"fingerprint": fingerprint}))


@pytest.mark.parametrize("name", FIRST_READ)
def test_a_file_that_is_now_read_differently_still_resumes(name):
    rows, options, fingerprint = FIRST_READ[name]
    run = tiny.align(
        steps=1, base=tiny.model(template=tiny.CHAT), file=files.write(rows), **options
    )
    as_first_stored(run, fingerprint)
    assert keelrl.resume(run, steps=2).seeds[0]["steps"] == 2


def test_transcripts_stay_text_in_a_run_that_began_with_them_so():
    rows, _, fingerprint = FIRST_READ["transcripts"]
    options = {"base": tiny.model(template=tiny.CHAT), "file": files.write(rows)}
    old, new = (tiny.align(steps=1, settings={"transcripts": "text"}, **options) for _ in range(2))
    as_first_stored(old, fingerprint)
    assert history(keelrl.resume(old, steps=3)) == history(keelrl.resume(new, steps=3))
