"""Starting from another run's policy."""

from typing import Any

from keelrl.errors import InputError
from keelrl.runs.assembly import Assembly
from keelrl.runs.summary import policy_file
from keelrl.runs.trees import blank_policy, shaped_like
from keelrl.store.arrays import read_arrays
from keelrl.store.run_config import RunConfig
from keelrl.store.run_folder import RunFolder

# The weights mean nothing under other values of these.
_SHAPING = (
    *("hidden", "activation", "layer_norm", "dueling", "noisy", "recurrent", "memory"),
    *("normalize_obs", "ignore_obs", "frame_stack", "image_layout", "image_size", "grayscale"),
)


def inherited_settings(earlier: RunConfig) -> dict[str, Any]:
    return {name: earlier.settings[name] for name in _SHAPING if name in earlier.settings}


def require_fit(earlier: RunFolder, assembly: Assembly) -> None:
    algo = earlier.read_config().algo
    if algo != assembly.config.algo:
        raise InputError(f"{earlier.path} holds a {algo} policy. Use --algo {algo} with --init.")
    arrays, _ = read_arrays(policy_file(earlier))
    try:
        shaped_like(blank_policy(assembly.learner), arrays)
    except ValueError as error:
        raise InputError(
            f"The policy in {earlier.path} does not fit this run: {error}. "
            "--init needs the same spaces and the same network settings."
        ) from None
