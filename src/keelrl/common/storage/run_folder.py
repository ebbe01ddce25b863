"""The layout of a run folder, and the lock that lets only one process write to it."""

import dataclasses
import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keelrl.common.storage.align_config import AlignConfig
from keelrl.common.storage.files import damaged, read_json, validated, write_json
from keelrl.common.storage.run_config import FORMAT, RunConfig
from keelrl.common.storage.timing import EXTENDABLE_ENDINGS, Choice
from keelrl.errors import InputError

LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class SeedFolder:
    """The paths of one seed's files."""

    path: Path

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations.json"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def evidence(self) -> Path:
        """The doctor's diagnostics."""
        return self.path / "evidence.json"

    @property
    def explanation(self) -> Path:
        """What the best policy does, for the report."""
        return self.path / "explanation.json"

    @property
    def failure(self) -> Path:
        return self.path / "failure.json"

    @property
    def graph(self) -> Path:
        """What the seed's policies compute, so that they can act without JAX."""
        return self.path / "graph.json"

    @property
    def checkpoints(self) -> tuple[Path, Path]:
        """The latest checkpoint, and the one before it."""
        return self.path / "checkpoint.safetensors", self.path / "checkpoint-before.safetensors"

    @property
    def model(self) -> Path:
        """The fine-tuned language model."""
        return self.path / "model"

    @property
    def turn(self) -> Path:
        """The language model from before over-optimisation made it worse."""
        return self.path / "model-at-turn"

    def policy(self, which: str) -> Path:
        """The weights of one saved policy, such as "best" or "last"."""
        return self.path / f"{which}.safetensors"

    def seconds_trained(self) -> float:
        """The time that the seed had taken at its latest evaluation that is stored."""
        stored = read_json(self.evaluations).get("evaluations") if self.evaluations.exists() else []
        return stored[-1].get("seconds", 0.0) if stored else 0.0


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """The paths of a run's files, and access to its configuration."""

    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def probe(self) -> Path:
        """What the doctor measured: random play, or for an offline run behaviour cloning."""
        return self.path / "probe.json"

    @property
    def baselines(self) -> Path:
        """The baselines' final episodes."""
        return self.path / "baselines.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def initial_policy(self) -> Path:
        """The weights that `--init` started the run from."""
        return self.path / "initial.safetensors"

    @property
    def split(self) -> Path:
        """How an offline run divided its log's episodes."""
        return self.path / "split.safetensors"

    @property
    def clock(self) -> Path:
        """The seconds that a timed run has left."""
        return self.path / "clock.json"

    @property
    def choice(self) -> Path:
        """How a timed run's set-up was chosen."""
        return self.path / "choice.json"

    @property
    def race(self) -> Path:
        """The candidates' own run folders, until one has won."""
        return self.path / "race"

    @property
    def repeat(self) -> Path:
        """The configuration file that repeats a timed run by steps."""
        return self.path / "repeat.toml"

    def seed(self, seed: int) -> SeedFolder:
        return SeedFolder(self.path / f"seed-{seed}")

    def write_config(self, config: RunConfig | AlignConfig) -> None:
        write_json(self.config, dataclasses.asdict(config))

    def read_config(self) -> RunConfig:
        if self.holds_alignment():
            raise InputError(
                f"{self.path} holds a language model, not a policy. Transformers loads it from "
                f"{self.path / 'seed-N' / 'model'}, and `keelrl report` has its scores."
            )
        return validated(RunConfig, self._stored_config(), self.config)

    def read_align_config(self) -> AlignConfig:
        return validated(AlignConfig, self._stored_config(), self.config)

    def read_choice(self) -> Choice | None:
        path = self.choice
        return validated(Choice, read_json(path), path) if path.exists() else None

    def holds_alignment(self) -> bool:
        """Whether `keelrl align` made this run."""
        return self.config.is_file() and read_json(self.config).get("kind") == "preferences"

    def _stored_config(self) -> dict[str, Any]:
        if (self.path / "study.json").exists():
            raise InputError(
                f"{self.path} is a study. Name one of its runs, in {self.path / 'runs'}."
            )
        if not self.config.is_file():
            problem = "has no config.json" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}. Give the folder that `keelrl train` printed.")
        return require_known_format(read_json(self.config), self.path)

    def finished_result(self, config: RunConfig | AlignConfig, seed: int) -> dict[str, Any] | None:
        """The seed's result.json, or None if it is unfinished or the run was since extended."""
        path = self.seed(seed).result
        if not path.exists():
            return None
        result = read_json(path)
        try:
            extended = is_extended(
                config, result["ended"], result.get("budget", 0), result.get("time_budget", 0)
            )
        except (KeyError, TypeError) as error:
            raise damaged(path, repr(error)) from None
        return None if extended else result

    def require_unused(self) -> None:
        """Refuse a folder in which a new run would overwrite something."""
        if self.config.exists() or (self.path / "study.json").exists():
            raise InputError(
                f"{self.path} already holds a run, and keelrl never overwrites one. "
                "Choose another --out, or go on with it through `keelrl resume`."
            )
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give --out a new or empty folder.")
        if self.path.is_dir() and any(not _is_scratch(entry) for entry in self.path.iterdir()):
            raise InputError(f"{self.path} is not empty. Give --out a new or empty folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system frees the lock if this process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise _unwritable(self.path, error) from None
        try:
            yield
        finally:
            lock.release()


def is_extended(
    config: RunConfig | AlignConfig, ended: str | None, steps: int, time: float
) -> bool:
    """Whether a seed that `ended` under a budget of `steps` or `time` has been given more since."""
    if ended not in EXTENDABLE_ENDINGS:
        return False
    if isinstance(config, RunConfig) and config.time:
        return time < config.time.total
    return steps < config.steps


def details_file(policy: Path) -> Path:
    """The file beside a stored policy that holds its critic, and the range of its observations."""
    return policy.with_stem(f"{policy.stem}-details")


def require_known_format(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return the stored configuration, or refuse one that a newer keelrl wrote."""
    if isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
        raise InputError(
            f"{folder} is in format {stored['format']}, newer than the {FORMAT} that this "
            "keelrl reads. Upgrade keelrl."
        )
    return stored


def new_run_folder(env: str, algo: str) -> RunFolder:
    """Make a folder under runs/ that no other run has."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", f"{env.rpartition(':')[2]}-{algo}").strip("-")[:80]
    stem = f"{words}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        if not path.exists():
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not path.exists():  # otherwise another process took the name just now
                    raise _unwritable(path, error) from None
    return RunFolder(path)


def _is_scratch(path: Path) -> bool:
    """Whether this is a leftover of a run that was killed before it started."""
    return path.name == LOCK or (path.name.startswith(".") and path.suffix == ".partial")


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {path}: {error.strerror}. Choose another --out.")
