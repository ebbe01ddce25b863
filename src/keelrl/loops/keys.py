"""Random keys, derived from seed, purpose and step so that nothing else can change a result."""

from enum import IntEnum
from typing import Any

import jax
import numpy as np
from jax import Array


class Purpose(IntEnum):
    INIT = 0
    ACT = 1
    UPDATE = 2
    STORE = 3
    STEP = 4
    RESET = 5
    SAMPLE = 6


def seed_bits(seed: int) -> np.ndarray:
    return np.random.SeedSequence(seed).generate_state(2)


def key_for(bits: Any, purpose: Purpose, step: Any = 0) -> Array:
    key = jax.random.wrap_key_data(bits, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, purpose), step)
