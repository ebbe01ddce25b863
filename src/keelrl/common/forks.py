"""Refuses to use JAX in a process that was forked after JAX had started, where it would hang."""

import os
import sys

from keelrl.errors import InputError

_jax_lost_its_threads = False


def watch_for_forks() -> None:
    """From now on, let each forked child note whether its parent had started JAX."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def require_working_jax(
    user: str = "This call",
    fix: str = "Use JAX only after the fork, or pass workers=1 and an environment's name or class",
) -> None:
    """Raise if JAX cannot compute here. `user` names what needs it."""
    if _jax_lost_its_threads:
        raise InputError(
            f"{user} needs JAX, which would hang: this process was forked from one that had "
            f"already used JAX. {fix}. Or start the process with "
            'multiprocessing.get_context("spawn").'
        )


def _note_fork() -> None:
    global _jax_lost_its_threads
    # Importing JAX starts no threads; making a backend does. JAX has no public way to ask.
    _jax_lost_its_threads = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))
