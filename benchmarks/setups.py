"""What the race of `keelrl train --time` costs, and what each ingredient is worth.

Both train a candidate of the race alone, with the whole time. As in `benchmarks.timed`, results are
stored as they come, and are not run again:

    python -m benchmarks.setups choosing tuning reporting --seeds 0
    python -m benchmarks.setups ingredients
"""

import argparse
import sys
import tempfile
from functools import cache
from statistics import mean
from typing import Any, NamedTuple

import keelrl
from benchmarks import suite_score, timed
from benchmarks.tables import table
from benchmarks.timed_tables import Result, mean_and_seeds
from keelrl.common.formatting import rough

ALONE = " alone"


class Ablation(NamedTuple):
    """A candidate with an ingredient, and the same task without it."""

    ingredient: str
    env: str
    time: str
    candidate: str
    without: dict[str, Any] | str  # the settings that take it out, or another candidate

    @property
    def labels(self) -> tuple[str, str]:
        if isinstance(self.without, str):
            return self.candidate + ALONE, self.without + ALONE
        return self.candidate + ALONE, f"{self.candidate} without {self.ingredient}"


HEATER, TICKETS = "keelrl/Heater-v0", "keelrl/Tickets-v0"
INVENTORY, JOBS = "keelrl/Inventory-v0", "keelrl/Jobs-v0"
CAR, CHEETAH, SWIMMER = "MountainCarContinuous-v0", "HalfCheetah-v5", "Swimmer-v5"
SHORT = "sac+short-horizon"
NO_MEMORY = {"frame_stack": 1, "previous_action": False}
NO_DELAY = {"critic_updates": 1, "train_every": 16, "updates": 4, "tau": 0.02, "alpha": 0.1}
NO_ENTROPY = {"entropy_coef": 0}
NO_SHARED_SEEDS = {"episodes_per_seed": "none"}
ABLATIONS = [
    Ablation("γ from the episodes", TICKETS, "1m", "ppo+order", {"gamma": 0.99}),
    Ablation("memory", HEATER, "1m", "ppo+memory", NO_MEMORY),
    Ablation("the previous action", HEATER, "1m", "ppo+memory", {"previous_action": False}),
    Ablation("held noise", CAR, "1m", "sac+held-noise", {"noise_steps": 1}),
    Ablation("ordered actions", INVENTORY, "1m", "ppo+order", {"ordered_actions": False}),
    Ablation("rows", JOBS, "1m", "ppo+rows", {"rows": False}),
    Ablation("shared episode seeds", TICKETS, "1m", "ppo+order", NO_SHARED_SEEDS),
    Ablation("the entropy bonus", TICKETS, "1m", "ppo+order", NO_ENTROPY),
    Ablation("ARS", SWIMMER, "2m", "ars", "ppo"),
    Ablation("the delayed actor", CHEETAH, "2m", SHORT, NO_DELAY),
    Ablation("the short horizon", CHEETAH, "2m", SHORT, {"gamma": 0.99, "n_step": 3}),
]


@cache
def candidates_for(env: str, time: str) -> dict[str, dict[str, Any]]:
    """The candidates that this command would race, from a run that is stopped at once."""
    with tempfile.TemporaryDirectory() as scratch:
        run = keelrl.train(
            env,
            time=time,
            workers=1,
            out=f"{scratch}/run",
            callbacks=[lambda event: event.stop()],
            settings={"recipe": False, "twin": False},
        )
    return {x["name"]: x for x in run.summary["time"]["choice"]["candidates"]}


def flags_for(candidate: dict[str, Any], changes: dict[str, Any]) -> list[str]:
    pairs = (f"--set={name}={x}" for name, x in (candidate["settings"] | changes).items())
    return ["--algo", candidate["algo"], *pairs]


def choosing_trials(envs: list[str], seeds: list[int]) -> list[timed.Trial]:
    """The race, and each of its candidates alone."""
    trials, time = [], timed.SUITE_BUDGET
    for env in envs:
        arms = {name + ALONE: flags_for(x, {}) for name, x in candidates_for(env, time).items()}
        for label, flags in {timed.KEELRL: [], **arms}.items():
            trials += [timed.Trial(label, env, seed, time, flags) for seed in seeds]
    return trials


def ablation_trials(envs: list[str], seeds: list[int]) -> list[timed.Trial]:
    trials = {}
    for ablation in (x for x in ABLATIONS if x.env in envs):
        candidates = candidates_for(ablation.env, ablation.time)
        whole = candidates[ablation.candidate]
        if isinstance(ablation.without, str):
            less = flags_for(candidates[ablation.without], {})
        else:
            less = flags_for(whole, ablation.without)
        for label, flags in zip(ablation.labels, [flags_for(whole, {}), less], strict=True):
            for seed in seeds:
                trial = timed.Trial(label, ablation.env, seed, ablation.time, flags)
                trials[trial.key] = trial
    return list(trials.values())


def _seeds_of(results: list[Result], label: str, env: str, time: str) -> list[Result]:
    return [x for x in results if (x["label"], x["env"], x["time"]) == (label, env, time)]


def choosing_table(results: list[Result]) -> str:
    """The race beside its best candidate, on the seeds that all of a task's candidates have."""
    rows, time = [], timed.SUITE_BUDGET
    for env in suite_score.TASKS:
        own = [x for x in results if (x["env"], x["time"]) == (env, time)]
        labels = list(dict.fromkeys(x["label"] for x in own if x["label"].endswith(ALONE)))
        scores = {
            label: {x["seed"]: x["score"] for x in own if x["label"] == label}
            for label in [timed.KEELRL, *labels]
        }
        if labels and (seeds := set.intersection(*map(set, scores.values()))):
            means = {label: mean(x[seed] for seed in seeds) for label, x in scores.items()}
            race, labels = means[timed.KEELRL], sorted(labels, key=lambda x: -means[x])
            alone = ", ".join(f"{x.removesuffix(ALONE)} {means[x]:.2f}" for x in labels)
            rows.append([env, f"{race:.2f}", f"{means[labels[0]] - race:.3f}", alone])
    return table(["Task", "With the race", "Its cost", "Each candidate alone"], rows)


def ablation_table(results: list[Result]) -> str:
    rows = []
    for ablation in ABLATIONS:
        arms = [_seeds_of(results, x, ablation.env, ablation.time) for x in ablation.labels]
        if all(arms):
            key, show = ("score", "{:.2f}".format) if "score" in arms[0][0] else ("return", rough)
            cells = [mean_and_seeds(arm, key, show) for arm in arms]
            rows.append([*ablation[:4], *cells])
    return table(["Ingredient", "Task", "Time", "Set-up", "With", "Without"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["choosing", "ingredients", "tables"])
    timed.add_running_options(parser)
    options = parser.parse_args()
    envs = timed.envs_named(options.tasks)
    trials = []
    if options.measure == "choosing":
        trials = choosing_trials(envs or list(suite_score.TASKS), options.seeds)
    if options.measure == "ingredients":
        trials = ablation_trials(envs or [x.env for x in ABLATIONS], options.seeds)
    trials = timed.not_yet_run(trials, timed.read_results(options.results))
    failures = timed.run_trials(trials, options)
    results = timed.read_results(options.results)
    print(choosing_table(results), ablation_table(results), sep="\n\n")
    sys.exit(f"{failures} of {len(trials)} commands failed." if failures else 0)


if __name__ == "__main__":
    main()
