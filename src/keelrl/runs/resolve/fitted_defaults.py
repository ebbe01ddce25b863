"""Fits an algorithm's defaults to an environment's measurements.

No value here depends on a clock, so a run by steps still repeats. None gives the policy a memory,
since a program may call the policy without ever resetting it.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from keelrl.common.storage.measurements import EnvMeasurements
from keelrl.envs.spaces.task import Task
from keelrl.runs.config.request import ResolvedRun, TrainRequest
from keelrl.runs.events import JobChannel
from keelrl.runs.measure.discount import USUAL, discount_for
from keelrl.runs.measure.measure_env import measure_env
from keelrl.runs.resolve.new_run import first_inspection, resolve_run

Settings = dict[str, Any]

FEWEST_STEPS = 50_000  # in a run that is worth the steps of a measurement
EPISODES_PER_SEED = 8
WARM_UP_SHARE = 0.1  # of the steps, where rewards are sparse
# At first. A policy that narrows early stops trying the actions that only a few states need.
DISCRETE_ENTROPY = 0.1
CONTINUOUS_ENTROPY, LEAST_ENTROPY = 0.08, 0.03  # the first is divided among the dimensions


def resolve_fitted(channel: JobChannel, request: TrainRequest) -> ResolvedRun:
    """A worker's job: resolve a run by steps whose algorithm the user left open."""
    usual = resolve_run(channel, request)
    config = usual.config
    if config.recipe or config.steps < FEWEST_STEPS or request.env.instance is not None:
        return usual
    inspection = first_inspection(request, {})
    task = inspection.task
    if inspection.n_envs or task.observations.has_images:
        return usual
    measured = measure_env(request.env, task, seconds=math.inf, history=False)
    chosen = fitted_settings(config.algo, task, measured, config.steps, request.settings)
    if measured.ordered_actions:
        chosen["ordered_actions"] = True
    chosen = {
        name: value
        for name, value in chosen.items()
        if name not in request.settings and value != config.settings[name]
    }
    return resolve_run(channel, replace(request, chosen=chosen)) if chosen else usual


def fitted_settings(
    algo: str, task: Task, measured: EnvMeasurements, steps: int, given: Collection[str]
) -> Settings:
    """The settings of "ppo", "sac" or "dqn" for a run of `steps`, beside those `given`."""
    # A horizon that is too short costs more than one that is too long, so γ is only raised.
    settings: Settings = {"gamma": max(discount_for(measured), USUAL)}
    if algo == "ppo":
        return settings | _for_ppo(task, measured, given)
    if algo == "sac":
        settings["anneal_lr"] = True
    if not measured.sparse:
        return settings
    warm_up = min(int(WARM_UP_SHARE * steps), 10_000 if algo == "sac" else 20_000)
    settings |= {"noise_steps": 100, "learning_starts": warm_up}
    return settings | ({"random_steps": warm_up} if algo == "sac" else {"n_step": 5})


def _for_ppo(task: Task, measured: EnvMeasurements, given: Collection[str]) -> Settings:
    # Until the first reward, only the critic's guesses steer the policy. With ReLU they grow with
    # the distance from the states seen, and so can keep it from ever leaving those.
    settings: Settings = {"activation": "tanh" if measured.sparse else "relu"}
    dimensions = task.actions.n_continuous
    if dimensions and task.actions.bounded:
        settings |= {"initial_std": 0.4, "saturation_cost": 0.1}
    if "entropy_coef" not in given:
        entropy = DISCRETE_ENTROPY
        if dimensions:
            entropy = max(CONTINUOUS_ENTROPY / dimensions, LEAST_ENTROPY)
        settings |= {"entropy_coef": entropy, "anneal_entropy": True}
    # Episodes with one seed stay side by side only if all have one length.
    if measured.fixed_length and "n_envs" not in given:
        settings["episodes_per_seed"] = EPISODES_PER_SEED
    return settings
