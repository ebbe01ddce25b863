import json
import shutil
import signal
from pathlib import Path

import pytest

import keelrl
from keelrl.runs.studies.grid import expand_grid
from tests.helpers import ROOT, codes, command, same_bits, weights
from tests.runs.studies.helpers import BRIEF, PAID, ended, sweep


def test_a_grid_is_multiplied_with_the_variants():
    found = expand_grid(
        {"hidden": "[8,8], 4", "algo": ["dqn"]}, {"a": {"per": {"alpha": 1}}, "b": {}}
    )
    assert list(found) == [f"{x} hidden={y} dqn" for x in "ab" for y in ("[8,8]", 4)]
    assert found["a hidden=4 dqn"] == {"per.alpha": 1, "hidden": "4", "algo": "dqn"}


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/studies/*.toml")), ids=lambda x: x.stem)
def test_each_classic_experiment_is_accepted_and_its_runs_differ(file, monkeypatch):
    def resolve_only(runner):
        resolved = runner.validate_variants(runner.study.variants)
        configs = [x.config for x in resolved]
        return {"runs": [repr((x.settings, x.addons, x.env_args)) for x in configs]}

    shutil.copytree(file.parent, "examples/studies")  # where the files name their tasks
    monkeypatch.setattr("keelrl.api.studies.run_sweep", resolve_only)
    runs = keelrl.sweep(config=file, workers=0).summary["runs"]
    assert len(set(runs)) == len(runs) > 1


@pytest.mark.slow
def test_each_run_is_what_train_would_give_and_the_better_wins():
    study = sweep(grid={"env_args.wage": [0, 5], "algo": ["q-learning", "sarsa"]})
    alone = keelrl.train(PAID, algo="sarsa", steps=128, seed=2, settings=BRIEF, workers=0)
    assert same_bits(weights(study.runs["env_args.wage=0 sarsa"], 2), weights(alone, 2))
    means = [run.mean for run in study.runs.values()]
    assert means == pytest.approx([1, 1, 6, 6], abs=0.3) and not study.summary["decided"]
    assert "env_args.wage=5 sarsa" in Path(study.summary["report"]).read_text()


@pytest.mark.slow
def test_seeds_are_added_only_where_it_is_undecided():
    variants = {"a": {}, "b": {"gamma": 0.5}, "rich": {"env_args.wage": 5}}
    study = sweep(variants=variants, until_decided=True, max_seeds=9)
    assert [len(run.seeds) for run in study.runs.values()] == [9, 9, 3] and study.winner == "rich"
    assert keelrl.compare(study) == study.summary["comparison"]  # corrected for the looks
    again = keelrl.report(study, plots="plots")
    assert (again["file"], again["verdict"]) == (study.summary["report"], study.verdict)
    assert "9 seeds each, ran out" in Path(again["file"]).read_text()
    assert "keelrl resume" not in str(study.summary["comparison"]["findings"])
    assert "plots/final-returns.png" in again["plots"]
    with pytest.raises(keelrl.InputError, match="rests on its budget"):
        keelrl.resume(study, seeds=12)


@pytest.mark.slow
def test_a_stopped_study_resumes_without_repeating_a_seed():
    first, then, grid = [], [], {"lr": [0.1, 0.2]}
    stop = [lambda x: x.kind == "end" and len(first) == 4 and signal.raise_signal(signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt, match="keelrl resume cut"):
        sweep(grid=grid, out="cut", callbacks=[*ended(first), *stop])
    resumed = keelrl.resume("cut", seeds=4, workers=0, callbacks=ended(then))
    assert sorted(first + then) == [(f"lr={x}", seed) for x in grid["lr"] for seed in range(4)]
    assert resumed.summary["comparison"] == sweep(grid=grid, seeds=4).summary["comparison"]
    with pytest.raises(keelrl.InputError, match="is a study"):
        keelrl.doctor("cut")


@pytest.mark.slow
def test_a_failed_run_is_reported_and_the_rest_go_on():
    Path("study.toml").write_text(
        f'env = "{PAID}"\nalgo = "sarsa"\nsteps = 4000\nseeds = 2\n'
        "[variants.frail]\nenv_args.lasts = 1500\n[variants.a]\n[variants.b]\nlr = 0.1\n"
    )
    flags = [f"--set={name}={x}" for name, x in BRIEF.items()]
    done = command("sweep", "--config", "study.toml", "--workers", 1, "--json", *flags)
    study = json.loads(done.stdout)
    assert (done.returncode, codes(study)) == (1, ["run-failed"]), done.stderr
    assert "frail" in (message := study["findings"][0]["message"]) and "worn out" in message
    assert [x["name"] for x in study["comparison"]["candidates"]] == ["a", "b"]
    later = keelrl.compare(study["study"])
    assert later["verdict"].endswith("That is without frail.") and "left-out" in codes(later)
    assert "No seed of frail" in Path(study["report"]).read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "--grid KEY=A,B,C"),
        ({"grid": {"lr": list(range(10)), "gamma": list(range(10))}}, "has 100"),
        ({"grid": {"lr": "0.1,0.10"}}, "2 times"),
        ({"grid": {"lr": [0.1]}, "variants": {"a": {"lr": 1}, "b": {}}}, "and in the variant a"),
        ({"grid": {"lr": 0.1}}, "a list of values"),
        ({"grid": {"lr": [0.1, -1]}}, "With lr=-1"),
        ({"grid": {"algo": "sarsa,sarza"}}, "Did you mean 'sarsa'"),
        ({"grid": {"lr": [0.1, print]}}, "plain values"),
        ({"variants": {"a/b": {}, "a b": {}}}, "share a folder"),
        ({"grid": {"lr": [0.1, 1]}, "max_seeds": 9}, "budget of --until-decided"),
    ],
)
def test_refusals_come_before_any_folder(options, words):
    with pytest.raises(keelrl.InputError, match=words):
        sweep(**options)
    assert not Path("runs").exists()
