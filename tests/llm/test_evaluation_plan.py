"""Evaluation is cut to a share of a short run, counted in the tokens that the model reads."""

import json

import pytest
import torch

import keelrl
from keelrl.llm.model import evaluation_plan
from keelrl.llm.model.policy_model import PolicyModel
from tests.llm import files, tiny

SETTINGS = {"precision": "fp32", "device": "cpu", "threads": 1, "report": False}


@pytest.fixture(autouse=True)
def as_if_the_model_were_large(monkeypatch):
    monkeypatch.setattr(evaluation_plan, "FREE_OPERATIONS", 0)


def run_on_pairs(steps, settings=(), **options):
    file = files.write(tiny.polite_rows(3000))
    return keelrl.align(
        tiny.model(), file, steps=steps, settings=SETTINGS | dict(settings), **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dpo", "sft", "kto"])
def test_the_final_test_reads_under_a_third_of_what_training_does(algo, monkeypatch):
    tokens, add_lora, totals = [], PolicyModel._add_lora, {}

    def counting(self, model):
        def count(_, inputs):
            passes = (
                2 if torch.is_grad_enabled() else 1
            )  # a backward pass costs at least a forward one
            tokens.append(passes * inputs[0].numel())

        model.get_input_embeddings().register_forward_pre_hook(count)
        return add_lora(self, model)

    monkeypatch.setattr(PolicyModel, "_add_lora", counting)
    run_on_pairs(120, algo=algo, callbacks=[lambda x: totals.update({x.kind: sum(tokens)})])
    assert 0 < totals["end"] - totals["evaluation"] < totals["evaluation"] / 3


def test_a_limit_that_the_user_set_is_kept_and_an_extended_run_gets_a_larger_test():
    notes = []
    short = run_on_pairs(2, callbacks=[lambda x: notes.extend(x.values.get("notes", []))])
    assert short.summary["sizes"]["test"] == 16 and "--set most_test=600" in "".join(notes)
    longer = keelrl.resume(short, steps=60)
    assert longer.summary["sizes"]["test"] > 16 and longer.summary["sizes"]["selection"] == 8
    chosen = run_on_pairs(2, {"most_test": 100, "generations": 5})
    after = chosen.summary["evaluation"]["after"]
    assert (after["accuracy"]["count"], after["kl"]["count"]) == (100, 10)
    assert "most_test" not in json.loads((chosen.path / "config.json").read_text())["flexible"]
