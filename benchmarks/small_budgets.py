"""PPO's defaults on 3,000 steps of copying the observation, beside Stable-Baselines3's defaults.

The best return is 100. Run it with `python -m benchmarks.small_budgets`.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from statistics import mean

import gymnasium as gym
import stable_baselines3
from stable_baselines3.common import envs
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import keelrl
from benchmarks.tables import table

STEPS, SEEDS, EPISODES = 3000, range(3), 20
TASKS: dict[str, Callable[[], gym.Env]] = {
    "One of 4": partial(envs.IdentityEnv, 4),
    "One of 10": partial(envs.IdentityEnv, 10),
    "Two of 4": partial(envs.IdentityEnvMultiDiscrete, 4),
    "4 bits": partial(envs.IdentityEnvMultiBinary, 4),
    "A number, to within 0.25": partial(envs.IdentityEnvBox, eps=0.25),
}


def keelrl_return(make_env: Callable[[], gym.Env], seed: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        options = {"steps": STEPS, "seed": seed, "workers": 0, "out": f"{scratch}/run"}
        settings = {"final_episodes": EPISODES, "report": False}
        return keelrl.train(make_env, algo="ppo", settings=settings, **options).mean


def sb3_return(make_env: Callable[[], gym.Env], seed: int) -> float:
    """It finishes its last rollout, and so takes 4,096 steps."""
    model = stable_baselines3.PPO("MlpPolicy", make_env(), seed=seed).learn(STEPS)
    return evaluate_policy(model, Monitor(make_env()), EPISODES)[0]


def main() -> None:
    rows = []
    for name, make_env in TASKS.items():
        sides = [[side(make_env, seed) for seed in SEEDS] for side in (keelrl_return, sb3_return)]
        rows.append([name, *(f"**{mean(x):.0f}** ({min(x):.0f} to {max(x):.0f})" for x in sides)])
    print(table(["What is copied", "keelrl", "Stable-Baselines3"], rows))


if __name__ == "__main__":
    main()
