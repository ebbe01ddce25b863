import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from keelrl import InputError
from keelrl.llm.data.pairs import Prompt, Turn
from keelrl.llm.model import generation, packing
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.forward import ForwardPass
from keelrl.llm.model.tokenization import ChatTokenizer, Example
from keelrl.llm.settings import ModelSettings
from tests.llm import tiny

DISTRIBUTED = Distributed(ModelSettings(precision="fp32", device="cpu"))
PLAIN = ChatTokenizer(tiny.tokenizer(), ModelSettings(), 1000)
TEXT = st.text("the cat\n.é", min_size=1, max_size=12)


def encoded(tokenizer, prompt, *answers, is_prefix=False):
    (example,) = tokenizer.encode_examples([Prompt(prompt, "line 1", is_prefix)], [answers])
    return example, [tokenizer.hf_tokenizer.decode(example.prompt + own) for own in example.answers]


@given(TEXT, TEXT, TEXT)
def test_prompt_plus_answer_are_the_whole_texts_own_tokens(prompt, a, b):
    example, _ = encoded(PLAIN, prompt, a, b, is_prefix=True)
    for answer, ids in zip((a, b), example.answers, strict=True):
        assert example.prompt + ids == [*PLAIN.hf_tokenizer(prompt + answer)["input_ids"], 1]


def test_a_token_that_merges_across_the_boundary_is_the_answers_on_both_sides():
    example, _ = encoded(PLAIN, "the ca", "t sat", "b", is_prefix=True)
    assert PLAIN.hf_tokenizer.decode(example.prompt) == "<s>the"


@pytest.mark.parametrize(
    ("options", "prompt", "answer", "expected"),
    [
        ({}, "the cat", "sat", "<s>the cat sat</s>"),
        ({}, "the cat", " sat", "<s>the cat sat</s>"),
        ({}, "<s>the cat\n", "sat</s></s>\n", "<s>the cat\nsat</s>"),
        ({}, (Turn("user", "a"),), "sat", "<s>User: a\n\nAssistant: sat</s>"),
        ({"start": False}, "the cat", "sat", "the cat sat</s>"),
        ({"template": tiny.CHAT}, "a", "sat", "<s><|user|>a<|end|>\n<|assistant|>sat<|end|>"),
        ({"template": tiny.CHAT}, "a", "sat</s>", "<s><|user|>a<|end|>\n<|assistant|>sat<|end|>"),
        ({"template": tiny.CHAT}, "<|user|>a\n", "sat", "<s><|user|>a\nsat</s>"),
        (
            {"template": "{% for m in messages %}{{ m.content }}.{% endfor %}"},
            "a",
            "no",
            "a.no.</s>",
        ),
    ],
)
def test_one_start_token_at_most_and_exactly_one_end(options, prompt, answer, expected):
    tokenizer = ChatTokenizer(tiny.tokenizer(**options), ModelSettings(), 1000)
    assert encoded(tokenizer, prompt, answer, answer)[1][0] == expected


def test_a_prompt_that_merges_away_gets_something_to_start_from():
    tokenizer = ChatTokenizer(tiny.tokenizer(start=False), ModelSettings(), 1000)
    assert encoded(tokenizer, "ca", "t", "b", is_prefix=True)[0].prompt == [1]


def test_a_templates_refusal_names_the_row():
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    tokenizer = ChatTokenizer(tiny.tokenizer(template=template + tiny.CHAT), ModelSettings(), 1000)
    with pytest.raises(InputError, match="line 1: no system"):
        encoded(tokenizer, (Turn("system", "a"), Turn("user", "b")), "c", "d")


@pytest.mark.parametrize(("words", "long", "kept"), [(30, 2, 13), (30, 30, 8), (2, 30, 3)])
def test_a_long_pair_is_cut_with_one_prompt_for_both_answers(words, long, kept):
    tokenizer = ChatTokenizer(tiny.tokenizer(), ModelSettings(), 16)
    example, wholes = encoded(tokenizer, " red" * (words - 1) + " cat", " sat" * long, " ran")
    assert example.was_cut and len(example.prompt) == kept
    assert len(example.prompt + example.answers[0]) == 16
    assert wholes[1].startswith("<s>") and wholes[1].endswith("cat ran</s>")
    assert wholes[0].endswith("</s>") == (long == 2)


@given(
    st.lists(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1), min_size=1)
)
def test_a_packed_token_sees_exactly_its_own_text_so_far(groups):
    packed = packing.pack_shared(groups, pad=9, hidden_size=2)
    ids, width = packed.ids.ravel(), packed.ids.shape[1]
    for text, places in zip([x for own in groups for x in own], packed.places, strict=True):
        assert ids[places].tolist() == text
        assert packed.positions.ravel()[places].tolist() == list(range(len(text)))
        for count, place in enumerate(places, 1):
            seen = np.flatnonzero(packed.visible.reshape(-1, width)[place])
            assert seen.tolist() == (places[:count] % width).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_log_probs_and_gradients_are_the_models_own_however_it_is_packed(kind, monkeypatch):
    monkeypatch.setattr(packing, "MAX_ROW_TOKENS", 24)
    model = AutoModelForCausalLM.from_pretrained(tiny.model(kind)).eval()
    rows = tiny.polite_rows(5)
    rows[3]["prompt"] = rows[0]["prompt"]  # so that packing reorders them
    prompts, answers = [Prompt(x["prompt"], "") for x in rows], [list(x.values())[1:] for x in rows]
    examples, forward_pass = (
        PLAIN.encode_examples(prompts, answers),
        ForwardPass(DISTRIBUTED, PLAIN.pad_id),
    )
    forward_pass.share_if_possible(model, 128, scoring=False)
    assert forward_pass.shares_prefixes == (kind not in ("mistral", "bloom"))

    def alone(prompt, answer):
        logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(-1)[range(len(answer)), answer].sum()

    outputs = forward_pass.token_outputs(model, examples)
    ours = outputs.sum_by_answer(outputs.log_probs())
    theirs = torch.stack([alone(x.prompt, own) for x in examples for own in x.answers])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    weight = model.get_input_embeddings().weight
    gradients = [torch.autograd.grad(x.sum(), weight)[0] for x in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


@pytest.mark.slow
def test_samples_follow_the_model_whatever_its_own_defaults_and_their_batch():
    model = AutoModelForCausalLM.from_pretrained(tiny.model(initializer_range=0.5)).eval()
    model.generation_config.update(suppress_tokens=list(range(200)), repetition_penalty=3.0)
    asked = generation.make_requests([[0, 70]] * 2000, 1, 0)
    apart = ForwardPass(DISTRIBUTED, PLAIN.pad_id)
    counts = np.bincount(np.ravel(generation.sample(model, PLAIN, apart, asked)), minlength=400)
    chances = model(torch.tensor([[0, 70]])).logits[0, -1].softmax(-1).detach().numpy()
    assert np.abs(counts[: len(chances)] / 2000 - chances).max() < 0.03 < chances.max()
    asked = generation.make_requests([[0, 70], [0, 71, 72, 73, 74]], 5, 0)
    together = generation.sample(model, PLAIN, apart, asked)
    assert together == [generation.sample(model, PLAIN, apart, [one])[0] for one in asked]


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2"])
def test_a_shared_prompt_is_read_once_and_finished_answers_leave_the_batch(kind):
    model = AutoModelForCausalLM.from_pretrained(tiny.model(kind)).eval()
    tokenizer = ChatTokenizer(tiny.tokenizer(), ModelSettings(), 128)
    tokenizer.end_ids = list(range(40))  # so that answers end at many different lengths
    prompts = [[0, *range(70, 100)]] * 8 + [[0, 70, 71, 200]] * 8 + [[0]]
    asked = generation.make_requests(prompts, 12, 0)
    apart, shared = (ForwardPass(DISTRIBUTED, tokenizer.pad_id) for _ in range(2))
    shared.share_if_possible(model, 128, scoring=False)
    expected = generation.sample(model, tokenizer, apart, asked)
    shapes = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape))
    assert generation.sample(model, tokenizer, shared, asked) == expected
    assert shapes[:2] == [(1, 32), (17, 1)] and shapes[-1][0] < 12
    assert len(set(map(len, expected))) > 4


def test_a_group_s_answers_stay_in_one_pass_with_one_prompt():
    forward_pass = ForwardPass(DISTRIBUTED, 0)
    forward_pass.shares_prefixes = True
    examples = [Example([index % 2] * 600, [[1] * (10 + index)]) for index in range(6)]
    assert forward_pass.micro_batches(examples, range(6)) == [[5, 3, 1], [4, 2, 0]]
    assert forward_pass.token_count(examples[::2]) == 600 + 10 + 12 + 14


def test_passes_go_by_length_and_keep_to_their_limit():
    examples = [Example([0] * size, [[1]]) for size in (9, 599, 19, 499)]
    assert ForwardPass(DISTRIBUTED, 0).micro_batches(examples, range(4)) == [[1], [3, 2, 0]]
    assert ForwardPass(DISTRIBUTED, 0, micro_batch=2).micro_batches(examples, range(4)) == [
        [1, 3],
        [2, 0],
    ]


def test_the_assistant_s_header_belongs_to_the_prompt_in_training_and_in_generation():
    tokenizer = ChatTokenizer(tiny.tokenizer(template=tiny.CHAT), ModelSettings(), 1000)
    example, _ = encoded(tokenizer, "a", "sat", "ran")
    decode = tokenizer.hf_tokenizer.decode
    assert decode(example.prompt) == "<s><|user|>a<|end|>\n<|assistant|>"
    assert [decode(ids) for ids in example.answers] == ["sat<|end|>", "ran<|end|>"]
    assert tokenizer.encode_prompts([Prompt("a", "line 1")], 5) == [example.prompt]


def test_a_prompt_for_generation_is_cut_to_leave_room_for_the_answer():
    tokenizer = ChatTokenizer(tiny.tokenizer(), ModelSettings(), 16)
    prompts = [Prompt(" red" * 11 + " cat", "line 1"), Prompt(" dog", "line 2")]
    long, short = tokenizer.encode_prompts(prompts, answer_tokens=6)
    decode = tokenizer.hf_tokenizer.decode
    assert (len(long), decode(long)) == (10, "<s>" + " red" * 8 + " cat")
    assert decode(short) == "<s> dog"


def test_a_token_that_merges_only_with_the_rejected_answer_also_leaves_the_prompt():
    example, wholes = encoded(PLAIN, "the ca", "b", "t sat", is_prefix=True)
    assert PLAIN.hf_tokenizer.decode(example.prompt) == "<s>the"
    assert wholes == ["<s>the cab</s>", "<s>the cat sat</s>"]
