"""Trains one run of the doctor's benchmark, unless it is there already."""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

import keelrl
from benchmarks.doctor.faults import FAULTS, Fault
from benchmarks.doctor.subjects import GROUPS, HARMLESS_CHANGES, Subject
from benchmarks.launch import ROOT

FOLDER = ROOT / "build" / "doctor"
_NO_FAULT = Fault("", "")


@dataclass(frozen=True)
class Trial:
    group: str
    subject_name: str
    fault_name: str | None
    seed: int
    change: dict[str, Any] = field(default_factory=dict)  # on top of everything else
    seeds: int = 1

    @property
    def subject(self) -> Subject:
        return GROUPS[self.group][self.subject_name]

    @property
    def fault(self) -> Fault:
        return FAULTS[self.fault_name] if self.fault_name else _NO_FAULT

    @property
    def path(self) -> Path:
        words = re.sub(
            r"\W+", "-", f"{self.fault_name or 'healthy'} {self.subject_name} {self.seed}"
        )
        digest = hashlib.sha256(json.dumps(self.change).encode()).hexdigest()[:6]
        return FOLDER / self.group / (f"{words}-{digest}" if self.change else words)

    def following(self, change: dict[str, Any]) -> "Trial":
        return replace(self, change=change)


def healthy_trials(group: str, first_seed: int) -> list[Trial]:
    return [
        Trial(group, name, None, first_seed + 10 * index, change, seeds=3 if index == 1 else 1)
        for name in GROUPS[group]
        for index, change in enumerate(HARMLESS_CHANGES)
    ]


def faulty_trials(group: str, first_seed: int) -> list[Trial]:
    return [
        Trial(group, name, fault_name, first_seed, seeds=fault.seeds)
        for fault_name, fault in FAULTS.items()
        for name in dict.fromkeys(fault.subjects.split())
        if name in GROUPS[group]
    ]


def train(trial: Trial) -> None:
    if (trial.path / "summary.json").exists():
        return
    shutil.rmtree(trial.path, ignore_errors=True)
    subject, fault = trial.subject, trial.fault
    listed = keelrl.describe(subject.algo)
    recipe = dict(listed["recipes"].get(subject.env, {}))
    steps = subject.steps or recipe["steps"]
    recipe.pop("steps", None)
    known = {setting["name"] for setting in listed["settings"] + listed["run_settings"]}
    settings = subject.settings | {x: value for x, value in fault.settings.items() if x in known}
    if fault.bug or fault.variant:  # keelrl would not know to use the recipe
        settings = recipe | settings
    change = dict(trial.change)
    world = trial.subject_name.partition("-")[0]
    with suppress(keelrl.RunError):
        keelrl.train(
            _maker(subject, fault.bug, fault.env_args.get(world, {})),
            eval_env=fault.eval_bug and _maker(subject, fault.eval_bug, {}),
            algo=fault.variant(subject.algo) if fault.variant else subject.algo,
            steps=change.pop("steps", round(steps * fault.budget)),
            seed=trial.seed,
            seeds=trial.seeds,
            settings=settings | change | {"report": False},
            true_metric=("comfort" if world == "heat" else "goal") if fault.watch_goal else None,
            workers=0,
            out=trial.path,
        )


def _maker(subject: Subject, bug: Any, arguments: dict[str, Any]) -> Any:
    if isinstance(subject.env, str) and not bug:
        return subject.env

    def environment() -> gym.Env:
        if isinstance(subject.env, str):
            return bug(gym.make(subject.env, disable_env_checker=True))
        return bug(subject.env(**arguments)) if bug else subject.env(**arguments)

    return environment
