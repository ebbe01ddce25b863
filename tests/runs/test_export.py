import gymnasium as gym
import imageio_ffmpeg
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from gymnasium import spaces
from PIL import Image

import keelrl
from tests import toy_envs
from tests.helpers import MIXED, NESTED, PICTURE, VECTOR, assert_same_actions, train
from tests.toy_envs import Strict

MULTI = spaces.Tuple(
    [spaces.MultiDiscrete([[2], [5]]), spaces.MultiBinary(2), spaces.Box(0, 9, (1,), int)]
)
SCREEN = spaces.Box(0, 255, (30, 25, 3), np.uint8)
KINDS = {
    "box": (lambda: gym.make("Pendulum-v1"), "sac", {}),
    "discrete": (
        lambda: gym.make("CartPole-v1"),
        "dqn",
        {"dueling": True, "noisy": True, "layer_norm": True},
    ),
    "tuple": (lambda: gym.make("Blackjack-v1"), "ppo", {"activation": "silu"}),
    "masked": (lambda: gym.make("Taxi-v4"), "dqn", {}),
    "offset": (
        lambda: Strict(spaces.Discrete(5, start=10), spaces.Discrete(2, start=10)),
        "ppo",
        {},
    ),
    "nested-mixed": (lambda: Strict(NESTED, MIXED), "ppo", {"previous_action": True}),
    "multi": (lambda: Strict(VECTOR, MULTI), "ppo", {}),
    "float64": (
        lambda: Strict(spaces.Box(0, 1, (), np.float64), spaces.Box(-0.1, 0.1, (), np.float64)),
        "ppo",
        {"lr": 0.1},
    ),
    "large-units": (lambda: toy_envs.Walk(True, 1e5, 300), "sac", {}),
    "recurrent": (lambda: toy_envs.Walk(True), "ppo", {"recurrent": True, "frame_stack": 2}),
    "recurrent-masked": (toy_envs.Gated, "ppo", {"recurrent": True}),
    "image-and-vector": (lambda: Strict(PICTURE, VECTOR), "sac", {"frame_stack": 2}),
    "shrunk-image": (
        lambda: Strict(SCREEN, spaces.Discrete(4)),
        "ppo",
        {"image_size": 12, "grayscale": True, "frame_stack": 3},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_onnx_runtime_gives_the_loaded_policy_s_actions(kind):
    make, algo, settings = KINDS[kind]
    assert_same_actions(train(make, algo, 192, {"lr": 1e-2, **settings}), make(), 300)


class Residual(nn.Module):
    hidden: tuple

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(self.hidden[0])(x)
        return x + nn.Dense(self.hidden[0])(nn.gelu(nn.LayerNorm()(x)))


@pytest.mark.slow
def test_a_user_s_network_trains_loads_and_exports():
    run = train("Pendulum-v1", "sac", network=Residual)
    with pytest.raises(keelrl.InputError, match="network="):
        keelrl.load(run)
    assert_same_actions(run, gym.make("Pendulum-v1"), 50, network=Residual)


class Shuffled(nn.Module):
    hidden: tuple

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(6)(x)
        return jnp.tile(x[..., ::2], 2) + jnp.flip(x, -1) * x[..., np.array([0, 0, 5, 1, 2, 2])]


class Sorted(nn.Module):
    hidden: tuple

    @nn.compact
    def __call__(self, x):
        return jnp.sort(nn.Dense(6)(x))


@pytest.mark.slow
def test_any_rearrangement_exports_and_an_unknown_operation_is_named():
    run = train("Pendulum-v1", network=Shuffled, settings={"lr": 0.1})
    assert_same_actions(run, gym.make("Pendulum-v1"), 20, network=Shuffled)
    with pytest.raises(keelrl.InputError, match="operation 'sort'"):
        keelrl.export(train("Pendulum-v1", network=Sorted), out="sorted.onnx", network=Sorted)


@pytest.mark.slow
def test_videos_need_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    run = train(toy_envs.Catch, steps=64, env_args={"zoom": 3})
    assert (
        keelrl.evaluate(run, episodes=1, video="a/b.gif", workers=0).summary["video"]["frames"] == 7
    )
    with Image.open("a/b.gif") as gif:
        assert (gif.n_frames, gif.size) == (7, (21, 21))
    video = keelrl.evaluate(train("CartPole-v1"), episodes=1, video="pole.mp4").summary["video"]
    assert imageio_ffmpeg.count_frames_and_secs("pole.mp4")[0] == video["frames"] > 5


def test_an_environment_that_cannot_draw_is_told_how():
    with pytest.raises(keelrl.InputError, match="render_mode"):
        keelrl.evaluate(train(toy_envs.Walk), video="walk.gif", workers=0)


@pytest.mark.slow
def test_a_carry_that_only_explores_is_no_input():
    run = train(toy_envs.Walk, "ddpg", 64, {"noise": "ou"}, env_args={"continuous": True})
    exported = keelrl.export(run, out="policy.onnx")
    assert [[x["name"] for x in exported[side]] for side in ("inputs", "outputs")] == [
        ["obs"],
        ["action"],
    ]
