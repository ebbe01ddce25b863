"""Deals with vector wrappers that normalise by running statistics.

Those statistics are in no checkpoint, and each copy of the environment would gather its own. A
policy would then be scored, and used, on other inputs than it was trained on.
"""

from typing import Any

from gymnasium import vector

from keelrl.envs.vector.layers import layers_of

_GYMNASIUM = ("NormalizeObservation", "NormalizeReward")


def freeze_normalizers(env: vector.VectorEnv) -> None:
    """Stop a copy's statistics, so that all copies agree. Without any, a wrapper does nothing."""
    for wrapper in _running_normalizers(env):
        if hasattr(wrapper, "update_running_mean"):
            wrapper.update_running_mean = False
            continue
        wrapper.training = False
        statistics = vars(wrapper).get("obs_rms", {})
        each = statistics.values() if isinstance(statistics, dict) else [statistics]
        if all(x.count < 1 for x in each):
            wrapper.norm_obs = False  # or it would still clip


def normalizer_notes(env: vector.VectorEnv, *, is_copy: bool) -> list[str]:
    """What the user should know about each such wrapper, in an environment not yet frozen."""
    if is_copy:
        return [
            f"{type(x).__name__} is frozen, since each copy would gather other statistics; keelrl "
            "normalises by itself, so remove it, with any clipping that relies on it"
            for x in _running_normalizers(env)
        ]
    return [
        f"{type(x).__name__} keeps its statistics in your object, and not in the run, so "
        f"{_consequence(x)}; keelrl normalises by itself, so it is better removed"
        for x in _running_normalizers(env)
        if vars(x).get("norm_obs", True)
    ]


def _consequence(wrapper: Any) -> str:
    if "obs_rms" in vars(wrapper):
        return "the policy is right only behind that same wrapper, in evaluation too"
    return "scores are in its changing units"


def _running_normalizers(env: vector.VectorEnv) -> list[Any]:
    def is_running(layer: Any) -> bool:
        kinds = {kind.__name__ for kind in type(layer).__mro__}
        if kinds.intersection(_GYMNASIUM):
            return getattr(layer, "update_running_mean", False)
        return "VecNormalize" in kinds and layer.training

    return list(filter(is_running, layers_of(env)))
