import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import keelrl
from tests.helpers import ROOT, command

HEADER = "state,action,next_state,probability,reward\n"
MACHINE = (ROOT / "examples" / "machine.csv").read_text()
P = '{"P": {"a": {"go": [[1, "b", 3, true]]}, "b": {}}, "start": "a"}'


def solved(text, encoding="utf-8", **options):
    Path("model.txt").write_bytes(text.encode(encoding))
    return keelrl.solve("model.txt", **options)


@given(
    rows=st.lists(st.text(".F#H", min_size=3, max_size=3), max_size=3),
    gap=st.sampled_from([" ", ",", ";", "\t", ", "]),
    encoding=st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_a_map_reads_the_same_however_it_is_saved(rows, gap, encoding):
    rows = ["S.G", *rows]
    saved = "My warehouse\r\n\r\n" + "\r\n".join(gap.join(row.lower()) for row in rows)
    assert solved(saved, encoding)["values"] == solved("\n".join(rows))["values"]


@given(text=st.sampled_from([MACHINE, P, "S.#\n.HG"]), data=st.data())
def test_a_damaged_file_is_solved_or_refused(text, data):
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.text('[]{}",\n-0e#', max_size=2)) + text[at + 1 :]
    with suppress(keelrl.InputError):
        assert solved(damaged, gamma=0.5)["error_bound"] < 1e-6


def test_every_form_of_table_agrees():
    assert solved(MACHINE.replace(",", ";").replace(".", ","))["q"] == solved(MACHINE)["q"]
    rows = [{"state": "a", "action": "go", "next_state": "b", "reward": 3}]
    accented = HEADER + "\u00e9,go,b,0.5,3\ne\u0301,go,b,0.5,3"
    for text in (P, json.dumps(rows), HEADER + "a,go,b,1/4,0\na,go,b,75%,4", accented):
        assert solved(text)["values"] == approx([3, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S..\n.G", "line 2: the row has 2 cells"),
        ("S.x\n..G", "line 1: cell 3 is 'X'"),
        ("S,,G", "a cell is empty"),
        ("S..", "no goal"),
        (("G" * 1001 + "\n") * 1000, "The limits are"),
        (HEADER + "a,x,b,1,0\nb,x,a,0.5,0", "line 3: .* sum to 0.5"),
        (HEADER + "a,x,b,-1,0", "line 2: the probability is -1"),
        (HEADER + "a,x,A,1,0", "line 2: 'A' is also spelled 'a'"),
        ('{"0": {"0": [[1, 5, 0, false]]}}', "no state of P"),
    ],
    ids=range(9),
)
def test_faults_are_named(text, message):
    with pytest.raises(keelrl.InputError, match=message):
        solved(text)


def test_names_stay_text_and_the_written_policy_reads_back():
    Path("m.csv").write_text(HEADER + "=1+1,@go,\x1b[2J,1,3\n=1+1,stay,=1+1,1,0")
    shown = command("solve", "m.csv", "--out", "p.csv").stdout
    assert "\\x1b[2J" in shown and "'=1+1,'@go,3" in Path("p.csv").read_text()
    assert keelrl.solve("m.csv", policy="p.csv")["return"] == 3
    Path("p.csv").write_text("state,action\n=1+1,fly")
    with pytest.raises(keelrl.InputError, match=r"line 2: .* no action 'fly'"):
        keelrl.solve("m.csv", policy="p.csv")
