"""Steps slow environments in other processes, with the same results as in this one."""

import pickle
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from keelrl.common.imports import users_traceback
from keelrl.common.processes import Child, describe_exit
from keelrl.envs.factory import EnvFactory
from keelrl.envs.observation_buffer import NotFiniteError
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task
from keelrl.envs.sync_vector import StepResult, SyncEnvs
from keelrl.errors import KeelError, RunError


class SubprocessEnvs:
    """`Envs` that are divided among child processes, each of which runs a `SyncEnvs`."""

    batched = False

    def __init__(self, factory: EnvFactory, task: Task, count: int, processes: int) -> None:
        self.count = count
        self._shards = [
            range(x[0], x[-1] + 1) for x in np.array_split(range(count), min(processes, count))
        ]
        self._children = [Child(_serve, {}) for _ in self._shards]
        for child, shard in zip(self._children, self._shards, strict=True):
            child.send(cloudpickle.dumps((factory, replace(task, network=None), len(shard))))

    def reset(self, seeds: Mapping[int, int]) -> Observation:
        calls = [
            ({i - shard.start: seed for i, seed in seeds.items() if i in shard},)
            for shard in self._shards
        ]
        return _concatenate(self._call_all("reset", calls))

    def step(self, action: Action, active: Sequence[int]) -> StepResult:
        calls = [
            (
                Action(
                    *(part if part is None else part[shard.start : shard.stop] for part in action)
                ),
                [index - shard.start for index in active if index in shard],
            )
            for shard in self._shards
        ]
        obs, *rest = zip(*self._call_all("step", calls), strict=True)
        return StepResult(_concatenate(obs), *(list(chain(*parts)) for parts in rest))

    def info_values(self, key: str) -> list[float | None]:
        return list(chain(*self._call_all("info_values", [(key,)] * len(self._children))))

    def close(self) -> None:
        for child in self._children:
            child.send(pickle.dumps(("close", ())))
        for child in self._children:
            child.process.join(5)
            child.kill()

    def _call_all(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method in all children at once. `calls` holds each child's arguments."""
        for child, arguments in zip(self._children, calls, strict=True):
            child.send(pickle.dumps((method, arguments)))
        replies = [_receive(child) for child in self._children]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies


def _receive(child: Child) -> Any:
    """A child's reply, which may be an exception to raise."""
    try:
        return pickle.loads(child.pipe.recv_bytes())
    except (EOFError, OSError):
        child.process.join(5)
        return RunError(f"the environment's process {describe_exit(child.process.exitcode)}.")


def _concatenate(parts: Sequence[Observation]) -> Observation:
    features, images, masks = zip(*parts, strict=True)
    return Observation(
        np.concatenate(features),
        tuple(map(np.concatenate, zip(*images, strict=True))),
        None if masks[0] is None else np.concatenate(masks),
    )


def _serve(pipe: Connection, _: threading.Event) -> None:
    """A child's main loop: run each method that the parent sends, and send back its result."""
    factory, task, count = cloudpickle.loads(pipe.recv_bytes())
    envs = None
    method = ""
    while method != "close":
        method, arguments = pickle.loads(pipe.recv_bytes())
        try:
            envs = envs or SyncEnvs([factory.make() for _ in range(count)], task)
            reply = getattr(envs, method)(*arguments)
        except (KeelError, NotFiniteError) as error:
            reply = error
        except Exception as error:
            reply = RunError(f"the environment raised an error.\n{users_traceback(error)}")
        pipe.send_bytes(pickle.dumps(reply))
