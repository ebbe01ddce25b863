import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import polars as pl
import pytest
from gymnasium import spaces

import keelrl
from keelrl.common.settings import with_values
from keelrl.core import registry
from keelrl.core.algorithms.cql import CQL
from keelrl.core.algorithms.iql import IQL
from keelrl.core.algorithms.td3_bc import TD3BC
from keelrl.core.maths import losses
from keelrl.offline_rl.dataset import return_weights
from keelrl.offline_rl.ope import models
from keelrl.offline_rl.ope.models import BC_UPDATES
from tests import helpers, toy_envs
from tests.helpers import batch_of, codes, command, context_of, flat, same_bits, task_of, weights
from tests.offline_rl.helpers import offline
from tests.offline_rl.samples import PLAIN, delayed, offers, read

NETWORKS = [algo for algo in registry.OFFLINE if algo != "reward-model"]
CASES = [(algo, continuous) for algo in NETWORKS for continuous in (False, True)]
CASES.remove(("td3-bc", False))


@pytest.fixture(autouse=True)
def _brief_estimates(monkeypatch):
    """These logs have a few states, whose values are fitted long before the usual updates end."""
    monkeypatch.setattr(models, "BC_UPDATES", 500)
    monkeypatch.setattr(models, "FQE_UPDATES", 1000)


def test_the_expectile_at_a_half_is_the_mean_and_rises_towards_the_maximum():
    samples, levels = jnp.array([0.0, 0.0, 3.0]), jnp.linspace(0, 3, 301)
    for level, expected in ((0.5, 1.0), (0.8, 2.0)):
        loss = losses.expectile(samples - levels[:, None], level).sum(1)
        assert levels[loss.argmin()] == pytest.approx(expected)


def test_the_conservative_gap_and_td3_bc_s_cost():
    gap = losses.conservative_gap(all_q=jnp.log(jnp.array([[1.0, 3.0]])), taken_q=jnp.zeros(1))
    assert gap == pytest.approx(np.log(4))
    batch = batch_of(task_of(spaces.Box(-1, 1, (1,))), (2,))
    batch.action.continuous[:] = [[0.5], [0.0]]
    cost = TD3BC(alpha=2.5).actor_loss(jnp.zeros((2, 1)), jnp.array([-1.0, 3.0]), batch)
    assert cost == pytest.approx([1.25 + 0.25, -3.75])  # λ = 2.5 / 2


@pytest.mark.slow
def test_iql_never_asks_q_about_an_action_outside_the_data():
    task, algorithm = task_of(spaces.Discrete(2)), IQL(hidden=(8,), critics=1)
    context, batch = context_of(task), batch_of(task)
    batch.action.discrete[:] = 0

    def after(other_value):
        state = jax.tree.map(np.array, algorithm.init(context))
        for critics in (state.networks.weights["critics"], state.critic_targets):
            critics["params"]["Linear_0"]["bias"][1] = other_value
        policy = jax.jit(lambda x: algorithm.update(x, batch, context).state.policy)(state)
        return flat((policy["actor"], policy["value"]))

    assert np.array_equal(after(0), after(1000))


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "continuous"), [case for case in CASES if case[0] != "dt"])
def test_a_sample_of_zero_weight_changes_nothing(algo, continuous):
    task = task_of(spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2))
    algorithm = with_values(
        registry.instantiate("algorithm", algo), {"hidden": [8], "gate": "learned"}
    )
    algorithm, context = algorithm.prepare(task), context_of(task, update=1)
    update = jax.jit(lambda batch: algorithm.update(algorithm.init(context), batch, context).state)

    def after(weight, change):
        batch = batch_of(task, weight=np.float32([weight, *[1] * 7]))
        batch.obs.features[0] += change
        return flat(update(replace(batch, reward=batch.reward + change * (np.arange(8) == 0))))

    np.testing.assert_allclose(after(0, 0), after(0, 30), atol=1e-6)
    assert not np.allclose(after(1, 0), after(1, 30), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "continuous"), CASES)
def test_all_but_cloning_find_the_rarer_and_better_way_and_export_it(algo, continuous):
    run = offline(delayed(continuous), algo, 1500)
    policy = keelrl.load(run)
    action, is_better = policy([0]), algo != "bc"
    assert (action > 50) == is_better if continuous else action == (15 if is_better else 10)
    assert run.mean is None and run.seeds[0]["return"] is None
    if not continuous:
        assert run.seeds[0]["estimate"] == pytest.approx(1.97 * is_better, abs=0.1)
        policy.reset()
        assert policy.action_labels[policy.probabilities([0]).argmax()] == action
    if algo in ("iql", "td3-bc"):  # CQL's values are biased on purpose
        assert policy.value([0]) == pytest.approx(-1 + 0.99 * 3, abs=0.25)
    session = onnxruntime.InferenceSession(keelrl.export(run, out="policy.onnx")["file"])
    inputs = {x.name: np.zeros((1, x.shape[1]), np.float32) for x in session.get_inputs()}
    exported = session.run(["action"], inputs)[0].item()
    labels = json.loads(session.get_modelmeta().custom_metadata_map["columns"])["actions"][0][
        "labels"
    ]
    assert (labels[exported] if labels else exported) == pytest.approx(action, abs=1e-3)
    if algo == "dt":
        modest, greedy = (keelrl.load(run, target_return=x)([0]) for x in (0, 1e6))
        assert modest < (50 if continuous else 11) < greedy


def test_episodes_are_favoured_by_their_standardised_return():
    log = read(PLAIN)  # two decisions of a return of 4, and three of 3
    ratio = np.exp(0.5 / np.std([4, 4, 3, 3, 3]))
    assert return_weights(log, 0.5) == pytest.approx(
        np.array([ratio, ratio, 1, 1, 1]) / (2 * ratio + 3) * 5
    )


def test_cql_is_strict_only_for_discrete_actions_in_episodes():
    def default(actions, length):
        return CQL().for_log(np.zeros(1), np.array([length])).prepare(task_of(actions)).conservatism

    discrete, continuous = spaces.Discrete(2), spaces.Box(-1, 1, (1,))
    assert (default(discrete, 9), default(discrete, 1), default(continuous, 9)) == (3, 0.2, 0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "cloning"),
    [
        ("bc", {}),
        ("iql", {"beta": 0, "episode_beta": 0}),
        ("cql", {"conservatism": 100, "episode_beta": 0}),
    ],
)
def test_the_gate_alone_turns_cloning_towards_the_better_rows(algo, cloning):
    assert keelrl.load(offline(delayed(False), algo, settings=cloning))([0]) == 10
    run = offline(delayed(False), algo, settings=cloning | {"gate": "learned", "gate_lr": 1e-2})
    assert keelrl.load(run)([0]) == 15 and helpers.metrics(run)[-1]["gate_correlation"] < -0.5


@pytest.mark.slow
def test_resuming_is_exact_and_needs_the_same_log():
    def crash(event):
        if event.kind == "metrics" and event.step >= 150:
            raise InterruptedError

    whole = offline(file := delayed(False), steps=300)
    with pytest.raises(InterruptedError):
        offline(file, steps=300, settings={"checkpoint_seconds": 0}, out="cut", callbacks=[crash])
    pl.read_parquet(file).write_csv("moved.csv")
    delayed(False, good=0.5)
    with pytest.raises(keelrl.InputError, match="has changed"):
        keelrl.resume("cut", workers=0)
    assert same_bits(weights(keelrl.resume("cut", file="moved.csv", workers=0)), weights(whole))


@pytest.mark.slow
def test_from_a_table_to_a_policy_in_its_terms_and_an_estimate_on_unseen_rows():
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in offers().items()]
    done = command("offline", "offers.csv", *flags, "--out", "run", "--json")
    run = json.loads(done.stdout)
    assert (run["algo"], run["appraisal"]["answer"], codes(run)) == (
        "reward-model",
        "better",
        [],
    ), done.stderr
    assert (
        "keelrl offline offers.csv --algo reward-model --obs kind,spend"
        in Path(run["report"]).read_text()
    )
    policy = keelrl.load("run")
    assert (
        policy({"Kind": "new", "spend": 5000, "name": "Ann"}) == "=coupon"
        and policy(["old", 5000]) == "none"
    )
    assert policy.unfamiliar({"Kind": "old", "spend": 5000}) == []
    strange = policy.unfamiliar({"Kind": "lapsed", "spend": 50})
    assert {x["feature"]: x["value"] for x in strange} == {"spend": 50, "kind": "lapsed"}
    batch, _ = policy.predict({"kind": ["new", "old"], "spend": [4900, 5100]}, deterministic=True)
    assert batch.tolist() == ["=coupon", "none"]
    with pytest.warns(UserWarning, match="no such new value of kind"):
        policy({"kind": "vip", "spend": 1})
    shutil.copy("offers.csv", "copy.csv")
    said = command("estimate", "run", "copy.csv").stdout
    assert (
        "on 600 episodes" in said
        and "This policy is better than the policy that made the log" in said
    )
    assert "no environment" in command("eval", "run").stderr
    offers(seed=1)
    assert keelrl.estimate("run", "offers.csv")["episodes"] == 3000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "successor"), [("iql", "iql"), ("bc", "ppo"), ("td3-bc", "td3-bc")]
)
def test_a_recorded_log_is_learned_scored_in_the_environment_and_fine_tuned(algo, successor):
    place = {"env": f"{helpers.ENVS}:Walk", "env_args": {"continuous": True}}
    untrained = helpers.train(place["env"], steps=64, env_args=place["env_args"])
    written = keelrl.record(untrained, out="log.npz", episodes=60, noise=1.0)
    assert keelrl.audit("log.npz")["return"]["mean"] == pytest.approx(written["return"]["mean"])
    run = offline("log.npz", algo, 1500, {"gamma": 0.9}, **place)
    assert (run.mean > -4) == (algo != "bc")
    tuned = keelrl.train(**place, init=run, steps=64, workers=0, settings={"report": False})
    checks = json.loads((tuned.path / "seed-0" / "evaluations.json").read_text())["evaluations"]
    assert tuned.algo == successor
    assert checks[0]["return"] == pytest.approx(run.seeds[0]["selection_return"])


@pytest.mark.slow
def test_a_record_holds_each_action_s_probability_and_never_a_masked_action():
    run = helpers.train(toy_envs.Gated, steps=64)
    keelrl.record(run, out="log.csv", episodes=200, noise=0.4, env=toy_envs.Gated)
    log = pl.read_csv("log.csv")
    assert sorted(log["action_prob"].round(6).unique()) == [0.2, 0.8] and log["action"].min() == 1
    assert (log["action_prob"] < 0.5).mean() == pytest.approx(0.2, abs=0.04)
    with pytest.raises(keelrl.InputError, match="never overwritten"):
        keelrl.record(run, out="log.csv")


@pytest.mark.slow
def test_the_doctor_names_what_goes_wrong_on_a_narrow_log(monkeypatch):
    monkeypatch.setattr(models, "BC_UPDATES", BC_UPDATES)  # it takes long to narrow the fit
    rng, steps = np.random.default_rng(0), np.tile(np.arange(20), 15)
    action = rng.uniform(-0.05, 0.05, 300)
    table = {"episode": np.repeat(np.arange(15), 20), "obs": steps % 2, "action": action}
    pl.DataFrame(table | {"reward": 1 + 10 * action}).write_csv("narrow.csv")
    settings = {"alpha": 1000, "gamma": 0.9, "diagnose": True}
    run = offline("narrow.csv", "td3-bc", 2000, settings, columns={"actions": "-1:1"})
    assert {"too-little-data", "q-inflated", "outside-support", "poor-overlap"} <= set(codes(run))
    assert run.verdict.startswith("Cannot tell") and keelrl.doctor(run)["findings"] == run.findings
    assert "--set alpha=20" in run.findings[codes(run).index("q-inflated")]["advice"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algo": "ppo"}, "not from a log"),
        ({"algo": "td3-bc"}, "Use --algo iql or cql"),
        ({"env": "CartPole-v1"}, "The log has 1 obs column"),
        ({"columns": {"rewrd": "x"}}, "Did you mean 'reward'"),
        ({"settings": {"test_share": 0}}, "test_share above 0"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_exists(options, message):
    with pytest.raises(keelrl.InputError, match=message):
        offline(delayed(False), **options)
    assert not Path("runs").exists()
    with pytest.raises(keelrl.InputError, match="keelrl offline"):
        keelrl.train("CartPole-v1", algo="iql", workers=0)
