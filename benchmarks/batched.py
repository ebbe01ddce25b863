"""Steps per second of default PPO on a CartPole that is one NumPy program, on one core.

Stable-Baselines3 gets the same simulator and the same settings. So does the compiled loop, with
keelrl's JAX version of CartPole. Run it with `python -m benchmarks.run batched`.
"""

from collections.abc import Callable
from typing import Any

from benchmarks.launch import CORES, run_side
from benchmarks.window import BUDGET

MEMBERS = 256
SIDES = ("keelrl batched", "keelrl compiled", "SB3")
WARM_UP, SECONDS, ROUNDS = 20_000, 5, 3


def steps_per_second(side: str) -> float:
    job = {"algo": "ppo", "env": "CartPole-v1", "steps": BUDGET}
    job |= {"warm_up": WARM_UP, "seconds": SECONDS}
    if side == "SB3":
        return round(run_side("sb3_batched", job | {"settings": _sb3_settings()}, CORES[:1]), 1)
    job["env_args"] = {"num_envs": MEMBERS} if side.endswith("batched") else {}
    job["settings"] = {"n_envs": MEMBERS, "recipe": False}
    return round(run_side("keelrl_speed", job, CORES[:1]), 1)


def in_turns() -> dict[str, list[float]]:
    """The sides take turns, so that a slow minute on the machine does not fall on one alone."""
    rounds = [{side: steps_per_second(side) for side in SIDES} for _ in range(ROUNDS)]
    return {side: [one[side] for one in rounds] for side in SIDES}


def _sb3_settings() -> dict[str, Any]:
    """keelrl's defaults for this task, under SB3's names."""
    from gymnasium.envs.classic_control import CartPoleEnv

    from keelrl.core.algorithms.ppo import PPO
    from keelrl.envs.spaces.actions import ActionCodec
    from keelrl.envs.spaces.observations import ObservationCodec
    from keelrl.envs.spaces.task import Task

    env = CartPoleEnv()
    ours = PPO().prepare(
        Task(ObservationCodec(env.observation_space), ActionCodec(env.action_space))
    )
    model = {
        "n_steps": ours.rollout // MEMBERS,
        "batch_size": ours.batch_size,
        "n_epochs": ours.epochs,
        "learning_rate": ours.lr,
        "ent_coef": ours.entropy_coef,
        "policy_kwargs": {"net_arch": ours.hidden},
    }
    return {"n_envs": MEMBERS, "model": model}


def cells() -> dict[str, Callable[[], Any]]:
    return {"batched": in_turns}
