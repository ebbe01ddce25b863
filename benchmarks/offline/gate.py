"""Does RGPO's gate help to learn from a mostly poor log? `python -m benchmarks.offline.gate`.

Runs are kept beside the logs, and one that is there already is only finished.
"""

import argparse

import keelrl
from benchmarks.offline.logs import HOME, TASKS, log_of
from benchmarks.offline.scores import SEEDS, SETTINGS
from benchmarks.tables import table
from keelrl.common.formatting import rough

ALGORITHMS = "bc", "cql", "iql"


def trained(task: str, algo: str, gate: str) -> keelrl.Run:
    out = HOME / "gate" / f"{task}-{algo}-{gate}"
    if out.exists():
        return keelrl.resume(out)
    log, settings = log_of(task, "mixture"), SETTINGS | {"gate": gate}
    return keelrl.offline(
        log, algo=algo, env=TASKS[task][0], seeds=SEEDS, settings=settings, out=out
    )


def row(task: str, algo: str) -> list[str]:
    plain, gated = (trained(task, algo, gate) for gate in ("none", "learned"))
    result = keelrl.compare(gated, plain)
    gain = "{} ({} to {})".format(*map(rough, (result["difference"], *result["ci95"])))
    return [task, f"`{algo}`", rough(plain.mean), rough(gated.mean), gain]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=", ".join(TASKS))
    rows = [row(task, algo) for task in parser.parse_args().tasks for algo in ALGORITHMS]
    print(table(["Log", "Method", "Without the gate", "With it", "Difference"], rows))


if __name__ == "__main__":
    main()
