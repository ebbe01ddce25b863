"""Runs the benchmarks, one at a time, and prints their tables. Keep the machine quiet meanwhile."""

import argparse
import json
import sys
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import (
    atari,
    batched,
    equal_settings,
    equal_time,
    footprint,
    goals,
    interruptions,
    planning,
    scores,
    studies,
    time_spent,
    time_to_score,
)
from benchmarks.alignment import against_trl, auditing, real_runs, untuned
from benchmarks.launch import ROOT
from benchmarks.offline import estimates, peer, reading
from benchmarks.offline import scores as offline_scores
from benchmarks.tables import all_tables

RESULTS = ROOT / "build" / "benchmarks.json"
SUITES = time_to_score, equal_settings, scores, goals, planning, footprint, interruptions, atari
SUITES += equal_time, time_spent, offline_scores, peer, estimates, reading
SUITES += against_trl, real_runs, untuned, auditing, studies, batched
QUICK = [
    *(f"race/{task}/{side}" for task in ("CartPole", "Acrobot") for side in ("keelrl*", "SB3")),
    *(f"speed/64/*/{side}" for side in ("keelrl*", "SB3")),
    "footprint/--help*",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="which to run, such as 'race/*/keelrl*'")
    parser.add_argument("--quick", action="store_true", help="a subset that takes minutes")
    parser.add_argument("--keep", action="store_true", help="add to the last results")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the file that holds them")
    options = parser.parse_args()
    patterns = QUICK if options.quick else options.patterns or ["*"]
    stored: Path = options.results
    results = json.loads(stored.read_text()) if options.keep and stored.exists() else {}
    stored.parent.mkdir(exist_ok=True)
    for suite in SUITES:
        for name, measure in suite.cells().items():
            if any(fnmatch(name, pattern) for pattern in patterns):
                results[name] = measure()
                print(f"{name}: {results[name]}", file=sys.stderr, flush=True)
                stored.write_text(json.dumps(results, indent=1))
    print(all_tables(results))


if __name__ == "__main__":
    main()
