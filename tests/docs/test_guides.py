"""Runs every guide as a reader would, and compares what it prints with what the guide shows."""

import io
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

import pytest

from tests.docs.pages import Block, missing_lines, runnable_blocks

ROOT = Path(__file__).resolve().parents[2]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
TINY_MODEL = "tiny-model"
TINY_JUDGE = "tiny_judge.py"

# What is too slow for a test, by guide: the text in a block, and what is run in its place.
# A changed block must still succeed, but its output is not compared with the guide's.
SUBSTITUTIONS = {
    "beat-your-rule": {
        # Four more seeds take over a minute.
        "--seeds 5": "--seeds 1",
    },
    "compare-and-tune": {
        # The sweep and the search train 29 seeds between them, and their verdicts depend on luck.
        "--steps 10k": "--steps 1k --set eval_episodes=2 --set final_episodes=4",
        "--trials 8 --seeds 3": "--trials 2 --seeds 2",
    },
    "from-a-log": {
        # At a share of 1%, a verdict takes thousands of customers.
        "range(200, 6200)": "range(200, 400)",
    },
    "from-feedback": {
        "HuggingFaceTB/SmolLM2-135M-Instruct": TINY_MODEL,
        "--out runs/checked": "--steps 2 --set max_new_tokens=4 --out runs/checked",
    },
    "from-preferences": {
        # The real model needs a download and minutes of training.
        "HuggingFaceTB/SmolLM2-135M-Instruct": TINY_MODEL,
        # The tiny model's answers are noise, so a few tokens will do.
        "max_new_tokens=40": "max_new_tokens=4",
        # It says no polite words either, so every comparison would be a tie and make no pair.
        "--judge examples/support_tone.py:warmth": f"--judge {TINY_JUDGE}:checksum",
    },
}


class Reader:
    """Runs one page's blocks in the working folder.

    Python blocks share one module. Shell blocks share their variables and their folder.
    """

    def __init__(self, page):
        self.page = page
        self.module = ModuleType("guide")
        self.shell_state = Path("shell-state").resolve()
        self.shell_state.touch()

    def run(self, block):
        """Return what the block printed. A failure in any of its commands fails the test."""
        return self._run_shell(block) if block.language == "sh" else self._run_python(block)

    def _run_shell(self, block):
        state = shlex.quote(str(self.shell_state))
        save = f"""{{ export -p; printf 'cd %q\\n' "$PWD"; }} > {state}"""
        done = subprocess.run(
            ["bash", "-c", f". {state}\nset -aeo pipefail\n{block.code}\n{save}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=900,
        )
        assert done.returncode == 0, f"{self.page}:{block.line} failed:\n{done.stdout}"
        return done.stdout

    def _run_python(self, block):
        # The blank lines make a traceback point at the right line of the page.
        code = compile("\n" * block.line + block.code, self.page, "exec")
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, vars(self.module))
        return printed.getvalue()


@pytest.fixture
def clone(monkeypatch):
    """Make the scratch folder look like the root of a clone, with keelrl installed."""
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "110")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def build_tiny_model_and_judge():
    from tests.llm import tiny  # imports PyTorch, which only one guide needs

    tiny.model(template=tiny.CHAT, folder=TINY_MODEL)
    Path(TINY_JUDGE).write_text("def checksum(prompt, answer):\n    return sum(answer.encode())\n")


@pytest.mark.slow
@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
@pytest.mark.optimised
def test_a_guide_runs_and_prints_what_it_shows(page, monkeypatch):
    blocks = runnable_blocks(page.read_text(encoding="utf-8"))
    substitutions = SUBSTITUTIONS.get(page.stem, {})
    assert any(block.output for block in blocks), "A guide must show some output."
    if TINY_MODEL in substitutions.values():
        build_tiny_model_and_judge()
    reader = Reader(page)
    monkeypatch.setitem(sys.modules, "guide", reader.module)  # dataclasses look their module up

    stale = []
    for block in blocks:
        for old, new in substitutions.items():
            if old in block.code:
                block.code, block.output = block.code.replace(old, new), ""
        printed = reader.run(block)
        if missing := missing_lines(block.output, printed):
            stale += [f"{page}:{block.line} shows:", *missing, "but it printed:", printed]
    assert not stale, "\n".join(stale)


def test_every_substitution_is_still_needed():
    for name, substitutions in SUBSTITUTIONS.items():
        page = (ROOT / "docs" / "guides" / f"{name}.md").read_text(encoding="utf-8")
        code = "".join(block.code for block in runnable_blocks(page))
        assert [old for old in substitutions if old not in code] == []


def test_an_output_belongs_to_the_runnable_block_just_before_it():
    page = (
        "```sh\nfirst\n```\nIt prints:\n```text\none\n```\n```text\nstray\n```\n"
        "```python\nsecond\n```\n<!-- not run -->\n```sh\nskipped\n```\n```text\ntwo\n```\n"
    )
    assert runnable_blocks(page) == [
        Block("sh", "first\n", line=1, output="one\n"),
        Block("python", "second\n", line=11),
    ]


def test_only_a_change_of_wording_or_order_makes_an_output_stale():
    printed = "Mean return: -1.5e-03 over\n  1,200 seeds\nDoctor: no faults found.\n"
    assert missing_lines("Mean return: 500.0 over 3 seeds\n...\nDoctor: ... found.", printed) == []
    assert missing_lines("Mean score: 500.0", printed) == ["Mean score: 500.0"]
    assert missing_lines("no fault", printed) == ["no fault"]
    assert missing_lines("Doctor:\nMean return", printed) == ["Mean return"]


def test_shell_blocks_share_their_state_and_stop_at_the_first_failure():
    reader = Reader("page.md")
    reader.run(Block("sh", "NAME='two words'; mkdir inner; cd inner", line=1))
    assert reader.run(Block("sh", 'echo "$NAME" "${PWD##*/}"', line=2)) == "two words inner\n"
    with pytest.raises(AssertionError, match=r"page\.md:3 failed"):
        reader.run(Block("sh", "false | cat\ntrue", line=3))
