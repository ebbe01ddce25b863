"""The results of `benchmarks.timed` as Markdown tables: a row for each task, a column per label."""

from collections import defaultdict
from collections.abc import Callable
from statistics import mean, median
from typing import Any

from benchmarks.tables import table
from keelrl.common.formatting import rough
from keelrl.tasks import SUITE

Result = dict[str, Any]
Rows = dict[tuple[str, str | None], dict[str, list[Result]]]  # by task and time, then by label

# The return that each task should reach, by the time that it gets.
TARGETS = {
    "2m": {
        "MountainCarContinuous-v0": 90,
        "MountainCar-v0": -110,
        "popgym-PositionOnlyCartPoleEasy-v0": 0.95,
        "popgym-RepeatPreviousEasy-v0": 0.9,
        "Reacher-v5": -5,
    },
    "10m": {
        "Swimmer-v5": 300,
        "BipedalWalker-v3": 280,
        "Hopper-v5": 3000,
        "Walker2d-v5": 3000,
        "HalfCheetah-v5": 7000,
    },
}


def _as_rows(results: list[Result]) -> tuple[Rows, list[str]]:
    rows: Rows = defaultdict(lambda: defaultdict(list))
    for result in results:
        rows[result["env"], result["time"]][result["label"]].append(result)
    return rows, list(dict.fromkeys(result["label"] for result in results))


def mean_and_seeds(seeds: list[Result], key: str, show: Callable[[float], str]) -> str:
    values = [seed[key] for seed in sorted(seeds, key=lambda seed: seed["seed"])]
    if len(values) < 2:
        return "".join(map(show, values))
    return f"**{show(mean(values))}** ({', '.join(map(show, values))})"


def suite_table(results: list[Result], half: str) -> str:
    """Scores from 0 to 1. The median is given only where a column has every row."""
    envs = [task.id for task in SUITE if task.half == half]
    rows, labels = _as_rows([x for env in envs for x in results if x["env"] == env])
    show = "{:.2f}".format
    lines = [
        [env, time or "", *(mean_and_seeds(own[x], "score", show) for x in labels)]
        for (env, time), own in rows.items()
    ]
    if len(rows) > 1:
        columns = [[own[label] for own in rows.values()] for label in labels]
        medians = [
            show(median(mean(x["score"] for x in seeds) for seeds in column)) if all(column) else ""
            for column in columns
        ]
        lines.append(["Median", "", *medians])
    return table([f"The {half} half", "Time", *labels], lines)


def return_table(results: list[Result]) -> str:
    rows, labels = _as_rows([x for x in results if "score" not in x])
    lines = []
    for (env, time), own in rows.items():
        target = TARGETS.get(time, {}).get(env)
        cells = [mean_and_seeds(own[label], "return", rough) for label in labels]
        lines.append([env, time or "", f"{target:,}" if target else "", *cells])
    return table(["Return", "Time", "Target", *labels], lines)


def effort_table(results: list[Result]) -> str:
    def cell(seeds: list[Result]) -> str:
        algos = " or ".join(sorted({x["algo"] for x in seeds}))
        steps, seconds = mean(x["steps"] for x in seeds), max(x["seconds"] for x in seeds)
        return f"{algos}, {steps / 1000:,.0f}k, {seconds:.0f} s"

    rows, labels = _as_rows(results)
    lines = [
        [env, time or "", *(cell(own[x]) if own[x] else "" for x in labels)]
        for (env, time), own in rows.items()
    ]
    return table(["Algorithm, mean steps, longest command", "Time", *labels], lines)


def timed_tables(results: list[Result]) -> str:
    halves = [suite_table(results, half) for half in ("reporting", "tuning")]
    return "\n\n".join(filter(None, [*halves, return_table(results), effort_table(results)]))
