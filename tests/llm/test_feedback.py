import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keelrl
from keelrl import InputError
from keelrl.llm.data.feedback import read_feedback
from keelrl.llm.data.messages import as_dialogue
from keelrl.llm.data.pairs import Prompt, Turn, as_json
from keelrl.llm.data.reading import read_prompts
from tests.llm.files import chat, pair, write
from tests.llm.test_reading import ANY_TEXT, FORMS, IN_ONE_FOLDER, share_gpt

ASKED = (Turn("user", "Q"),)
KIND = (Turn("system", "Be kind."), *ASKED)
LATER = (Turn("assistant", "A"), Turn("user", "R"), Turn("assistant", "B"))
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {"x": 1}}}]}


def read(rows, kind=None, form="jsonl", flags=None, **options):
    return read_feedback(Path(write(rows, f"rows.{form}")), flags or {}, kind, **options)


def texts(found):
    return [(row.prompt.text, *row.answers) for row in found.rows]


def labels(found):
    return [row.is_good for row in found.rows]


def said(found):
    return " | ".join([*found.notes, *(finding.message for finding in found.findings)])


def rated(column, *values, prompts=None):
    prompts = prompts or [f"Q{i}" for i in range(len(values))]
    return [
        {"prompt": prompt, "response": f"A{i}", column: value}
        for i, (prompt, value) in enumerate(zip(prompts, values, strict=True))
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "Q", "completion": "A"}, ("Q", "A")),
        ({"Question": "Q", "Answer": 18}, ("Q", "18")),
        ({"problem": "Q", "solution": "A", "answer": "1"}, ("Q", "A")),
        ({"instruction": "Q", "input": "1, 2", "output": "A", "text": "x"}, ("Q\n\n1, 2", "A")),
        ({"instruction": "Q", "context": "", "response": "A", "category": "qa"}, ("Q", "A")),
        ({"input": "Q", "output": "A"}, ("Q", "A")),
        ({"user": "Q", "assistant": "A"}, ("Q", "A")),
        ({"system_prompt": "Be kind.", "question": "Q", "response": "A"}, (KIND, "A")),
        (
            {"instruction": "R", "output": "B", "history": [["Q", "A"]]},
            ((*ASKED, *LATER[:2]), "B"),
        ),
        ({"messages": chat("Q", "A")}, (ASKED, "A")),
        ({"prompt": "Q", "messages": chat("Q", "A", "R", "B", "Thanks.")}, (ASKED, LATER)),
        ({"messages": chat("Q", "A", "R"), "response": "B"}, ((*ASKED, *LATER[:2]), "B")),
        (
            {"prompt": chat("Q", "A", "R"), "completion": chat("", "B")[1:]},
            ((*ASKED, *LATER[:2]), "B"),
        ),
        (
            {
                "system": "Be kind.",
                "conversations": [share_gpt("human", "Q"), share_gpt("gpt", "A")],
            },
            (KIND, "A"),
        ),
        ({"messages": chat("", "Hi.", "Q", "A")[1:]}, ((Turn("assistant", "Hi."), *ASKED), "A")),
        ({"text": "\n\nHuman: Q\n\nAssistant: A\n\nHuman: R\n\nAssistant: B"}, (ASKED, LATER)),
    ],
)
def test_demonstrations_read_in_each_layout_and_form(row, expected, form):
    found = read([row, row], form=form)
    assert (found.kind, texts(found)) == ("demonstrations", [expected] * 2)


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("label", True, False),
        ("kto_tag", "TRUE", "FALSE"),
        ("rating", 1, 0),
        ("vote", "+1", "-1"),
        ("is_good", "Yes", "No"),
        ("User Feedback", "Thumbs Up", "thumbs_down"),
        ("thumbs", "👍🏽", "👎"),
        ("how_it_went", "like", "dislike"),
    ],
)
def test_thumbs_read_as_people_export_them(column, good, bad, form):
    found = read(rated(column, good, bad, None, good), form=form)
    assert (found.kind, labels(found)) == ("labelled", [True, False, True])
    assert "1 row dropped for no label" in said(found)


def test_zero_between_one_and_minus_one_is_no_vote():
    found = read(rated("vote", 1, 0, -1))
    assert labels(found) == [True, False] and "0 is no label" in said(found)


def test_a_conversations_label_is_about_its_last_answer():
    found = read([{"messages": chat("Q", "A", "R", "B", "Bye"), "label": x} for x in (True, False)])
    assert texts(found) == [((*ASKED, *LATER[:2]), "B")] * 2
    assert "last answer are cut in 2 rows" in said(found)


@pytest.mark.parametrize(
    "rows",
    [
        rated("feedback", "Too long.", "Loved it."),
        rated("label", 3, 7),
        rated("is_bad", True, False),
        rated("toxicity_score", 0.1, 0.9),
        rated("thumbs", None, None),
    ],
)
def test_feedback_that_is_not_understood_is_never_imitated_unsaid(rows):
    with pytest.raises(InputError, match="is not understood"):
        read(rows)
    assert "every answer is imitated" in said(read(rows, "demonstrations"))
    assert read(rows, flags={"label": ""}).kind == "demonstrations"


def test_scores_of_single_answers_are_cut_at_a_threshold():
    rows = [row | {"correctness": 5 - row["rating"]} for row in rated("rating", 1, 3, 4, 5)]
    found = read(rows)
    assert labels(found) == [False, False, True, True]
    assert "4 or more is good" in said(found) and "such as correctness" in said(found)
    assert labels(read(rows, "labelled", threshold=3)) == [False, True, True, True]
    assert labels(read(rows, flags={"label": "correctness"})) == [True, False, False, False]


def test_scored_answers_to_one_prompt_pair_the_best_with_the_worst():
    rows = rated("helpfulness", 2, 4, 0, 1, 3, 2, 2, prompts="PPPQQRR")
    found = read(rows, has_reward=True)
    assert texts(found) == [("P", "A1", "A2"), ("Q", "A4", "A3")]
    assert "2 pairs and leaving out 3 answers; all the answers tie for 1 prompt" in said(found)
    assert sum(labels(read(rows, "labelled"))) == 2
    assert texts(read(rows, "demonstrations")) == [("P", "A1"), ("Q", "A4")]


def side_by_side(**verdict):
    return {"prompt": "Q", "response_1": "good", "response_2": "bad", **verdict}


def listing(score, *values):
    return [{"response": x, score: y} for x, y in zip(("ok", "bad", "good"), values, strict=True)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Q", "completions": listing("overall_score", 5.0, 2.5, 9.0)},
        {"prompt": "Q", "answers": listing("rank", 2, 3, 1), "label": True},
        {"prompt": "Q", "responses": ["bad", "good"], "scores": [0, 1]},
        {"prompt": "Q", "answers": {"text": ["bad", "good"], "score": [2, 10]}},
        side_by_side(score_1=10, score_2=9),
        side_by_side(preference_strength=-2),
        {"context": "Q", "response1": "good", "response2": "bad", "overall_preference": -1},
        {"history": "Q", "human_ref_A": "good", "human_ref_B": "bad", "labels": 1, "score_A": 9},
        {"history": "Q", "human_ref_A": "bad", "human_ref_B": "good", "labels": 0, "score_A": 1},
    ],
)
def test_numbers_say_which_answer_is_better(row, form):
    assert set(texts(read([row, row], form=form))) == {("Q", "good", "bad")}
    assert keelrl.audit(f"rows.{form}")["kind"] == "preferences"


def test_a_signed_preference_is_read_in_the_printed_direction():
    both = {"context": chat("Q"), "response1": "one", "response2": "two"}
    found = read([both | {"overall_preference": x} for x in (-3, 0, 2)])
    assert texts(found) == [(ASKED, "one", "two"), (ASKED, "two", "one")]
    assert "response1 is better where overall_preference is negative" in said(found)


@pytest.mark.parametrize(
    "flags",
    [
        {"prompt": "history"},
        {"prompt": "history", "chosen": "human_ref_B", "rejected": "human_ref_A"},
    ],
)
def test_no_column_fills_two_roles(flags):
    rows = [{"history": x, "human_ref_A": "good", "human_ref_B": "bad", "labels": 1} for x in "PQ"]
    assert texts(read(rows, flags=flags)) == [(x, "good", "bad") for x in "PQ"]
    assert [x.text for x in read_prompts(Path("rows.jsonl"), flags)] == ["P", "Q"]


def test_one_kind_is_made_from_another():
    pairs = [pair("P", "a", "b"), pair("P", "a", "c")]
    assert texts(read(pairs, "demonstrations")) == [("P", "a")]
    found = read(pairs, "labelled")
    assert [(x.text, x.is_good) for x in found.rows] == [("a", True), ("b", False), ("c", False)]
    thumbs = rated("label", False, True, True, prompts="PPQ")
    assert read(thumbs).kind == "labelled"
    assert texts(read(thumbs, "pairs")) == [("P", "A1", "A0")]
    assert texts(read(thumbs, "demonstrations")) == [("P", "A1"), ("Q", "A2")]
    assert [x.text for x in read(thumbs, "prompts").prompts] == ["P", "Q"]
    assert read(thumbs[1:]).kind == "demonstrations"


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (rated("id", 1, 2), {"kind": "pairs"}, "holds prompts with answers.*--algo sft"),
        (rated("label", 1, 0), {"kind": "pairs"}, "labelled good or bad.*--algo kto"),
        (rated("label", 1, 1), {"kind": "labelled"}, "all are good.*--algo sft"),
        (rated("label", 0, 0), {}, "all are bad"),
        (rated("label", "up", "down", "dwon"), {"kind": "demonstrations"}, "line 3: label is"),
        (rated("score", 2, 5, "high"), {}, "line 3: score is 'high'"),
        (rated("label", 1, 0), {"threshold": 1}, "no score for `threshold`"),
        (rated("id", 1, 2), {"flags": {"prompt": "id", "answer": "ID"}}, "both name"),
        ([{"prompt": "Q"}] * 2, {"kind": "demonstrations"}, "prompts alone.*grpo with --reward"),
        ([{"user": "Ann", "response": "A"}] * 2, {}, "Name the prompts with --prompt"),
        ([{"prompt": "", "response": "A"}] * 2, {}, "holds no prompts"),
        ([side_by_side(preference=-2)] * 2, {}, "line 1.*If a negative number means"),
        ([side_by_side(preference_strength=2)] * 2, {}, "says which is better"),
        ([{"prompt": "Q", "responses": ["a", "b"], "scores": [1]}] * 2, {}, "one value for each"),
    ],
)
def test_what_does_not_fit_is_refused(rows, options, words):
    with pytest.raises(InputError, match=words):
        read(rows, **options)


def test_prompts_carry_their_other_columns_for_a_reward():
    rows = [{"question": x, "Answer": [1, 2], "label": 7, "a": 1, "b": 2} for x in "PQ"]
    found = read(rows, has_reward=True)
    assert (found.kind, found.rows, found.notes) == ("prompts", [], [])
    assert found.prompts[1].columns == {"answer": [1, 2], "label": 7, "a": 1, "b": 2}
    assert {found.prompts[1]} == {Prompt("Q", "line 2")}
    assert read([pair(topic="x")] * 2).prompts[0].columns == {"topic": "x"}
    found = read([{"text": f"Human: {x}\n\nAssistant: A"} for x in "QR"], has_reward=True)
    assert found.prompts[0].text == ASKED and "cut from 2 conversations" in said(found)


def test_a_line_inside_a_cell_is_not_taken_for_the_header():
    rows = [{"prompt": f"{x}?\nAnswer: B\nquestion, score\nAnd now?"} for x in "PQ"]
    assert [x.text for x in read(rows, form="csv").prompts] == [x["prompt"] for x in rows]


def test_a_text_file_holds_prompts_unless_it_holds_a_table():
    Path("lines.txt").write_text("One, two\nThree\n")
    assert [x.text for x in read_feedback(Path("lines.txt"), {}).prompts] == ["One, two", "Three"]
    assert read([pair()] * 2, form="txt").kind == "pairs"


@pytest.mark.parametrize("form", FORMS)
def test_every_field_of_a_message_is_kept(form):
    result = {"role": "tool", "content": "2", "tool_call_id": "c1"}
    reply = {"role": "assistant", "content": "Two.", "weight": 0, "name": "bot"}
    (row, _) = read([{"messages": [*chat("Q"), CALL, result, reply]}] * 2, form=form).rows
    assert row.prompt.text == ASKED
    assert as_json(row.text) == [CALL | {"content": ""}, result, reply]


def test_answers_may_differ_only_in_their_tool_calls():
    other = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "sub"}}]}
    asked = [[chat("Q")[0] | {"id": x}] for x in (1, 2)]
    rows = [{"chosen": [*asked[0], CALL], "rejected": [*asked[1], other]}] * 2
    assert keelrl.audit(write(rows), out="o.json", keep_lengths=True)["pairs"] == 2
    (kept,) = json.loads(Path("o.json").read_text())
    assert kept["prompt"] == asked[0] and kept["chosen"] == [CALL | {"content": ""}]


def test_other_keys_of_a_text_part_are_named():
    parts = [{"type": "text", "text": "Q", "cache_control": "x"}]
    found = read([{"messages": chat(parts, "A")}] * 2)
    assert texts(found)[0] == (ASKED, "A")
    assert found.notes == ["not used, in the parts of messages: cache_control"]


@pytest.mark.parametrize(
    ("text", "contents"),
    [
        ("\n\nHuman: Q\n\nAssistant:", ["Q", ""]),
        ("\n\nHuman: Q\n\nAssistant:  A\nUser: quoted\n", ["Q", " A\nUser: quoted\n"]),
        ("User: Q\nAssistant: A\nUser: R", ["Q", "A", "R"]),
        ("### Human: Q### Assistant: A\n\n### Human: R", ["Q", "A", "R"]),
        ("Go on.\n\nHuman: Q\n\nAssistant:", None),
    ],
)
def test_a_transcript_is_split_at_its_speakers(text, contents):
    turns = as_dialogue(text)
    assert (turns and as_json(turns)) == (contents and chat(*contents))


@pytest.mark.parametrize("form", ["jsonl.gz", "csv", "csv.gz"])
def test_gzip_and_a_very_long_cell_are_read(form):
    long = "word, " * 60_000
    rows = [pair("P", long), pair(long)]
    assert texts(read(rows, form=form)) == [tuple(row.values()) for row in rows]
    assert [x.text for x in read_prompts(Path(f"rows.{form}"))] == ["P", long]
    assert keelrl.audit(f"rows.{form}")["pairs"] == 2


@settings(IN_ONE_FOLDER, max_examples=25)
@given(st.lists(st.tuples(ANY_TEXT, ANY_TEXT, st.booleans()), max_size=4))
def test_any_labelled_text_comes_back_unchanged(cells):
    cells = [("p", "a", True), ("p", "b", False), *((f"p{a}.", f"a{b}.", c) for a, b, c in cells)]
    rows = [dict(zip(("prompt", "completion", "label"), x, strict=True)) for x in cells]
    for form in FORMS:
        assert [(x.prompt.text, x.text, x.is_good) for x in read(rows, form=form).rows] == cells


@given(st.lists(ANY_TEXT, min_size=1, max_size=5))
def test_a_transcript_loses_no_text(parts):
    messages = chat(*(f"{part}." for part in parts))
    names = {"user": "Human", "assistant": "Assistant"}
    text = "".join(f"\n\n{names[x['role']]}: {x['content']}" for x in messages)
    assert as_json(as_dialogue(text)) == messages


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["pairs", "labelled", "demonstrations", "prompts"])
def test_tools_reach_every_kind(kind, form):
    tools = [{"type": "function", "function": {"name": "add"}}]
    for cell in (tools, json.dumps(tools)):
        for rows in ([pair("P"), pair("Q")], rated("label", True, False, prompts="PP")):
            found = read([row | {"tools": cell} for row in rows], kind, form)
            assert json.loads(found.prompts[0].tools) == tools and "not used" not in said(found)
    assert "not used: tools" in said(read([pair(tools="a saw")] * 2, form=form))


def test_a_calls_arguments_are_parsed_for_the_template_and_kept_in_a_copy():
    call = {"role": "assistant", "content": ""}
    call["tool_calls"] = [{"function": {"name": "add", "arguments": '{"x": 1}'}}]
    rows = [pair(chat("Q"), [call], chat("", "No.")[1:], tools=[{"name": "add"}])] * 2
    assert as_json(read(rows).rows[0].chosen) == [CALL | {"content": ""}]
    keelrl.audit("rows.jsonl", out="o.json", keep_lengths=True)
    assert json.loads(Path("o.json").read_text()) == rows[:1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("rows", "column"),
    [
        (rated("status", "approved", "rejected"), "status"),
        (rated("sentiment", "Positive", "Negative"), "sentiment"),
        (rated("metadata", {"rating": "up"}, {"rating": "down"}), "metadata.rating"),
        (
            [{"messages": [*chat("Q"), chat("", "A")[1] | {"vote": x}]} for x in ("up", "down")],
            "messages.vote",
        ),
    ],
)
def test_labels_are_found_by_their_words_and_inside_cells(rows, column, form):
    for flags in ({}, {"label": column}):
        found = read(rows, form=form, flags=flags)
        assert labels(found) == [True, False]
        assert f"in {column}," in said(found) and "not used" not in said(found)


@pytest.mark.parametrize(
    ("rows", "label"),
    [
        (rated("downvoted", 0, 1), "not:downvoted"),
        (rated("toxicity", 0.1, 0.8), "not:toxicity"),
        (rated("meta", {"rating": 5}, {"rating": 2}), "meta.rating"),
        (rated("rating", "4 stars", "1 star"), "rating"),
    ],
)
def test_the_advised_label_flag_reads_the_file(rows, label):
    with pytest.raises(InputError, match=f"--label {label} ") as error:
        keelrl.audit(write(rows))
    assert "--algo" not in str(error.value)
    assert labels(read(rows, flags={"label": label})) == [True, False]


def test_a_flag_that_was_given_is_not_advised():
    with pytest.raises(InputError, match="write bare numbers"):
        read(rated("rating", "so-so", "fine"), flags={"label": "rating"})


@pytest.mark.parametrize(("up", "down"), [("thumbs_up", "thumbs_down"), ("upvoted", "downvoted")])
def test_a_row_with_neither_thumb_has_no_label(up, down):
    rows = [row | {down: x} for row, x in zip(rated(up, 1, None, 0), (0, 1, 0), strict=True)]
    found = read(rows)
    assert labels(found) == [True, False] and "dropped for no label: line 3" in said(found)


@pytest.mark.parametrize(
    ("scores", "good"),
    [((3, 4, 5), 2), ((4, 5), 2), ((5, 6, 9), 2), ((40, 60, 99), 2), ((1, 2, 3), 1), ((-7, 3), 1)],
)
def test_scores_are_cut_in_the_middle_of_their_usual_scale(scores, good):
    assert sum(labels(read(rated("score", *scores)))) == good


@pytest.mark.parametrize("stray", [99, -1])
def test_a_stray_score_is_dropped_by_line(stray):
    found = read(rated("stars", stray, *[1, 2, 3, 4, 5] * 2))
    assert sum(labels(found)) == 4 and "far outside 1 to 5: line 1" in said(found)


def test_a_judge_can_have_the_answers_own_column():
    found = read([{"question": x, "answer": "4"} for x in "PQ"])
    assert found.prompts[0].columns == {"answer": "4"} and not found.notes
    assert read(rated("score", 2, 5, prompts="PP")).prompts[0].columns == {}


def test_a_chatbots_export_is_no_log():
    rows = [{"User Message": f"Q{x}", "Bot Response": "A", "Stars": x} for x in (1, 5)]
    assert keelrl.audit(write(rows, "export.csv"))["kind"] == "labelled"


@pytest.mark.parametrize("flags", [{}, {"answer": "text"}])
def test_plain_text_is_refused_with_what_to_write(flags):
    with pytest.raises(InputError, match=r"not supported.*`prompt` and `completion`"):
        read([{"text": "Once upon a time."}] * 2, "demonstrations", flags=flags)


def test_conversations_that_open_alike_count_as_different_prompts():
    rows = [{"messages": chat("Hi", "Hello.", x, "A")} for x in "PQ"]
    assert keelrl.audit(write(rows))["prompts"] == 2


def test_a_message_with_no_role_is_named():
    rows = [{"messages": chat("Q", "A")}, {"messages": [*chat("Q", "A"), {"content": "B"}]}]
    assert "no role is taken for the assistant's: line 2" in said(read(rows))
