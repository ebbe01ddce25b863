"""Atari games, against ALE's own environment."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest

import keelrl
from keelrl.envs.factory import resolve_env

PLAIN = {"repeat_action_probability": 0, "noop_max": 0}


def make(env_id="ALE/MsPacman-v5", **args):
    return resolve_env(env_id, args).make()


def play(env, seed, steps=120):
    """The emulator's memory after some steps of fixed actions."""
    env.reset(seed=seed)
    for step in range(steps):
        env.step(step % env.action_space.n)
    return env.unwrapped.ale.getRAM().tolist()


@pytest.mark.parametrize("env_id", ["ALE/MsPacman-v5", "ALE/Qbert-v5"])
def test_a_step_is_four_of_ales_frames_whatever_was_played_before(env_id):
    ours = make(env_id, **PLAIN)
    play(ours, 1)
    theirs = gym.make(env_id, frameskip=1, repeat_action_probability=0)
    assert (ours.reset(seed=2)[0] == theirs.reset(seed=2)[0]).all()
    total = 0
    for step in range(120):
        screen, reward, *_, info = ours.step(step // 10 % 6)
        screens, rewards, *_, infos = zip(
            *(theirs.step(step // 10 % 6) for _ in range(4)), strict=True
        )
        assert (screen == np.maximum(*screens[2:])).all()
        assert (reward, info) == (sum(rewards), infos[-1])
        total += reward
    assert total > 0


def test_a_seed_repeats_its_game_without_loading_the_rom(monkeypatch):
    env = make()
    monkeypatch.setattr(ale_py.AtariEnv, "load_game", None)
    first, other = play(env, 1), play(env, 2)
    assert play(env, 1) == first != other


def test_a_quarter_of_frames_keep_the_action_before():
    env, given = make(frameskip=1, noop_max=0), []
    game = env.unwrapped
    game.step = lambda action: (given.append(action), 0.0)
    env.reset(seed=0)
    for action in range(4000):
        env.step(action)
    assert 4000 - len(given) < 10  # only the first frames can keep the no-op
    assert np.mean(np.diff(given) == 0) == pytest.approx(0.25, abs=0.02)


def test_the_opening_no_ops_press_nothing_in_a_game_whose_first_action_is_fire():
    env = make("ALE/Backgammon-v5")
    assert env.unwrapped.get_action_meanings()[0] == "FIRE"
    frames = [env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(20)]
    idle = gym.make("ALE/Backgammon-v5", frameskip=1, full_action_space=True)
    start = idle.reset(seed=0)[1]["episode_frame_number"]
    for _ in range(frames[-1] - start):
        idle.step(0)
    assert (env.unwrapped.ale.getRAM() == idle.unwrapped.ale.getRAM()).all()
    assert start <= min(frames) < frames[-1] <= max(frames) <= start + 30


@pytest.mark.parametrize(
    ("env_id", "args", "frames", "limit"),
    [
        ("ALE/Pong-v5", {}, {4}, 27_000),
        ("PongNoFrameskip-v4", {}, {4}, 27_000),
        ("Pong-v4", {}, {2, 3, 4}, 54_000),
        ("ALE/Pong-v5", {"frameskip": 2, "obs_type": "grayscale"}, {2}, 54_000),
        ("ALE/Pong-v5", {"max_episode_steps": 400, "obs_type": "ram"}, {4}, 400),
    ],
)
def test_frames_in_a_step_and_steps_in_an_episode(env_id, args, frames, limit):
    env = make(env_id, **args)
    obs, info = env.reset(seed=0)
    infos = [info, *(env.step(0)[-1] for _ in range(30))]
    assert set(np.diff([x["episode_frame_number"] for x in infos])) == frames
    assert env.spec.max_episode_steps == limit and obs in env.observation_space


def test_a_time_limit_counts_steps_and_not_frames():
    env = make(max_episode_steps=40)
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(40)] == [False] * 39 + [True]


def test_a_game_that_is_lost_terminates_and_ales_limit_truncates():
    env = make("ALE/Breakout-v5")
    env.reset(seed=0)
    while not any(ends := env.step(1)[2:4]):
        pass
    assert ends == (True, False) and env.reset(seed=0)[1]["lives"] == 5
    env = make(max_num_frames_per_episode=42, noop_max=0, max_episode_steps=100)
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(11)][-2:] == [(False, False), (False, True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "args", "is_cut"),
    [
        ("ALE/Breakout-v5", {}, True),
        ("ALE/Breakout-v5", {"max_idle_steps": 0}, False),
        ("ALE/Freeway-v5", {}, False),  # no reward either, but its cars move on
    ],
)
def test_a_game_that_waits_for_a_serve_is_cut_short(env_id, args, is_cut):
    env = make(env_id, **args)
    env.reset(seed=0)
    truncated = [env.step(0)[3] for _ in range(500)]
    assert not any(truncated[:400]) and truncated[-1] == is_cut


def test_a_batch_reports_the_games_own_score():
    batch = make(num_envs=1)
    batch.reset(seed=0)
    assert max(batch.step(np.array([3]))[1][0] for _ in range(120)) == 10


@pytest.mark.parametrize(
    "args",
    [{"frameskip": 0}, {"noop_max": 1.5}, {"repeat_action_probability": 2}, {"obs_type": "x"}],
)
def test_a_bad_argument_is_named(args):
    with pytest.raises(keelrl.InputError, match=f"{next(iter(args))} must be"):
        make(**args)


@pytest.mark.slow
def test_a_game_is_not_blamed_for_its_own_wrapper():
    codes = [x["code"] for x in keelrl.check("ALE/Breakout-v5")["findings"]]
    assert not [code for code in codes if code.startswith("wrapper-")]
