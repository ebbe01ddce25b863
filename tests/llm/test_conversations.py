"""Which tokens of a conversation are learned, and what reaches the chat template."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelrl.llm.data.feedback import Feedback
from keelrl.llm.data.pairs import Answer, Prompt, Turn
from keelrl.llm.model.message_fields import unused_fields
from keelrl.llm.model.tokenization import ChatTokenizer
from keelrl.llm.settings import ModelSettings
from tests.llm import tiny

# It shows tool calls, and moves the system message into the last turn of the user.
MOVING = (
    "{% for m in messages if m.role != 'system' %}<|{{ m.role }}|>"
    "{% if m.role == 'user' and loop.revindex <= 2 %}{{ messages[0].content }} {% endif %}"
    "{{ m.content }}{% for x in m.tool_calls or [] %}{{ x.name }}(){% endfor %}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
CHAT = ChatTokenizer(tiny.tokenizer(template=tiny.CHAT), ModelSettings(), 1000)
CALL = json.dumps({"tool_calls": [{"name": "find"}]})
TRANSCRIPT = Prompt("\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant:", "line 1", True)


def conversation(*texts, first="a"):
    roles = ("assistant", "user")
    turns = [x if isinstance(x, Turn) else Turn(roles[i % 2], x) for i, x in enumerate(texts)]
    return Answer(Prompt((Turn("system", "red"), Turn("user", first)), "line 1"), tuple(turns))


def learned(row, tokenizer=CHAT):
    (example,) = tokenizer.encode_answers([row])
    return tokenizer.hf_tokenizer.decode(example.targets_in(example.answers[0]))


def with_template(template, limit=1000, **settings):
    return ChatTokenizer(tiny.tokenizer(template=template), ModelSettings(**settings), limit)


@given(st.lists(st.text("the cat.é", min_size=1, max_size=8).filter(str.strip), min_size=1))
def test_the_targets_are_the_assistant_s_turns_each_with_its_end(texts):
    texts = texts[: (len(texts) - 1) // 2 * 2 + 1]
    assert learned(conversation(*texts)) == "".join(f"{x}<|end|>" for x in texts[::2])


def test_turns_are_found_in_a_template_that_rewrites_earlier_ones():
    row = conversation(Turn("assistant", "", CALL), Turn("tool", "blue"), "cat", "dog", "sat")
    assert learned(row, with_template(MOVING)) == "find()<|end|>cat<|end|>sat<|end|>"


def test_a_turn_that_the_template_leaves_empty_or_of_weight_0_is_not_learned():
    muted = Turn("assistant", "idiot", '{"weight": 0}')
    row = conversation(Turn("assistant", "", CALL), "dog", muted, "dog", "sat")
    assert learned(row) == "sat<|end|>"


def test_without_a_template_the_user_s_turns_are_still_left_out():
    assert learned(conversation("cat", "dog", "sat"), with_template(None)) == " cat sat</s>"


def test_the_row_s_tools_reach_the_template_or_are_named():
    prompt = Prompt("a", "line 1", tools='[{"name": "find"}]')
    data = Feedback("prompts", [], [prompt], "prompts", [], [])
    showing = with_template("{% for x in tools or [] %}{{ x.name }}{% endfor %}" + tiny.CHAT)
    assert showing.prompt_text(prompt).startswith("find<s>") and not unused_fields(data, showing)
    assert unused_fields(data, CHAT)[0].message.endswith(": tools.")


def test_a_cut_conversation_keeps_the_targets_that_fit():
    row = conversation("cat", " dog" * 50, "sat")
    assert learned(row, with_template(tiny.CHAT, 32)) == "cat<|end|>"


def test_a_transcript_goes_through_the_chat_template():
    (example,) = CHAT.encode_examples([TRANSCRIPT], [(" sat", " ran")])
    decode = CHAT.hf_tokenizer.decode
    assert decode(example.prompt) == (
        "<s><|user|>a<|end|>\n<|assistant|>b<|end|>\n<|user|>c<|end|>\n<|assistant|>"
    )
    assert [decode(ids) for ids in example.answers] == ["sat<|end|>", "ran<|end|>"]
    assert CHAT.encode_prompts([TRANSCRIPT], 5) == [example.prompt]


@pytest.mark.parametrize(
    ("template", "settings"), [(None, {}), (tiny.CHAT, {"transcripts": "text"})]
)
def test_a_transcript_stays_text_without_a_template_or_on_request(template, settings):
    texts = with_template(template, **settings).full_texts(TRANSCRIPT, [" sat"])
    assert texts == [TRANSCRIPT.text + " sat"]


@pytest.mark.parametrize(
    ("template", "severity", "names"),
    [(tiny.CHAT, "warning", "tool_calls and name"), (MOVING, "note", "name")],
)
def test_fields_that_the_template_ignores_are_named(template, severity, names):
    named = Turn("assistant", "sat", '{"name": "Ada", "weight": 1}')
    row = conversation(Turn("assistant", "", CALL), "dog", named)
    data = Feedback("demonstrations", [row], [row.prompt], "conversations", [], [])
    (found,) = unused_fields(data, with_template(template))
    assert (found.severity, found.message.rpartition(": ")[2]) == (severity, f"{names}.")
