from pathlib import Path

import pytest

import keelrl
from keelrl.llm.data.agreement import cohen_kappa, krippendorff_alpha
from tests.helpers import codes, command
from tests.llm.files import chat, pair, write


def varied(count=300, chosen="good", rejected="poor"):
    return [pair(f"Question {i}", f"{chosen} {i}", f"{rejected} {i}") for i in range(count)]


def voted(votes, **more):
    answers = {"response_a": "Left.", "response_b": "Right."}
    return [{"prompt": f"Q{i}", **answers, "votes": list(x), **more} for i, x in enumerate(votes)]


def test_kappa_of_a_table_worked_by_hand():
    """70% agree, where chance would give 50%."""
    both = ["aa"] * 20 + ["ab"] * 5 + ["ba"] * 10 + ["bb"] * 15
    assert cohen_kappa(both) == pytest.approx(0.4) and cohen_kappa(["aa"] * 3) is None


def test_alpha_of_krippendorffs_example_with_missing_votes():
    units = "111 2232 3333 3333 2222 1234 4444 1121 2222 555 11 3"
    assert krippendorff_alpha(units.split()) == pytest.approx(0.743, abs=5e-4)


def test_a_sound_file_has_no_findings():
    audit = keelrl.audit(write(varied()))
    assert (audit["kind"], audit["pairs"], codes(audit)) == ("preferences", 300, [])


def test_flaws_are_listed_and_left_out_of_the_cleaned_file():
    rows = varied()
    turned = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in rows[:2]]
    file = write([*rows, rows[0], *turned, pair(chosen="It is so.", rejected="it is  so")])
    audit = keelrl.audit(file, out="clean.jsonl")
    assert audit["duplicates"] == ["line 301"] and audit["near_identical"] == ["line 304"]
    assert audit["contradictions"] == [f"line {x}" for x in (1, 2, 301, 302, 303)]
    again = keelrl.audit("clean.jsonl")
    assert (again["pairs"], codes(again)) == (299, [])
    with pytest.raises(keelrl.InputError, match="exists"):
        keelrl.audit(file, out=file)


def test_length_bias_is_found_and_balanced_away():
    file = write(varied(240, chosen="a long answer") + varied(60, rejected="a long answer"))
    audit = keelrl.audit(file, out="clean.json")
    assert audit["bias"]["length"]["value"] == 0.8 and codes(audit) == ["length-bias"]
    assert keelrl.audit("clean.json")["bias"]["length"]["value"] == 0.5
    assert keelrl.audit(file, out="all.json", keep_lengths=True)["cleaned"]["pairs"] == 300


def test_formatting_and_position_bias_are_found():
    assert codes(keelrl.audit(write(varied(chosen="**ok**", rejected="so  so")))) == [
        "formatting-bias"
    ]
    audit = keelrl.audit(write(voted(["AA"] * 210 + ["BB"] * 90)))
    assert audit["bias"]["position"]["value"] == 0.7 and "position-bias" in codes(audit)


def test_the_majority_decides_and_gold_rows_grade_the_raters():
    file = write(voted(["BBA"] * 6, gold="B") + voted(["ABB", "AB"]))
    audit = keelrl.audit(file, out="o.jsonl", keep_lengths=True)
    assert audit["pairs"] == 7 and audit["dropped_rows"] == {"tie": ["line 8"]}
    assert [x["gold"]["value"] for x in audit["agreement"]["raters"]] == [1, 1, 0]
    assert {"weak-raters", "low-agreement"} <= set(codes(audit))
    assert '"chosen": "Left."' not in Path("o.jsonl").read_text()


def test_counts_of_votes_give_alpha_but_no_raters():
    rows = [row | {"votes": {"A": 3 * (i % 2), "B": 2}} for i, row in enumerate(voted([""] * 2))]
    figures = keelrl.audit(write(rows))["agreement"]
    assert (figures["votes"], figures["kappa"], figures["raters"]) == (7, None, [])
    assert figures["alpha"] == pytest.approx(krippendorff_alpha(["bb", "aaabb"]))


def test_answers_that_differ_in_a_number_are_not_near_identical():
    steps = " ".join(f"step {letter}" for letter in "abcdefghijklmnopqrstuvwxyz")
    rows = [pair(chosen=f"{steps} {a}", rejected=f"{steps} {b}") for a, b in ("12", "xy")]
    assert keelrl.audit(write(rows))["near_identical"] == ["line 2"]


def test_a_row_for_each_vote_may_show_the_answers_either_way():
    shown = [("ann", "x", "y", "A"), ("bo", "y", "x", "B"), ("cy", "y", "x", "A")]
    names = "rater", "answer_a", "answer_b", "choice"
    rows = [{"prompt": "Q", **dict(zip(names, own, strict=True))} for own in shown]
    assert keelrl.audit(write(rows, "votes.csv"), out="o.jsonl")["agreement"]["votes"] == 3
    assert Path("o.jsonl").read_text() == '{"prompt": "Q", "chosen": "x", "rejected": "y"}\n'


def test_the_command_shows_a_raters_name_as_text():
    rows = [row | {"votes": {"\x1b[2J[bold]": "A", "b": "B"}} for row in voted([""] * 6, gold="B")]
    done = command("audit", write(rows))
    assert "Krippendorff" in done.stdout and "[bold]" in done.stdout and "\x1b" not in done.stdout


def test_demonstrations_are_counted_with_their_flaws():
    rows = [{"messages": chat(f"Q{i}", "Four")} for i in range(200)]
    file = write([*rows, rows[0], {"messages": chat("Q")}])
    audit = keelrl.audit(file)
    assert (audit["kind"], audit["good"], audit["prompts"]) == ("demonstrations", 201, 200)
    assert audit["duplicates"] == ["line 201"] and audit["median_length"] == {"good": 4}
    assert codes(audit) == ["dropped-answers", "duplicate-answers"]
    with pytest.raises(keelrl.InputError, match="--out is for pairs"):
        keelrl.audit(file, out="clean.jsonl")


def test_labelled_answers_are_checked_for_balance_length_and_contradictions():
    rows = [{"ask": f"Q{i}", "said": "A long answer", "ok": "yes"} for i in range(280)]
    rows += [{"ask": f"Q{i}", "said": "Curt", "ok": "no"} for i in range(19)]
    file = write([*rows, rows[0] | {"ok": "no"}], "thumbs.csv")
    audit = keelrl.audit(file, columns={"prompt": "ask", "answer": "said", "label": "ok"})
    assert (audit["kind"], audit["good"], audit["bad"]) == ("labelled", 280, 20)
    assert audit["contradictions"] == ["line 2", "line 301"]
    assert (audit["longer_is_good"]["value"], audit["longer_is_good"]["count"]) == (1, 19)
    assert codes(audit) == ["length-bias", "contradictions", "rare-label"]
    shown = command("audit", file, "--prompt", "ask", "--answer", "said", "--label", "ok").stdout
    assert "280 good and 20 bad answers for 280 prompts" in shown and "--algo kto" in shown


def test_text_with_a_reward_is_feedback_unless_it_has_actions():
    rows = [{"prompt": f"Q{i}", "response": f"A{i % 3}", "reward": i % 5} for i in range(20)]
    assert keelrl.audit(write(rows, "scored.csv"))["kind"] == "labelled"
    log = [row | {"obs": i, "action": i % 2} for i, row in enumerate(rows)]
    assert keelrl.audit(write(log, "log.csv"))["kind"] == "log"
