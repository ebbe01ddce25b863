"""What happens to one seed at the boundaries of training: logging, checking, scoring."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from keelrl.errors import RunError
from keelrl.loops.agent import PolicyState
from keelrl.loops.episodes import Episodes
from keelrl.loops.tally import Tally
from keelrl.runs.assembly import Assembly
from keelrl.runs.events import Event, Link
from keelrl.runs.judging import Judge
from keelrl.runs.record import Record
from keelrl.runs.tensorboard import Board
from keelrl.store.findings import Finding
from keelrl.store.run_folder import RunFolder

SLOW_EVALUATION_SECONDS = 60


class Seed:
    def __init__(
        self,
        record: Record,
        best: PolicyState | None,
        run: RunFolder,
        assembly: Assembly,
        link: Link,
    ) -> None:
        self.record, self.best = record, best
        self.folder = run.seed(record.seed)
        self.folder.path.mkdir(exist_ok=True)
        self.finished = False
        self._run, self._config, self._settings, self._link = (
            run,
            assembly.config,
            assembly.settings,
            link,
        )
        self._board = (
            Board(self.folder.path, record.step) if assembly.settings.tensorboard else None
        )
        if record.ended == "budget" and record.budget < self._config.steps:
            record.ended = None
        record.budget = self._config.steps

    def advance(self, tally: Tally, cycle: int, step: int) -> None:
        record = self.record
        if not np.isfinite(tally.sums).all():
            broken = [
                n for n, x in zip(tally.names, tally.sums[0], strict=True) if not math.isfinite(x)
            ]
            raise RunError(
                f"{self._config.env}, seed {record.seed}: {', '.join(broken)} stopped being finite "
                f"between steps {record.step:,} and {step:,}. Lower lr, or set max_grad_norm, and "
                "keep normalize_obs and normalize_rewards on."
            )
        record.add(tally)
        record.cycle, record.step = cycle, step

    def log(self) -> None:
        self._publish("metrics", self.record.close_row())

    def report_progress(self, step: int) -> None:
        self._link.tell(replace(self._event("progress", {}), step=max(step, self.record.step)))

    def check(self, judge: Judge, policy: PolicyState, *, last: bool) -> None:
        """Evaluate on the selection episodes, keep the policy if it is the best, and maybe end."""
        record, mark = self.record, self._config.stop_at
        spent = sum(sum(check["lengths"]) for check in record.evaluations)
        if not last and not judge.can_afford_check(spent, record.step / self._config.steps):
            return
        with self._evaluating():
            episodes = judge.select(policy, self._place)
            reached = mark is not None and np.mean(episodes.returns) >= mark
            passed = reached and judge.confirms(
                policy, mark or 0.0, record.confirmations, self._place
            )
        record.confirmations += bool(reached)
        score = record.add_evaluation(episodes)["return"]
        # On a tie the later policy wins: it has had longer to become robust.
        if passed or record.best is None or score >= record.evaluations[record.best]["return"]:
            record.best, self.best = len(record.evaluations) - 1, policy
        values = {"return": score, "best_return": record.evaluations[record.best]["return"]}
        if self._board:
            self._board.write(record.step, {"eval_return": score})
        stop = self._link.ask_to_stop(
            self._event("evaluation", {**values, "returns": episodes.returns})
        )
        record.ended = "mark" if passed else "budget" if last else "callback" if stop else None

    def write_files(self, policy: PolicyState) -> None:
        self.record.write_history(self.folder)
        self.record.write_policy(self.folder, "last", policy)
        if self.best is not None:
            self.record.write_policy(self.folder, "best", self.best)

    def score(self, judge: Judge) -> Episodes:
        record = self.record
        assert self.best is not None and record.best is not None
        count = judge.final_episodes(np.mean(record.evaluations[record.best]["lengths"]))
        with self._evaluating():
            final = judge.score(self.best, count, self._place)
        for finding in judge.findings(final, count_was_chosen=bool(self._settings.final_episodes)):
            record.note(finding)
        if record.eval_seconds > max(SLOW_EVALUATION_SECONDS, 2 * record.seconds / 3):
            message = "Evaluation took over twice as long as training."
            advice = "Check less often with --set evaluations=5, or train for more --steps."
            record.note(Finding("slow-evaluation", "note", message, advice))
        return final

    def finish(self, final: Episodes) -> None:
        result = self.record.write_result(self.folder, final)
        self.folder.checkpoints[1].unlink(missing_ok=True)
        self.finished = True
        self._link.tell(self._event("end", result))

    def close(self) -> None:
        if self._board:
            self._board.close()

    @property
    def _place(self) -> str:
        return (
            f"{self._config.env}, seed {self.record.seed}, evaluating at step {self.record.step:,}"
        )

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.record.eval_seconds += time.perf_counter() - began

    def _publish(self, kind: Any, values: dict[str, Any]) -> None:
        if self._board:
            self._board.write(self.record.step, values)
        self._link.tell(self._event(kind, dict(values)))

    def _event(self, kind: Any, values: dict[str, Any]) -> Event:
        seed, step = self.record.seed, self.record.step
        return Event(
            kind=kind,
            run=self._run.path,
            seed=seed,
            step=step,
            steps=self._config.steps,
            values=values,
        )
