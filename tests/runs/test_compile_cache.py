"""An edit to keelrl's source must never run a program that was compiled before it."""

import shutil
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.stages import Lowered

import keelrl
from keelrl.runs.build import compile_cache, compile_options

EDITED = [
    "core/algorithms/ppo.py",
    "core/networks/layers.py",
    "core/loops/compiled.py",
    "envs/classic_control_jax.py",
]
# Compiles one program whose description never changes, and counts the cache's files after each
# edit. The key reads the source once in a process, so clearing that stands for a new process.
SCRIPT = """
import sys
from pathlib import Path

import jax
import numpy as np
from jax.stages import Lowered

import keelrl
from keelrl.runs.build import compile_cache

package = Path(keelrl.__file__).parent
assert package.parent.samefile(Path.cwd()), package


def count_programs():
    compile_cache._installation_digest.cache_clear()
    compile_cache._loaded.clear()
    compile_cache.CachingCompiler("the same run")(lambda x: x + 1, "step")(np.float32(0))
    print(len(list(compile_cache.cache_folder().glob("step-*.bin"))))


count_programs()
for name in sys.argv[1:]:
    source = (package / name).read_bytes()
    (package / name).write_bytes(source + b"# an edit")
    count_programs()
    (package / name).write_bytes(source)
count_programs()
"""


@pytest.mark.slow
def test_editing_the_source_changes_the_key_and_copying_it_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("KEELRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compile_cache, "_loaded", {})
    compile_cache.CachingCompiler("the same run")(lambda x: x + 1, "step")(np.float32(0))
    assert len(list(compile_cache.cache_folder().glob("step-*.bin"))) == 1

    copy = tmp_path / "copy"
    shutil.copytree(
        Path(keelrl.__file__).parent, copy / "keelrl", ignore=shutil.ignore_patterns("__pycache__")
    )
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *EDITED],
        cwd=copy,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    unedited, *after_edits, restored = map(int, result.stdout.split())
    assert unedited == 1  # the copy found the program that this process had filed
    assert dict(zip(EDITED, after_edits, strict=True)) == {
        name: 2 + index for index, name in enumerate(EDITED)
    }
    assert restored == after_edits[-1]


def test_a_user_s_program_returns_the_class_as_it_is_defined_now(monkeypatch):
    """Editing the file of an algorithm, or running a notebook's cell again, makes a new class."""
    compiled, compile_now = [], compile_cache._compile
    monkeypatch.setattr(compile_cache, "_compile", lambda *x: compiled.append(x) or compile_now(*x))

    def run(kind):
        step = compile_cache.CachingCompiler(None)(lambda x: kind(x + 1), "redefined")
        return step(np.float32(1))

    old, new = (namedtuple("State", "policy") for _ in range(2))
    assert [type(run(kind)) for kind in (old, old, new, new)] == [old, old, new, new]
    assert len(compiled) == 2


def test_the_optimisation_level_is_1_unless_xla_flags_names_another(monkeypatch):
    levels, compile_now = [], Lowered.compile

    def recording(lowered, options):
        if len(options) > 1:  # a single one is only being tried
            levels.append(options["xla_backend_optimization_level"])
        return compile_now(lowered, options)

    jax.devices()  # XLA reads its flags when it starts
    monkeypatch.setattr(Lowered, "compile", recording)
    for flags in ("", "--xla_backend_optimization_level=2", ""):
        monkeypatch.setenv("XLA_FLAGS", flags)
        compile_cache.CachingCompiler("levels")(lambda x: x + 1, "levels")(np.float32(0))
    assert levels == [1, 2]  # the third was in the cache


def test_options_that_this_xla_lacks_are_left_out():
    options = {"xla_backend_optimization_level": 1}
    assert compile_options.known(options | {"xla_cpu_no_such_option": True}) == options
