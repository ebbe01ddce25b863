"""Counts the cells that the policies of curiosity_alone.toml visit, in their maze and in new ones.

    python examples/studies/new_mazes.py STUDY

It takes each seed's last policy, since the best one was chosen by the reward. Actions are sampled,
as in training, because a deterministic policy that is lost goes round in circles.
"""

import sys
from pathlib import Path

import numpy as np
from mazes import Corridors
from scipy import stats

import keelrl

SEEDS, EPISODES = 10, 20


def cells(act, layouts):
    """The mean number of new cells in an episode, with one episode in each of the layouts."""
    envs = [Corridors(layout) for layout in layouts]
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    total, truncated = 0, [False]
    while not any(truncated):
        steps = map(Corridors.step, envs, act(np.array(observations)))
        observations, rewards, _, truncated, _ = zip(*steps, strict=True)
        total += sum(rewards)
    return total / len(envs)


def report(name, policies):
    print(name)
    for where, layouts in ("its own maze", [0] * EPISODES), ("new mazes", range(1, EPISODES + 1)):
        means = [cells(act, layouts) for act in policies]
        low, high = stats.ttest_1samp(means, 0).confidence_interval()
        print(f"  {where}: {np.mean(means):.1f} ({low:.1f} to {high:.1f})")


def sampler(run, seed):
    policy = keelrl.load(run, seed=seed, which="last")
    return lambda observations: policy.predict(observations)[0]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    report("random", [lambda observations: rng.integers(3, size=len(observations))] * SEEDS)
    for run in sorted(Path(sys.argv[1], "runs").iterdir()):
        report(run.name, [sampler(run, seed) for seed in range(SEEDS)])
