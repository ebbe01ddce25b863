"""Results as text for a person."""

import json
import math
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from keelrl.cli.outcome import printable

_ENDINGS = {"mark": "passed the mark", "callback": "stopped by a callback"}


def number(value: float | None) -> str:
    """Four significant digits, or as near as plain notation comes."""
    if value is None:
        return "-"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3e}"
    return f"{value:,.{max(3 - math.floor(math.log10(abs(value) or 1)), 0)}f}"


def say(text: str = "") -> None:
    print(printable(text))


def show_table(rows: Sequence[Sequence[str]], align: str) -> None:
    """`align` has "<" or ">" for each column. The last column wraps."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(align) - 1)]
    for row in rows:
        lead = "".join(
            f"  {cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=False)
        )
        room = max(shutil.get_terminal_size((120, 24)).columns - len(lead) - 2, 30)
        for line in textwrap.wrap(row[-1], room) or [""]:
            say(f"{lead}  {line}".rstrip())
            lead = " " * len(lead)


def show_scores(summary: dict[str, Any]) -> None:
    rows = [("seed", "steps", "return", "episodes", "seconds", "")]
    for seed in summary["seeds"]:
        if seed["return"] is None:
            rows.append((str(seed["seed"]), "-", "-", "-", "-", "did not finish"))
            continue
        missed = "never passed the mark" if summary["stop_at"] is not None else ""
        counts = f"{seed['steps']:,}", number(seed["return"]), f"{seed['episodes']:,}"
        rows.append(
            (
                str(seed["seed"]),
                *counts,
                f"{seed['seconds']:.1f}",
                _ENDINGS.get(seed["ended"], missed),
            )
        )
    say()
    show_table(rows, ">>>>><")
    say()
    scores, count = summary["return"], sum(seed["return"] is not None for seed in summary["seeds"])
    heading = f"Mean return on {summary['env']}: {number(scores['mean'])}"
    if scores["ci95"]:
        low, high = map(number, scores["ci95"])
        say(f"{heading}, 95% interval {low} to {high} over {count} seeds")
        spread = [f"{name} {number(scores[name])}" for name in ("sd", "worst", "median", "best")]
        say(f"  {', '.join(spread)}, quartiles {' and '.join(map(number, scores['quartiles']))}")
    elif count:
        say(f"{heading}. One seed gives no interval; train with --seeds 5 for one.")
    # A failed seed's error is shown as the command's own.
    show_findings([x for x in summary["findings"] if x["code"] != "seed-failed"])
    if video := summary.get("video"):
        say(f"Video: {video['file']}, {video['frames']:,} frames of seed {video['seed']}")


def show_findings(findings: Sequence[dict[str, str]]) -> None:
    for finding in findings:
        say(f"{finding['severity'].capitalize()} ({finding['code']}): {finding['message']}")
        say(f"  {finding['advice']}")


def show_run(summary: dict[str, Any]) -> None:
    show_scores(summary)
    say(f"Run folder: {summary['run']}")
    if summary["return"]["mean"] is not None:
        say(f"In Python:  policy = keelrl.load({json.dumps(summary['run'], ensure_ascii=False)})")


def show_export(exported: dict[str, Any]) -> None:
    say(f"Wrote {exported['file']} from {exported['policy']}")
    rows = [
        (side, port["name"], port["dtype"], f"[{', '.join(map(str, port['shape']))}]")
        for side in ("input", "output")
        for port in exported[f"{side}s"]
    ]
    show_table(rows, "<<<<")
    if any(port["name"] == "state" for port in exported["inputs"]):
        say("Start each episode with a state of zeros, and then pass next_state back in.")


def show_check(report: dict[str, Any]) -> None:
    scores = report["random_return"]
    interval = (
        ", 95% interval {} to {}".format(*map(number, scores["ci95"])) if scores["ci95"] else ""
    )
    say(report["env"])
    rows = [
        ("observations", report["observation_space"]),
        ("actions", report["action_space"]),
        (
            "random policy",
            f"mean return {number(scores['mean'])}{interval} over {report['episodes']:,} episodes",
        ),
        ("speed", f"{number(report['steps_per_second'])} steps per second"),
    ]
    show_table(rows, "<<")
    show_findings(report["findings"])
    if not report["findings"]:
        say(f"No faults found in {report['steps']:,} steps.")


def show_catalog(catalog: dict[str, Any]) -> None:
    if "settings" not in catalog:
        for title, key in (("Algorithms (--algo)", "algorithms"), ("Add-ons (--with)", "addons")):
            say(title)
            show_table(list(catalog[key].items()), "<<")
        say("Tuned recipes")
        show_table([(env, ", ".join(algos)) for env, algos in catalog["recipes"].items()], "<<")
        say("\n`keelrl list NAME` shows one's settings and defaults.")
        return
    say(f"{catalog['name']}: {catalog['summary']}")
    if catalog.get("steps"):
        say(f"Default budget: {catalog['steps']:,} steps")
    for title, key in (
        ("Settings (--set KEY=VALUE)", "settings"),
        ("Settings of every run", "run_settings"),
    ):
        if key in catalog:
            say(f"\n{title}")
            show_table([(x["name"], _typed(x["default"]), _about(x)) for x in catalog[key]], "<<<")
    if catalog.get("recipes"):
        say("\nTuned recipes, used instead of these defaults unless you --set recipe=false")
        lines = {
            env: " ".join(f"{k}={_typed(v)}" for k, v in own.items())
            for env, own in catalog["recipes"].items()
        }
        show_table(list(lines.items()), "<<")


def _about(setting: dict[str, Any]) -> str:
    return setting["doc"] + (
        f" ({setting['takes']})" if setting["takes"].startswith("one of") else ""
    )


def _typed(value: Any) -> str:
    """As it would be typed after --set."""
    if isinstance(value, list | tuple):
        return ",".join(map(_typed, value)) or "[]"
    return str(value).lower()
