"""Shows training progress on standard error: live bars on a terminal, plain lines elsewhere."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from keelrl.cli.display.text import say_progress, show_findings
from keelrl.common.formatting import counted, duration, number
from keelrl.runs.events import Event

if TYPE_CHECKING:
    from rich.progress import TaskID

# What each value of a run's `loop` means to the user.
_LOOPS = {
    "twin": "training in a fast JAX version of the environment, and scoring in the original "
    "(--set twin=false trains in the original)",
    "compiled": "with the environment and the learner compiled together by JAX",
    "host": "stepping the environment in Python",
    "offline": "from a log, where a step is one update",
}
_LANGUAGE_MODEL_METRICS = ("accuracy", "log_likelihood", "reward", "judge", "kl")
SECONDS_BETWEEN_LINES = 30


@contextmanager
def showing_progress() -> Iterator["ProgressDisplay"]:
    """Yield a callback that shows a run's progress in the way that suits standard error."""
    with closing(ProgressBars() if sys.stderr.isatty() else ProgressLines()) as display:
        yield display


class ProgressDisplay(ABC):
    """A callback that announces a run, and then shows each seed's latest scores."""

    def __init__(self) -> None:
        self._scores: dict[int | None, dict[str, float]] = {}  # by seed
        self._is_language_model = False

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            self._is_language_model = event.values.get("loop") == "preferences"
            self._announce(event)
            return
        if event.kind == "check":
            with redirect_stdout(sys.stderr):
                show_findings(event.values["findings"])
            say_progress("Training goes on regardless. To fix the environment first, press Ctrl-C.")
            return
        if event.kind == "race":
            say_progress(event.values["message"])
            return
        scores = self._scores.setdefault(event.seed, {})
        values = event.values
        if self._is_language_model:
            if event.kind == "evaluation":
                names = (name for name in _LANGUAGE_MODEL_METRICS if name in values)
                scores |= {f"held-out {name}": values[name] for name in names}
            elif event.kind == "metrics":
                name = "reward" if "reward" in values else "loss"
                scores[f"training {name}"] = values[name]
        elif event.kind == "metrics" and "train_return" in values:
            scores["train"] = values["train_return"]
        elif event.kind == "evaluation":
            scores |= {"eval": values["return"], "best": values["best_return"]}
        elif event.kind == "end":
            scores = {"final": values["return"]}
        self.update(event, "  ".join(f"{name} {number(value)}" for name, value in scores.items()))

    @abstractmethod
    def update(self, event: Event, scores: str) -> None:
        """Show how far the event's seed has got, and its scores."""

    @abstractmethod
    def close(self) -> None:
        """Leave the terminal as it was."""

    def _announce(self, event: Event) -> None:
        facts = event.values
        if not facts["seeds"]:
            say_progress(
                "Every seed has already finished. More --steps, --time or --seeds extend the run, "
                "but a seed that has reached --stop-at stays finished."
            )
            return
        method = " + ".join([facts["algo"], *facts["addons"]])
        seeds = counted(len(facts["seeds"]), "seed")
        workers = counted(facts["workers"] or 1, "worker")
        timed = facts["time"] is not None
        steps = counted(event.steps, "step")
        budget = f"for up to {duration(facts['time'])}" if timed else f"of {steps}"
        say_progress(
            f"Training {method} on {facts['env']}: {seeds} {budget}, {workers} ({facts['device']})"
        )
        details = []
        if not self._is_language_model and facts["algo"] != "reward-model":
            details = [_describe_recipe(facts["recipe"]), _LOOPS[facts["loop"]]]
        for line in (*details, *facts["notes"], f"saving to {event.run}"):
            say_progress(f"  {line}")


def _describe_recipe(recipe: str | None) -> str:
    if recipe:
        return f"with the tuned settings of recipe {recipe} (--set recipe=false turns it off)"
    return "with general settings, and no tuned recipe"


class ProgressLines(ProgressDisplay):
    """Prints a line for each quarter of a seed's training, and more if that is slow."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line: dict[int | None, tuple[float, int]] = {}  # its time and quarter, by seed

    def update(self, event: Event, scores: str) -> None:
        now = time.monotonic()
        quarter = min(4 * event.step // event.steps, 3)
        last_time, last_quarter = self._last_line.setdefault(event.seed, (now, quarter))
        waited = now - last_time
        is_new_quarter = quarter > last_quarter and waited > 1
        if event.kind == "end" or waited > SECONDS_BETWEEN_LINES or is_new_quarter:
            self._last_line[event.seed] = now, quarter
            say_progress(f"seed {event.seed}: {counted(event.step, 'step')}  {scores}".rstrip())

    def close(self) -> None:
        """Plain lines leave nothing to undo."""


class ProgressBars(ProgressDisplay):
    """Shows a live bar for each seed. The bars vanish when training ends."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        super().__init__()
        self._bars: dict[int | None, TaskID] = {}  # by seed
        self._progress = Progress(
            TextColumn("seed {task.fields[seed]}"),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[step]:>9,}"),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            transient=True,
        )

    def update(self, event: Event, scores: str) -> None:
        progress = self._progress
        if event.seed not in self._bars:
            progress.start()
            self._bars[event.seed] = progress.add_task(
                "", total=event.steps, seed=event.seed, step=0
            )
        done = event.steps if event.kind == "end" else event.step
        bar = self._bars[event.seed]
        progress.update(bar, total=event.steps, completed=done, description=scores, step=event.step)

    def close(self) -> None:
        if self._bars:
            self._progress.stop()
