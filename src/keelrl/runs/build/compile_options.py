"""Chooses XLA's options for a program on a CPU, which trade time to compile against time to run."""

import os
import re
from functools import cache
from typing import Any

import jax

Options = dict[str, Any]

_LEVEL = "xla_backend_optimization_level"
_ALWAYS: Options = {
    _LEVEL: 1,
    # A worker has one core, so splitting the code to compile it in parallel only adds work.
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,  # they make these small kernels no quicker
    "xla_cpu_prefer_vector_width": 512,  # where the processor has such vectors
}
# Despite its name, this preset compiles no sooner, and makes an update up to a tenth quicker.
_FOR_RUNNING: Options = {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
# The older code generator compiles in under half the time. Its updates take a fifth longer.
_FOR_COMPILING: Options = {"xla_cpu_use_fusion_emitters": False}


def cpu_options(*, runs_long: bool) -> Options:
    """The options to ask for. XLA_FLAGS may name another optimisation level."""
    options = _ALWAYS | (_FOR_RUNNING if runs_long else _FOR_COMPILING)
    asked = re.findall(rf"--{_LEVEL}=(\d)", os.environ.get("XLA_FLAGS", ""))
    return options | {_LEVEL: int(asked[-1])} if asked else options


def known(options: Options) -> Options:
    """Those that the installed XLA has. It gains and loses options from version to version."""
    return {name: value for name, value in options.items() if _is_known(name, value)}


@cache
def _is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: ()).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
