"""SFT, KTO and GRPO as a user runs them, and the choice among the methods."""

import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import keelrl
from keelrl.analysis.stats.intervals import area_under_curve
from keelrl.llm.data.feedback import read_feedback
from keelrl.llm.data.pairs import Answer, Prompt
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.feedback_learner import FeedbackLearner
from keelrl.llm.model.feedback_metrics import measure_rows
from keelrl.llm.model.loading import find_model
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.scorers import make_scorer
from keelrl.llm.model.tokenization import ChatTokenizer, Example
from keelrl.llm.settings import KTO, SFT, AlignSettings, ModelSettings
from tests.helpers import codes, history, metrics
from tests.llm import files, tiny
from tests.llm.tiny import align

GRPO = {"batch_size": 8, "group_size": 4}


def after(run, name):
    return run.summary["evaluation"]["after"][name]


def demonstrations():
    return [{"prompt": x["prompt"], "completion": x["chosen"]} for x in tiny.polite_rows()]


def labelled(good_every=2, count=240):
    rows = [(row, i % good_every == 0) for i, row in enumerate(tiny.polite_rows(count))]
    return [
        {"prompt": x["prompt"], "completion": x["chosen" if good else "rejected"], "label": good}
        for x, good in rows
    ]


def questions():
    return [{"question": x["prompt"], "answer": "cat", "id": 7} for x in tiny.polite_rows()]


def notes_of(**options):
    notes = []
    run = align(callbacks=[lambda x: notes.extend(x.values.get("notes", []))], **options)
    return run, "\n".join(notes)


@pytest.mark.parametrize(
    ("algo", "rows", "reward"),
    [
        ("dpo", tiny.polite_rows, None),
        ("sft", demonstrations, None),
        ("kto", labelled, None),
        ("grpo", questions, files.vowels),
    ],
)
def test_the_layout_chooses_the_method_whose_result_plain_transformers_loads(algo, rows, reward):
    run, notes = notes_of(
        algo=None, file=files.write(rows()), reward=reward, settings={"report": True}
    )
    assert run.summary["algo"] == algo and f"so the method is {algo}" in notes
    assert "no-diagnosis" not in codes(run) and Path(run.summary["report"]).exists()
    ids = AutoTokenizer.from_pretrained(run.summary["model"])("the cat", return_tensors="pt")
    tuned, untuned = (
        AutoModelForCausalLM.from_pretrained(x)(**ids).logits
        for x in (run.summary["model"], "llama")
    )
    assert (tuned - untuned).abs().max() > 0.01


def test_prompts_alone_ask_for_a_reward():
    Path("prompts.txt").write_text("the cat\nthe dog\nthe mat\n")
    with pytest.raises(keelrl.InputError, match="grpo needs --reward"):
        align(None, file="prompts.txt")


def test_sft_s_loss_is_transformers_own_on_the_assistant_s_turns():
    base = tiny.model(template=tiny.CHAT)
    chats = [files.chat("the dog", "cat sat", "red hill", "please"), files.chat("a", "no")]
    rows = read_feedback(Path(files.write([{"messages": x} for x in chats])), {}).rows
    settings = AlignSettings(lr=0.0, precision="fp32", device="cpu")
    source = find_model(base)
    tokenizer = ChatTokenizer(source.tokenizer, settings, 128)
    policy = PolicyModel(
        source, tokenizer, settings, Distributed(settings), is_reward_model=False, seed=0
    )
    learner = FeedbackLearner(
        policy, SFT(), settings, tokenizer.encode_answers(rows), np.ones(2, bool), 0
    )
    model, words = (x.from_pretrained(base) for x in (AutoModelForCausalLM, AutoTokenizer))

    def total_and_count(messages):
        ids, labels = [words.bos_token_id], [-100]
        for message in messages:
            parts = f"<|{message['role']}|>", f"{message['content']}<|end|>", "\n"
            for place, part in enumerate(parts):
                tokens = words(part, add_special_tokens=False)["input_ids"]
                ids += tokens
                labels += (
                    tokens if (place, message["role"]) == (1, "assistant") else [-100] * len(tokens)
                )
        count = sum(x != -100 for x in labels)
        return model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() * count, count

    total, count = np.sum(list(map(total_and_count, chats)), 0)
    assert learner.learn([0, 1], 0.0)["loss"] == pytest.approx(total / count, abs=1e-5)


@pytest.mark.slow
def test_sft_learns_the_examples_and_its_result_starts_every_other_method():
    run = align("sft", 30, file=files.write(demonstrations(), "examples.jsonl"))
    assert after(run, "log_likelihood_gain")["ci95"][0] > 0.5
    assert "answers more like the examples" in run.verdict
    assert not {"runaway-kl", "length-inflation"} & set(codes(run))
    ids = torch.tensor([[0, 70, 71]])
    start = AutoModelForCausalLM.from_pretrained(run.summary["model"]).model(ids)[0]
    for algo in ("sft", "dpo", "kto", "reward", "rlhf", "grpo"):
        reward = files.vowels if algo in ("rlhf", "grpo") else None
        folder = align(algo, 1, {"lr": 0}, run.path, reward=reward).summary["model"]
        loader = AutoModelForSequenceClassification if algo == "reward" else AutoModelForCausalLM
        assert torch.allclose(loader.from_pretrained(folder).model(ids)[0], start, atol=1e-4), algo


@pytest.mark.slow
@pytest.mark.parametrize("good_every", [2, 6])
def test_kto_learns_from_labels_balanced_or_not(good_every):
    run = align("kto", 40, {"test_share": 0.4}, file=files.write(labelled(good_every)))
    assert after(run, "accuracy")["ci95"][0] > 0.6
    assert run.summary["evaluation"]["before"]["accuracy"]["value"] == 0.5
    assert after(run, "chosen_shift")["value"] > 0 > after(run, "rejected_shift")["value"]
    settings = json.loads((run.path / "config.json").read_text())["settings"]
    assert settings["good_weight"] / settings["bad_weight"] == pytest.approx(
        good_every - 1, rel=0.3
    )


def test_kto_starts_at_one_half_and_random_labels_are_no_gain():
    rows = [
        row | {"completion": row["completion"].replace("idiot", "please")} for row in labelled()
    ]
    run = align("kto", 20, {"good_weight": 1, "bad_weight": 1}, file=files.write(rows))
    assert metrics(run)[0]["loss"] == pytest.approx(0.5, abs=1e-5)
    assert "no-clear-gain" in codes(run)


@pytest.mark.parametrize("flip", [False, True])
def test_kto_s_accuracy_is_the_area_under_the_curve(flip):
    changes, labels = np.array([[3.0], [1], [2], [1], [0]]), [True, True, False, False, False]
    rows = [Answer(Prompt(str(i), ""), "a", good != flip) for i, good in enumerate(labels)]
    found = measure_rows(KTO(), rows, [Example([0], [[1]])] * 5, changes, 0 * changes)["accuracy"]
    assert (found["value"], found["count"]) == (0.25 if flip else 0.75, 2)


@pytest.mark.parametrize(
    ("good", "bad", "lead"), [(30, 30, 0), (60, 8, 0), (60, 8, 1), (10, 10, 2)]
)
def test_the_interval_of_the_area_under_the_curve_covers_the_truth(good, bad, lead):
    rng, is_good = np.random.default_rng(0), np.arange(good + bad) < good
    truth = (1 + math.erf(lead / 2)) / 2
    samples = rng.normal(lead * is_good, size=(1000, good + bad))
    intervals = [area_under_curve(x, is_good, np.arange(good + bad))["ci95"] for x in samples]
    assert 0.935 < np.mean([low <= truth <= high for low, high in intervals]) < 0.995


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["grpo", "dr_grpo"])
def test_grpo_learns_each_row_s_own_answer(loss):
    rng = np.random.default_rng(0)
    words = rng.choice(["cat", "dog"], 200)
    rows = [{"question": f"{tiny.sentence(rng, 4)} {x}", "answer": x} for x in words]
    # It starts from a model that mostly says the wrong word.
    other = {"cat": "dog", "dog": "cat"}
    guesses = [x | {"answer": other[x["answer"]]} if rng.random() < 0.7 else x for x in rows]
    fast = {"lora": False, "lr": 1e-3, "evaluations": 1, "batch_size": 32, "max_new_tokens": 2}
    start = align("sft", 25, fast | {"lr": 1e-2}, file=files.write(guesses, "guesses.jsonl"))

    def is_right(prompt, completion, answer):
        return completion.strip() == answer

    run = align(None, 40, fast | {"loss": loss}, start.path, files.write(rows), reward=is_right)
    assert run.summary["evaluation"]["before"]["reward"]["value"] < 0.5
    assert after(run, "reward")["value"] > 0.9 and after(run, "reward_gain")["ci95"][0] > 0


def test_rewards_get_columns_by_name_and_are_weighted_and_logged_one_by_one():
    seen = []

    def checked(prompt, completion, *, answer, bonus=2):
        seen.append(answer)
        return bonus

    def everything(prompt, answer, **others):
        seen.append(json.dumps(others))
        return 1

    settings = GRPO | {"reward_weights": [1, -0.5, 3]}
    rewards = [files.vowels, checked, everything]
    run, notes = notes_of(
        algo="grpo", file=files.write(questions()), reward=rewards, settings=settings
    )
    assert set(seen) == {"cat", '{"id": 7}'} and "column answer cannot reach everything" in notes
    for row in metrics(run):
        assert (row["reward/checked"], row["reward/everything"]) == (2, 1)
        assert row["reward"] == pytest.approx(row["reward/vowels"] - 1 + 3)
    assert after(run, "reward/checked")["value"] == 2
    shown = run.summary["evaluation"]["generations"][0]
    assert shown["columns"] == "answer: cat; id: 7"
    assert float(shown["after_reward"]) == files.vowels("", shown["after"]) + 2


@pytest.mark.parametrize(
    ("reward", "words"),
    [
        (lambda completion, answer: 1, "would get the prompt as 'completion'"),
        (lambda prompts, completions, **others: [1], "called once for each answer"),
    ],
)
def test_a_reward_that_expects_other_arguments_is_refused(reward, words):
    with pytest.raises(keelrl.InputError, match=words):
        align("grpo", file=files.write(questions()), reward=reward)


def test_conversations_that_open_alike_are_split_apart_and_one_crowded_prompt_is_named():
    chats = [{"messages": files.chat("the", "no", *x.values())} for x in demonstrations()]
    run = align("sft", 1, file=files.write(chats))
    assert run.summary["sizes"] == {"training": 84, "selection": 12, "test": 24}
    # The two held-out parts each take one prompt, with all of its rows.
    crowded = [x | {"prompt": "abc"[i % 3]} for i, x in enumerate(demonstrations())]
    assert "uneven-split" in codes(align("sft", 1, file=files.write(crowded)))


def test_columns_that_no_function_takes_are_named_and_equal_rewards_change_nothing():
    file = files.write(questions())
    run, notes = notes_of(algo="grpo", file=file, reward=lambda prompt, answer: 0.1, settings=GRPO)
    assert "not used: answer and id" in notes and "equal-rewards" in codes(run)
    assert after(run, "kl")["value"] == 0


@pytest.mark.slow
def test_grpo_s_gradient_does_not_depend_on_how_it_is_computed():
    ways = {}, {"micro_batch": 3}, {"gradient_checkpointing": True}, {"share_prompts": False}
    plain, *others = (
        [x["gradient_norm"] for x in metrics(align("grpo", 3, GRPO | own, reward=files.vowels))]
        for own in ways
    )
    assert min(plain) > 0 and others == [pytest.approx(plain, rel=1e-3)] * 3


@pytest.mark.slow
@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("algo", ["sft", "kto", "grpo"])
def test_each_method_takes_a_like_step_in_bf16(algo, lora):
    reward = files.vowels if algo == "grpo" else None
    exact, rounded = (
        metrics(align(algo, 1, {"precision": x, "lora": lora}, reward=reward))[0]["gradient_norm"]
        for x in ("fp32", "bf16")
    )
    # Rounding changes which answers GRPO samples.
    assert rounded == pytest.approx(exact, rel=0.5 if reward else 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["sft", "kto", "grpo"])
def test_a_killed_run_resumes_to_the_same_result(algo):
    options = {"reward": f"{files.__file__}:vowels"} if algo == "grpo" else {}
    whole = align(algo, 5, {"checkpoint_seconds": 0}, **options)
    options |= {"algo": algo, "steps": 5, "out": "killed"}
    options["settings"] = tiny.BRIEF | {"lr": 3e-3, "checkpoint_seconds": 0}
    script = (
        "import os, keelrl\n"
        "kill = lambda x: x.kind == 'metrics' and x.step == 3 and os.kill(os.getpid(), 9)\n"
        f"keelrl.align('llama', 'pairs.jsonl', callbacks=[kill], **{options})"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    steps = []
    resumed = keelrl.resume(
        "killed", callbacks=[lambda x: x.kind == "metrics" and steps.append(x.step)]
    )
    assert steps == [3, 4, 5] and history(resumed) == history(whole)
    assert resumed.summary["evaluation"] == whole.summary["evaluation"]


@pytest.mark.parametrize(("kind", "labels"), [("llama", 1), ("gpt2", 2)])
def test_a_peft_reward_model_scores_as_it_does_in_peft(kind, labels):
    base = tiny.model(kind)
    classifier = AutoModelForSequenceClassification.from_pretrained(base, num_labels=labels)
    config = LoraConfig(task_type="SEQ_CLS", init_lora_weights=False, fan_in_fan_out=kind == "gpt2")
    model = get_peft_model(classifier, config).eval()
    model.save_pretrained("adapter")
    settings = ModelSettings(precision="fp32", device="cpu", reward_label="label_1")
    score = make_scorer("adapter", settings, Distributed(settings))
    ids = AutoTokenizer.from_pretrained(base)("the cat sat</s>", return_tensors="pt")
    logits = model(**ids).logits[0].tolist()
    expected = logits[0] if labels == 1 else logits[1] - logits[0]
    assert score([Prompt("the", "")], ["cat sat"]) == pytest.approx([expected], abs=1e-4)
    assert not math.isclose(expected, 0, abs_tol=1e-3)
    with pytest.raises(keelrl.InputError, match="is a classifier, not a causal"):
        align(base="adapter")
