import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import keelrl.tasks  # noqa: F401


@pytest.mark.parametrize("name", ["keelrl/BitFlip-v0", "keelrl/Maze-v0"])
def test_a_task_keeps_to_gymnasium_s_interface(name):
    check_env(gym.make(name).unwrapped)


def test_flipping_the_wrong_bits_reaches_the_goal():
    env = gym.make("keelrl/BitFlip-v0")
    obs, _ = env.reset(seed=0)
    (wrong,) = (obs["achieved_goal"] != obs["desired_goal"]).nonzero()
    outcomes = [env.step(bit)[1:4] for bit in wrong]
    assert outcomes == [(-1, False, False)] * (len(wrong) - 1) + [(0, True, False)]


def test_the_maze_s_shortest_way_has_37_steps_and_only_the_last_pays():
    env, way = (
        gym.make("keelrl/Maze-v0"),
        "vv" + ">" * 8 + "v" * 5 + ">" * 6 + "v" * 5 + ">>>>>vvvvv>",
    )
    env.reset(seed=0)
    assert [env.step("^>v<".index(move))[1:3] for move in way] == [(0, False)] * 36 + [(1, True)]
    assert tuple(env.reset()[0]["observation"]) == tuple(env.step(0)[0]["observation"]) == (0, 0)
