import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import keelrl
from keelrl.llm.data.pairs import Prompt
from keelrl.llm.model import memory
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.scorers import CombinedReward, make_scorer
from keelrl.llm.settings import ModelSettings
from tests.helpers import ROOT, codes, command, history, metrics, same_bits
from tests.llm import files, tiny
from tests.llm.tiny import align

SETTINGS = ModelSettings(precision="fp32", device="cpu")
RLHF = {"batch_size": 8, "most_test": 8}
ONLINE = ("rlhf", "grpo")
VOWELS = f"{files.__file__}:vowels"


def tuned_weights(run):
    return load_file(next(Path(run.summary["model"]).glob("*.safetensors")))


def after(run, name):
    return run.summary["evaluation"]["after"][name]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("dpo", {}),
        ("dpo", {"lora": False, "lr": 1e-3}),
        ("simpo", {}),
        ("orpo", {}),
        ("reward", {}),
    ],
)
def test_each_method_learns_the_preference_on_held_out_prompts(algo, settings):
    run = align(algo, 30, settings)
    assert after(run, "accuracy")["ci95"][0] > 0.6 and "learned the preference" in run.verdict
    assert run.summary["evaluation"]["before"]["accuracy"]["value"] == 0.5
    assert run.summary["sizes"] == {"training": 84, "selection": 12, "test": 24}


@pytest.mark.slow
def test_a_model_that_hardly_moved_is_not_said_to_have_learned():
    run = align(settings={"lr": 1e-5}, steps=10)
    assert run.verdict.startswith("It moved the right way, but its answers have hardly changed")
    with pytest.raises(keelrl.InputError, match="cannot be compared"):
        keelrl.compare(run.path, align("rlhf", 1, RLHF, reward=files.vowels).path)


def test_random_labels_are_no_gain():
    rows = [
        row | {"rejected": row["rejected"].replace("idiot", "please")} for row in tiny.polite_rows()
    ]
    run = align(steps=20, file=files.write(rows))
    assert "no-clear-gain" in codes(run) and "learned" not in run.verdict


@pytest.mark.slow
def test_rlhf_raises_the_reward_and_the_penalty_holds_the_kl():
    settings = {"batch_size": 32, "lr": 1e-2, "evaluations": 1, "lora": False, "test_share": 0.5}
    loose, tight = (
        align("rlhf", 25, settings | {"beta": x}, reward=files.vowels) for x in (0.0, 3.0)
    )
    assert after(loose, "reward_gain")["ci95"][0] > 0
    assert after(loose, "kl")["value"] > 2 * after(tight, "kl")["value"]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_first_loss_is_log_2_and_each_reference_is_computed_once(precision, monkeypatch):
    uses, reference = [], PolicyModel.reference
    monkeypatch.setattr(PolicyModel, "reference", lambda self: uses.append(1) or reference(self))
    seen = []
    watch = [lambda event: event.kind == "metrics" and seen.append(len(uses))]
    settings = {"precision": precision, "batch_size": 42, "evaluations": 1}
    run = align(steps=6, settings=settings, callbacks=watch)
    assert metrics(run)[0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    assert seen[0] < seen[1] == seen[-1]


@pytest.mark.slow
def test_accumulating_checkpointing_and_sharing_change_no_loss():
    ways = {}, {"micro_batch": 3}, {"gradient_checkpointing": True}, {"share_prompts": False}
    base = tiny.model("gpt2")  # which has dropout
    plain, *others = ([x["loss"] for x in metrics(align(settings=own, base=base))] for own in ways)
    assert plain[-1] != plain[0] and others == [pytest.approx(plain, abs=1e-4)] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "metric"),
    [("dpo", "loss"), ("kto", "loss"), ("rlhf", "value_loss"), ("grpo", "gradient_norm")],
)
def test_two_processes_give_the_loss_of_one(algo, metric):
    settings, more = RLHF | {"batch_size": 7}, {"reward": VOWELS} if algo in ONLINE else {}
    if algo == "grpo":
        settings |= {"batch_size": 12, "group_size": 4, "micro_batch": 4, "beta": 0.1}
    alone = align(algo, settings=settings, **more)
    flags = [f"--set={name}={x}" for name, x in (tiny.BRIEF | settings | {"lr": 3e-3}).items()]
    flags += [f"--{name}={x}" for name, x in (more | {"algo": algo, "steps": 4}).items()]
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    launch += ["--local-addr=127.0.0.1", "-m", "keelrl", "align", "llama", "pairs.jsonl", "--json"]
    done = subprocess.run([*launch, *flags], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    shared = json.loads(done.stdout)
    one, two = ([row[metric] for row in metrics(x)] for x in (alone, shared["run"]))
    assert two == pytest.approx(one, abs=1e-4) and "2 workers" in done.stderr
    assert shared["score"]["mean"] == pytest.approx(alone.summary["score"]["mean"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("dpo", {}),
        ("orpo", {"lora": False}),
        ("reward", {}),
        ("rlhf", RLHF),
        ("sft", {}),
        ("kto", {"batch_size": 64}),
        ("grpo", RLHF | {"group_size": 4, "minibatches": 2, "beta": 0.1}),
    ],
)
def test_an_interrupted_run_resumes_bit_for_bit(algo, settings):
    more = {"reward": files.vowels} if algo in ONLINE else {}
    whole = align(algo, 6, settings, **more)
    stop = [lambda x: x.kind == "metrics" and x.step == 4 and signal.raise_signal(signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt, match="keelrl resume cut"):
        align(algo, 6, settings, out="cut", callbacks=stop, **more)
    assert "No seed has finished" in keelrl.doctor("cut")["verdict"]
    if more:
        with pytest.raises(keelrl.InputError, match="came from Python"):
            keelrl.resume("cut")
    resumed = keelrl.resume("cut", functions=more)
    assert same_bits(tuned_weights(resumed), tuned_weights(whole))
    assert history(resumed) == history(whole)
    assert resumed.summary["evaluation"] == whole.summary["evaluation"]


@pytest.mark.slow
def test_a_run_is_extended_after_all_has_moved_but_not_on_a_changed_file():
    run = align(settings={"checkpoint_seconds": 0})
    Path("llama").rename("moved")
    Path("pairs.jsonl").unlink()
    with pytest.raises(keelrl.InputError, match="--file"):
        keelrl.resume(run)
    with pytest.raises(keelrl.InputError, match="has changed"):
        keelrl.resume(run, model="moved", file=files.write(tiny.polite_rows(seed=1)))
    (run.path / "seed-0" / "checkpoint.safetensors").write_bytes(b"cut off")
    file = files.write(tiny.polite_rows(), "again.jsonl")
    more = keelrl.resume(run, model="moved", file=file, steps=6, seeds=2)
    assert [seed["steps"] for seed in more.seeds] == [6, 6] and more.summary["score"]["ci95"]
    other = align("simpo", base="moved", file=file, seeds=2)
    assert keelrl.compare(more.path, other.path)["ci95"]


@pytest.mark.slow
@pytest.mark.parametrize("lora", [True, False])
def test_the_result_loads_with_plain_transformers_and_can_be_tuned_on(lora):
    run = align(steps=10, settings={"lora": lora})
    ids = AutoTokenizer.from_pretrained(run.summary["model"])("the cat", return_tensors="pt")
    loaders = [AutoModelForCausalLM, *[AutoPeftModelForCausalLM] * lora]
    tuned = [x.from_pretrained(run.summary["model"])(**ids).logits for x in loaders]
    assert (
        tuned[0] - AutoModelForCausalLM.from_pretrained("llama")(**ids).logits
    ).abs().max() > 0.01
    again = align(steps=1, settings={"lr": 0}, base=run.path)
    tuned.append(AutoModelForCausalLM.from_pretrained(again.summary["model"])(**ids).logits)
    assert all(torch.allclose(own, tuned[0], atol=1e-4) for own in tuned)


@pytest.mark.slow
@pytest.mark.parametrize("template", [None, tiny.CHAT])
def test_a_reward_model_scores_alike_in_training_in_rlhf_and_in_plain_transformers(template):
    run = align("reward", 10, base=tiny.model(template=template))
    folder = run.summary["model"]
    model, words = (
        x.from_pretrained(folder) for x in (AutoModelForSequenceClassification, AutoTokenizer)
    )

    def plain(row, side):
        if not template:
            return model(**words(f"{row['prompt']} {row[side]}", return_tensors="pt")).logits.item()
        chat = [
            {"role": "user", "content": row["prompt"]},
            {"role": "assistant", "content": row[side]},
        ]
        return model(**words.apply_chat_template(chat, return_tensors="pt")).logits.item()

    rows = tiny.polite_rows()
    score = make_scorer(str(run.path), SETTINGS, Distributed(SETTINGS))
    ours = score([Prompt(row["prompt"], "") for row in rows], [row["chosen"] for row in rows])
    assert ours == pytest.approx([plain(row, "chosen") for row in rows], abs=1e-4)
    whole = {"batch_size": 1000, "lr": 0, "test_share": 0.01, "selection_share": 0.01}
    three = rows[:3]
    again = align("reward", 1, whole, base=run.path, file=files.write(three))
    margins = [plain(row, "chosen") - plain(row, "rejected") for row in three]
    assert min(abs(metrics(again)[0]["margin"] - margin) for margin in margins) < 1e-4


def test_of_several_rewards_the_lowest_counts_with_models_centred():
    distributed, prompts, answers = (
        Distributed(SETTINGS),
        [Prompt("the", "")] * 3,
        ["cat", "dog sat", "no"],
    )
    model = make_scorer(tiny.model(labels=["negative", "positive"]), SETTINGS, distributed)
    function = make_scorer(lambda _, answer: -9 if answer == "no" else 9, SETTINGS, distributed)
    lowest = CombinedReward({"model": model, "function": function}, None)
    lowest.centre(prompts, answers)
    centred = model(prompts, answers) - model(prompts, answers).mean()
    assert lowest(prompts, answers)["reward"] == pytest.approx([*centred[:2], -9])


@pytest.mark.slow
def test_a_reward_that_a_judge_dislikes_is_caught_with_the_model_at_the_turn():
    def judge(prompt, answer):
        return -abs(files.vowels(prompt, answer) - 2.5)

    settings = {"beta": 0, "batch_size": 16, "lr": 1e-2, "evaluations": 10, "selection_share": 0.4}
    run = align("rlhf", 40, settings | {"lora": False}, reward=files.vowels, judge=judge)
    (found,) = [x for x in run.findings if x["code"] == "overoptimised"]
    turn = run.seeds[0]["model_at_turn"]
    assert 0 < found["steps"][0] < 40 and turn in found["advice"] and "damaged" in run.verdict
    assert not same_bits(load_file(Path(turn, "model.safetensors")), tuned_weights(run))


def test_far_too_high_a_learning_rate_is_blamed():
    run = align(steps=20, settings={"lr": 0.1})
    assert {"perplexity-rose", "runaway-kl"} & set(codes(run))
    assert run.findings[0]["change"] == {"lr": 1e-4}


def test_cut_pairs_are_counted_and_those_left_alike_are_dropped():
    long = {"prompt": "the", "chosen": "cat " * 50 + "sat", "rejected": "cat " * 50 + "ran"}
    file = files.write([long, long | {"rejected": "no"}, *tiny.polite_rows()])
    messages = [x["message"] for x in align(file=file, settings={"max_length": 32}).findings]
    assert "2 pairs had to be cut to 32 tokens: line 1 and line 2." in messages
    assert "1 pair dropped, for the same tokens in both answers: line 1." in messages


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"algo": "dop"}, "Did you mean 'dpo'"),
        ({"algo": "ppo"}, "use rlhf"),
        ({"algo": "rlhf"}, "needs --reward"),
        ({"algo": "dr-grpo"}, "loss=dr_grpo"),
        ({"algo": "grpo", "reward": lambda prompt, answer, gold: 1}, "no column 'gold'"),
        ({"algo": "grpo", "reward": VOWELS, "settings": {"batch_size": 12}}, "multiple of group"),
        ({"algo": "grpo", "reward": VOWELS, "settings": {"reward_weights": "1,2"}}, "one weight"),
        ({"algo": "kto", "settings": {"batch_size": 1}}, "at least 2"),
        ({"algo": None, "reward": VOWELS}, "so the method is dpo. --reward is for"),
        ({"reward": files.vowels}, "--reward is for --algo rlhf"),
        ({"algo": "rlhf", "reward": "llama"}, "gives no scores"),
        ({"algo": "rlhf", "reward": lambda answer: 1}, r"must take \(prompt, answer\)"),
        ({"algo": "rlhf", "reward": "labelled"}, "reward_label"),
        ({"settings": {"learning_rate": 1}}, "Use 'lr'"),
        ({"settings": {"beta": -1}}, "above 0"),
        ({"settings": {"max_length": 500}}, "at most 128"),
        ({"settings": {"template": "chat"}}, "no chat template"),
        ({"base": "./missing"}, "does not exist"),
        ({"base": "pairs.jsonl"}, "The model comes first"),
        ({"base": "labelled"}, "not a causal language model"),
        ({"base": "."}, "Cannot load the model"),
    ],
)
def test_refusals_come_before_any_folder(options, words):
    tiny.model(labels=["cat", "dog"], folder="labelled"), tiny.model()
    with pytest.raises(keelrl.InputError, match=words):
        align(**options)
    assert not Path("runs").exists()


def test_a_run_that_would_not_fit_is_refused_with_its_estimate(monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: memory.LIBRARIES + 1e6)
    with pytest.raises(keelrl.InputError, match=r"needs about 0\.\d GB.*gradient_checkpointing"):
        align()


def test_a_failing_reward_is_shown_and_kept_for_the_doctor():
    with pytest.raises(keelrl.RunError, match="ZeroDivisionError"):
        align("rlhf", reward=lambda prompt, answer: 1 / 0, out="run")
    assert codes(keelrl.doctor("run")) == ["seed-failed"]


def test_a_failing_report_does_not_cost_the_diagnosis(monkeypatch):
    monkeypatch.setattr("keelrl.llm.report.align_report", lambda *_: 1 / 0)
    run = align(steps=1, settings={"report": True})
    assert run.verdict and "no-diagnosis" in codes(run) and run.summary["report"] is None


@pytest.mark.slow
def test_the_command_its_report_and_what_a_model_is_not_for():
    rows = [row | {"prompt": f"<script>\x1b[2J{row['prompt']}"} for row in tiny.polite_rows()]
    flags = [f"--set={name}={x}" for name, x in (tiny.BRIEF | {"report": True}).items()]
    done = command("align", tiny.model(), files.write(rows), "--steps", 3, "--out", "run", *flags)
    assert done.returncode == 0 and "preference accuracy" in done.stdout, done.stderr
    assert "GB of memory" in done.stderr and "Warning:" not in done.stderr
    page = Path("run/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    shutil.rmtree("llama")
    assert keelrl.report("run", plots="plots")["plots"]
    with pytest.raises(keelrl.InputError, match="Transformers loads it"):
        keelrl.load("run")


def test_without_the_extra_audit_works_and_align_says_what_to_install():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'jax']))\n"
        "import keelrl; print(keelrl.audit('pairs.jsonl')['pairs'])\n"
        "keelrl.align('model', 'pairs.jsonl')"
    )
    files.write(tiny.polite_rows())
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "120\n" and "needs keelrl's llm extra" in done.stderr


@pytest.mark.slow
def test_the_guide_s_example_runs():
    example = [sys.executable, ROOT / "examples" / "support_tone.py", tiny.model()]
    own = {"TMPDIR": str(Path.cwd()), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(example, capture_output=True, text=True, env=os.environ | own)
    assert "fit to learn from" in done.stdout and "accuracy is" in done.stdout, done
