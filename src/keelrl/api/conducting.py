"""Sees a planned run through: hands out its seeds, passes on its events, and sums it up."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from keelrl.api.concluding import conclude
from keelrl.api.results import Run
from keelrl.errors import InputError, KeelError, NotFiniteRunError, RunError
from keelrl.runs.crew import Crew
from keelrl.runs.events import Event
from keelrl.runs.request import Assignment, Plan, Request
from keelrl.runs.settings import RunSettings
from keelrl.runs.summary import summarize
from keelrl.store.files import write_json
from keelrl.store.run_folder import RunFolder
from keelrl.store.settings import with_values

Callback = Callable[[Event], Any]


def conduct(
    crew: Crew, folder: RunFolder, plan: Plan, request: Request, callbacks: Sequence[Callback]
) -> Run:
    """The caller holds the folder's lock."""
    config = plan.config
    pending = [seed for seed in config.seeds if not folder.finished_result(config, seed)]
    groups = [pending] if pending and config.settings["vmap"] else [[seed] for seed in pending]
    crew.shrink(max(len(groups), 1))
    jobs = [
        Assignment(
            folder=folder.path,
            config=config,
            code=plan.code,
            env=request.env,
            eval_env=request.eval_env,
            seeds=seeds,
        )
        for seeds in groups
    ]
    audience = _Audience(callbacks)
    with crew.deferring_interrupts():
        _write(lambda: folder.write_config(config))
        for seed in pending:
            folder.seed(seed).failure.unlink(missing_ok=True)
        facts = {
            name: getattr(config, name)
            for name in ("env", "algo", "addons", "recipe", "loop", "device")
        }
        facts |= {"seeds": pending, "workers": min(request.workers, len(jobs)), "notes": plan.notes}
        audience.hear(
            Event(
                kind="start", run=folder.path, seed=None, step=0, steps=config.steps, values=facts
            )
        )
        outcomes = crew.run("keelrl.runs.training:train_seeds", jobs, audience.hear)

    results = {seed: folder.finished_result(config, seed) for seed in config.seeds}
    failures = {
        seed: audience.placed(outcome, seed)
        for job, outcome in zip(jobs, outcomes, strict=True)
        for seed in job.seeds
        if isinstance(outcome, KeelError) and not results[seed]
    }
    run = Run(summarize(folder, config, results, failures))
    written = _write(lambda: _write_outcome(folder, run, failures), despite=bool(failures))
    if written and not crew.interrupted:
        settings = with_values(RunSettings(), config.settings)
        run = Run(conclude(crew, folder, request, settings, run.summary))
        _write(lambda: write_json(folder.summary, run.summary), despite=True)
    if failures:
        raise _failure(run, failures)
    if not all(results.values()):
        raise KeyboardInterrupt(f"Go on with: keelrl resume {shlex.quote(str(folder.path))}")
    return run


class _Audience:
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = [callbacks] if callable(callbacks) else list(callbacks)
        self._stopping: set[int | None] = set()
        self._steps: dict[int | None, int] = {}

    def hear(self, event: Event) -> bool:
        self._steps[event.seed] = event.step
        for callback in self._callbacks:
            callback(event)
        if event.stop_requested:
            self._stopping.add(event.seed)
        return bool(self._stopping & {event.seed, None})

    def placed(self, error: KeelError, seed: int) -> KeelError:
        """The error, with the seed and step in front where it names none."""
        if re.search(r"\bseed \d", str(error).partition("\n")[0]):
            return error
        return type(error)(f"Seed {seed}, after step {self._steps.get(seed, 0):,}: {error}")


def _write_outcome(folder: RunFolder, run: Run, failures: dict[int, KeelError]) -> None:
    write_json(folder.summary, run.summary)
    for seed, error in failures.items():
        failure: dict[str, Any] = {"message": str(error), "not_finite": None}
        if isinstance(error, NotFiniteRunError):
            failure = {"message": error.sighting, "not_finite": error.signals}
        folder.seed(seed).path.mkdir(exist_ok=True)
        write_json(folder.seed(seed).failure, failure)


def _write(write: Callable[[], None], *, despite: bool = False) -> bool:
    try:
        write()
    except OSError as error:
        if not despite:  # a seed's own failure says more than this one
            raise RunError(f"Cannot write to the run folder: {error}.") from None
        return False
    return True


def _failure(run: Run, failures: dict[int, KeelError]) -> KeelError:
    first, *others = failures.values()
    also = f"\n{len(others)} more seed(s) failed; summary.json has their errors." if others else ""
    if isinstance(first, InputError):
        return InputError(f"{first}{also}")
    error = RunError(f"{first}{also}")
    error.run = run
    return error
