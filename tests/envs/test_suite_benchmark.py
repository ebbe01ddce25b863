"""The benchmark on the applied tasks: what it decides to run, and how it tabulates the results."""

from dataclasses import asdict

import pytest

from benchmarks import setups, timed
from benchmarks.suite_score import Scale
from benchmarks.timed_tables import suite_table
from keelrl import InputError


def plan(words, flags=(), results=()):
    return timed.plan(timed.make_parser().parse_args(words.split()), list(flags), list(results))


def test_the_naive_rule_scores_0_and_the_specialist_1():
    assert [Scale(-30, -10).score(x) for x in (-30, -10, -15, -40)] == [0, 1, 0.75, -0.5]


def test_each_task_gets_its_group_s_time_unless_the_flags_give_steps():
    assert [x.time for x in plan("Jobs Reacher-v5 Hopper-v5 --seeds 0")] == ["3m", "2m", "10m"]
    assert [x.time for x in plan("Jobs --seeds 0 --label short", ["--steps", "1k"])] == [None]


def test_what_has_a_result_is_not_run_again():
    first, *others = plan("tuning")
    assert len(others) == 6 * 3 - 1
    assert plan("tuning", results=[asdict(first) | {"return": 0}]) == others


def test_the_peer_s_sac_runs_only_on_continuous_actions():
    trials = plan("Jobs Heater --seeds 0 --sb3 ppo sac")
    assert [(x.env, x.label) for x in trials] == [
        ("keelrl/Jobs-v0", "SB3 PPO"),
        ("keelrl/Heater-v0", "SB3 PPO"),
        ("keelrl/Heater-v0", "SB3 SAC"),
    ]


def test_a_label_keeps_to_its_flags():
    (done,) = plan("Jobs --seeds 0 --label mine", ["--algo", "dqn"])
    with pytest.raises(InputError, match="has other flags"):
        plan("Jobs --label mine", ["--algo", "ppo"], [asdict(done)])


def test_the_median_is_over_the_tasks_means():
    scores = {"Heater": [0.0, 0.2], "Tickets": [0.4, 1.0], "Jobs": [0.9]}
    results = [
        {"label": "keelrl", "env": f"keelrl/{name}-v0", "time": "3m", "seed": seed, "score": score}
        for name, seeds in scores.items()
        for seed, score in enumerate(seeds)
    ]
    assert suite_table(results, "tuning").splitlines()[2:] == [
        "| keelrl/Heater-v0 | 3m | **0.10** (0.00, 0.20) |",
        "| keelrl/Tickets-v0 | 3m | **0.70** (0.40, 1.00) |",
        "| keelrl/Jobs-v0 | 3m | 0.90 |",
        "| Median |  | 0.70 |",
    ]


def test_the_race_s_cost_is_its_gap_to_the_best_candidate_on_the_seeds_that_all_have():
    scores = {"keelrl": [0.9, 0.0], "dqn alone": [0.5], "ppo alone": [0.93]}
    results = [
        {"label": label, "env": "keelrl/Jobs-v0", "time": "3m", "seed": seed, "score": score}
        for label, seeds in scores.items()
        for seed, score in enumerate(seeds)
    ]
    assert setups.choosing_table(results).splitlines()[2:] == [
        "| keelrl/Jobs-v0 | 0.90 | 0.030 | ppo 0.93, dqn 0.50 |"
    ]


def test_ablations_share_the_whole_set_up_and_change_only_their_ingredient(monkeypatch):
    whole = {"algo": "ppo", "settings": {"frame_stack": 8, "previous_action": True}}
    monkeypatch.setattr(setups, "candidates_for", lambda env, time: {"ppo+memory": whole})
    assert [" ".join(x.flags) for x in setups.ablation_trials([setups.HEATER], [0])] == [
        "--algo ppo --set=frame_stack=8 --set=previous_action=True",
        "--algo ppo --set=frame_stack=1 --set=previous_action=False",
        "--algo ppo --set=frame_stack=8 --set=previous_action=False",
    ]
