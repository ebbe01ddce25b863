"""Fine-tune a language model on made-up help-desk pairs, in which a warm answer beats a curt one.

    python examples/support_tone.py [MODEL]                      # every step, in a temporary folder
    python examples/support_tone.py --write-pairs pairs.jsonl    # only write the pairs

--write-chats and --write-thumbs write the same answers as conversations, and as labelled answers.

Fine-tuning needs the llm extra. See docs/guides/from-preferences.md.
"""

import argparse
import json
import random
import tempfile
from itertools import product
from pathlib import Path

import keelrl

THINGS = "order parcel refund invoice password account card voucher subscription printer"
TROUBLES = [
    "Where is my {}?",
    "Something is wrong with my {}.",
    "Can you check my {}?",
    "I need help with my {}.",
    "What happened to my {}?",
    "I have a question about my {}.",
]
GREETINGS = ["", "Hello. ", "Hi! ", "Good morning. ", "Excuse me. "]
WARM = [
    "Of course, I will check your {} now.",
    "Sorry about your {}. Let me look.",
    "Thank you. I am glad to help with the {}.",
]
CURT = [
    "Your {} is not my problem today.",
    "Read the help page about the {}.",
    "Stop asking about the {}. Just wait for it.",
]


def make_pairs():
    rng = random.Random(0)
    for thing, trouble, greeting in product(THINGS.split(), TROUBLES, GREETINGS):
        yield {
            "prompt": greeting + trouble.format(thing),
            "chosen": rng.choice(WARM).format(thing),
            "rejected": rng.choice(CURT).format(thing),
        }


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_pairs(path):
    """Write 300 preference pairs as JSON Lines."""
    write_rows(path, make_pairs())


def write_chats(path):
    """Write 300 conversations, each with a warm answer."""
    roles = {"user": "prompt", "assistant": "chosen"}
    chats = ([{"role": role, "content": x[roles[role]]} for role in roles] for x in make_pairs())
    write_rows(path, ({"messages": chat} for chat in chats))


def write_thumbs(path):
    """Write 300 single answers, of which a quarter are curt and got a thumb down."""
    rows = []
    for index, pair in enumerate(make_pairs()):
        side, thumb = ("chosen", "up") if index % 4 else ("rejected", "down")
        rows.append({"prompt": pair["prompt"], "response": pair[side], "thumb": thumb})
    write_rows(path, rows)


def warmth(prompt, answer):
    """Count the polite words in an answer. This can be given as --judge or as --reward."""
    return sum(word in answer.lower() for word in ("sorry", "thank", "glad", "please", "help"))


def run_every_step(model):
    folder = Path(tempfile.mkdtemp(prefix="support-"))
    write_pairs(pairs := folder / "pairs.jsonl")
    print(f"{pairs}: {keelrl.audit(pairs)['verdict']}", flush=True)
    brief = {"evaluations": 2, "generations": 8, "max_new_tokens": 24}
    run = keelrl.align(model, pairs, judge=warmth, settings=brief, out=folder / "run")
    print(run.verdict)
    for shown in run.summary["evaluation"]["generations"][:2]:
        print("\n{prompt}\n  before: {before!r}\n  after:  {after!r}".format(**shown))
    print(f"\nThe model is in {run.summary['model']}, and the report in {run.summary['report']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fine-tune a language model on made-up pairs.")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    writers = {"pairs": write_pairs, "chats": write_chats, "thumbs": write_thumbs}
    for kind in writers:
        parser.add_argument(f"--write-{kind}", type=Path, metavar="FILE", help="only write these")
    arguments = vars(parser.parse_args())
    if wanted := [kind for kind in writers if arguments[f"write_{kind}"]]:
        for kind in wanted:
            writers[kind](arguments[f"write_{kind}"])
    else:
        run_every_step(arguments["model"])
