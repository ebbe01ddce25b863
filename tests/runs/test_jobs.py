"""Workers' jobs are named by strings, which mypy cannot follow. These tests follow them."""

import importlib
import inspect
import re
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import keelrl
from keelrl.common.lazy import Lazy
from keelrl.runs.kind import RunKind

MODULES = (
    "keelrl.runs.jobs",
    "keelrl.offline_rl.jobs",
    "keelrl.llm.launch",
    "keelrl.runs.acting.stored",
)


def declarations():
    """Each `Lazy` in MODULES, with the type that its annotation says it loads."""
    for module in map(importlib.import_module, MODULES):
        annotations = get_type_hints(module)
        for name, value in vars(module).items():
            if isinstance(value, Lazy):
                (declared,) = get_args(annotations[name])
                yield pytest.param(value, declared, id=name)


def without_none_type(hint):
    return None if hint is type(None) else hint


@pytest.mark.parametrize(("lazy", "declared"), list(declarations()))
def test_what_is_loaded_has_the_declared_type(lazy, declared):
    if lazy.reference.startswith("keelrl.llm."):
        pytest.importorskip("torch")
        pytest.importorskip("transformers")
    loaded = lazy.load()
    if declared is RunKind:
        assert RunKind in type(loaded).__mro__  # so mypy checks its methods
        return
    parameters, result = get_args(declared)
    hints = get_type_hints(loaded)
    assert [hints[name] for name in inspect.signature(loaded).parameters] == parameters
    assert without_none_type(hints["return"]) == without_none_type(result)


def test_no_job_is_declared_anywhere_else():
    package = Path(keelrl.__file__).parent
    counts = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): count
        for path in package.rglob("*.py")
        if (count := len(re.findall(r'\bLazy\(\s*"', path.read_text(encoding="utf-8"))))
    }
    assert set(counts) == set(MODULES)
    assert sum(counts.values()) == len(list(declarations()))
