"""Results as the Markdown tables of docs/results/*.md. What has not been measured is left out."""

from collections.abc import Iterable
from functools import partial
from statistics import geometric_mean, mean, median
from typing import Any

from benchmarks import batched, equal_settings, scores, time_to_score
from benchmarks.protocol import SEEDS, TASKS
from keelrl.common.formatting import rough

Results = dict[str, Any]


def table(header: Iterable[str], rows: list[list[str]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def race_table(results: Results) -> str:
    rows = []
    for name, task in TASKS.items():
        races = [results.get(f"race/{name}/{side}") for side in time_to_score.SIDES]
        if any(races):
            rows.append([name, task.algo.upper(), *(_race_cell(x) if x else "" for x in races)])
    return table(["Task", "Algorithm", *time_to_score.SIDES], rows)


def _race_cell(race: dict[str, Any]) -> str:
    if race["passed"] < SEEDS:
        return f"over {race['seconds']:,.0f} s ({race['passed']} passed)"
    return f"{race['seconds']:,.1f} s ({mean(race['steps']) / 1000:,.0f}k)"


def ratio_table(results: Results) -> str:
    """How many times sooner keelrl is than each peer: the geometric mean, and the worst task."""
    rows = []
    for peer in time_to_score.PEERS:
        row = []
        for side in (time_to_score.CACHED, time_to_score.FIRST_RUN):
            pairs = {
                name: (own, other)
                for name in TASKS
                if (own := results.get(f"race/{name}/{side}"))
                and (other := results.get(f"race/{name}/{peer}"))
            }
            if pairs:
                worst = min(pairs, key=lambda name: _speed_up([pairs[name]]))
                overall = _bounded_speed_up(list(pairs.values()))
                row += [f"**{overall}**", f"{_bounded_speed_up([pairs[worst]])} on {worst}"]
        if len(row) == 4:
            rows.append([peer, str(len(pairs)), *row])
    return table(["Against", "Tasks", "Cached", "Worst task", "First run", "Worst task"], rows)


def _speed_up(pairs: list[tuple[Results, Results]]) -> float:
    return geometric_mean(other["seconds"] / own["seconds"] for own, other in pairs)


def _bounded_speed_up(pairs: list[tuple[Results, Results]]) -> str:
    """A side with a seed that never passed would have needed longer, so the ratio is a bound."""
    own_failed, other_failed = (
        any(race["passed"] < SEEDS for race in side) for side in zip(*pairs, strict=True)
    )
    if own_failed and other_failed:
        return "unknown"
    return f"{'under ' * own_failed}{'over ' * other_failed}{_speed_up(pairs):.1f}×"


def speed_table(results: Results) -> str:
    rows = []
    for width in equal_settings.WIDTHS:
        peer = [results.get(f"speed/{width}/{algo}/SB3") for algo in equal_settings.ENVS]
        for side in equal_settings.SIDES:
            own = [results.get(f"speed/{width}/{algo}/{side}") for algo in equal_settings.ENVS]
            if all(own) and all(peer):
                ratio = geometric_mean(own) / geometric_mean(peer)
                speeds = [f"{speed:,.0f}" for speed in own]
                rows.append([f"{width}×{width}", side, *speeds, f"**{ratio:.1f}×**"])
    return table(["Width", "", *map(str.upper, equal_settings.ENVS), "Against SB3"], rows)


def score_table(results: Results) -> str:
    rows = []
    for arguments, target in scores.TARGETS.items():
        if score := results.get(f"score/{arguments}"):
            interval = "{:.4g} to {:.4g}".format(*score["ci95"]) if score["ci95"] else "none"
            figures = [f"{score['mean']:.4g}", interval, f"{score['worst']:.4g}", str(target or "")]
            rows.append([f"`{arguments}`", *figures, f"{score['steps']:,}"])
    header = ["`keelrl train ...`", "Mean", "95% interval", "Worst seed", "Target", "Steps"]
    return table(header, rows)


def further_speed_table(results: Results) -> str:
    rows = []
    for name, (_, env, _) in equal_settings.FURTHER.items():
        if rounds := results.get(f"rounds/{name}"):
            ours = (rounds.get(f"keelrl {loop}") for loop in ("compiled", "host"))
            cells = [_rounds_cell(own, rounds["SB3"]) if own else "" for own in ours]
            rows.append([name.upper(), env, f"{median(rounds['SB3']):,.0f}", *cells])
    return table(["", "Task", "SB3", "keelrl compiled", "keelrl host"], rows)


def batched_table(results: Results) -> str:
    if not (rounds := results.get("batched")):
        return ""
    ours, *others = batched.SIDES
    rows = [[x, f"{median(rounds[x]):,.0f}", _rounds_cell(rounds[ours], rounds[x])] for x in others]
    return table([f"PPO, {batched.MEMBERS} members", "Steps per second", ours], rows)


def _rounds_cell(own: list[float], peer: list[float]) -> str:
    ratios = [a / b for a, b in zip(own, peer, strict=True)]
    return f"{median(own):,.0f}, **{median(ratios):.1f}×** ({min(ratios):.1f} to {max(ratios):.1f})"


def seed_table(results: Results, kind: str, heading: str) -> str:
    rows = [
        [f"`{name.partition('/')[2]}`", ", ".join(map(rough, x["seeds"])), f"{x['steps']:,}"]
        for name, x in results.items()
        if name.startswith(f"{kind}/")
    ]
    return table(["`keelrl train ... --seeds 5`", heading, "Steps"], rows)


def equal_time_table(results: Results, kind: str) -> str:
    rows = []
    for name, seeds in results.items():
        if name.startswith(f"{kind}/"):
            ours = [seed["keelrl"] for seed in seeds]
            given = f"{ours[0]['algo']}, {mean(x['seconds'] for x in ours):.0f} s"
            sides = ("keelrl", "SB3 ppo", "SB3 sac")
            cells = [_scores_cell([x[side] for x in seeds if side in x]) for side in sides]
            rows.append([name.partition("/")[2], given, *cells])
    return table(["", "keelrl's algorithm and time", "keelrl", "SB3's PPO", "SB3's SAC"], rows)


def _scores_cell(seeds: list[dict[str, Any]]) -> str:
    if not seeds:
        return ""
    returns, steps = [x["return"] for x in seeds], mean(x["steps"] for x in seeds)
    spread = f"{rough(min(returns))} to {rough(max(returns))}"
    return f"**{rough(mean(returns))}** ({spread}), {steps / 1000:.0f}k"


def other_table(results: Results) -> str:
    tabled = ("race/", "speed/", "rounds/", "score/", "success/", "exact/", "general/", "mujoco/")
    tabled += ("batched",)
    rows = [[name, str(value)] for name, value in results.items() if not name.startswith(tabled)]
    return table(["Measure", "Result"], rows)


def all_tables(results: Results) -> str:
    successes = partial(seed_table, kind="success", heading="Share of episodes that succeed")
    exact = partial(seed_table, kind="exact", heading="Exact return of the greedy policy")
    makers = (
        ratio_table,
        race_table,
        speed_table,
        further_speed_table,
        batched_table,
        score_table,
        partial(equal_time_table, kind="general"),
        partial(equal_time_table, kind="mujoco"),
        successes,
        exact,
        other_table,
    )
    return "\n\n".join(filter(None, (make(results) for make in makers)))
