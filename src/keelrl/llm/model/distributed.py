"""Data-parallel training over the processes that a launcher such as torchrun started."""

import atexit
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, reduce

from keelrl.errors import InputError
from keelrl.llm.settings import ModelSettings

T = TypeVar("T")
R = TypeVar("R")


class Distributed:
    """This process's device and precision, and its communication with the other processes.

    Every process runs the same steps. Only the main one writes files and talks to the user. With a
    single process, nothing is communicated.
    """

    def __init__(self, settings: ModelSettings) -> None:
        on_cpu = settings.device == "cpu" or not torch.accelerator.is_available()
        self.size = int(os.environ.get("WORLD_SIZE", 1))
        self.rank = 0
        self.device = torch.device("cpu")
        if self.size > 1:  # Accelerate's state is global, so it is only set up when needed
            state = PartialState(cpu=on_cpu)
            if on_cpu:  # a Gloo thread that outlives the interpreter aborts the process
                atexit.register(state.destroy_process_group)
            self.size, self.rank = state.num_processes, state.process_index
            self.device = self.device if on_cpu else state.device
        elif not on_cpu:
            self.device = torch.accelerator.current_accelerator() or self.device
        native = _has_bf16(self.device)
        if settings.precision == "bf16" and not native and self.device.type != "cpu":
            raise InputError("This accelerator has no bf16. Use --set precision=fp32.")
        wanted = settings.precision == "bf16" or (settings.precision == "auto" and native)
        self.dtype = torch.bfloat16 if wanted else torch.float32

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def local_share(self, items: Sequence[T]) -> Sequence[T]:
        """The items that this process is responsible for."""
        return items[self.rank :: self.size]

    def map(self, work: Callable[[T], Iterable[R]], chunks: Sequence[T]) -> list[R]:
        """Divide the chunks among the processes. Each gets all results, flattened and in order."""
        done = [
            (index, list(work(chunks[index]))) for index in self.local_share(range(len(chunks)))
        ]
        done = sorted(gather_object(done), key=lambda x: x[0]) if self.size > 1 else done
        return [result for _, results in done for result in results]

    def all_reduce_sum(self, values: np.ndarray) -> np.ndarray:
        """Sum an array over all processes."""
        if self.size == 1:
            return values
        return reduce(torch.from_numpy(values).to(self.device), "sum").cpu().numpy()

    def all_reduce_gradients(self, weights: Iterable[torch.Tensor]) -> None:
        """Replace each weight's gradient by its sum over all processes."""
        if self.size == 1:
            return
        for weight in weights:
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad = reduce(gradient, "sum")

    def broadcast(self, value: T | None) -> T:
        """Give every process the main one's value. The others may pass None."""
        return cast(T, broadcast_object_list([value])[0] if self.size > 1 else value)


def _has_bf16(device: torch.device) -> bool:
    """Whether the hardware supports bf16. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return device.type == "cpu" and any(getattr(torch.cpu, name, bool)() for name in checks)
