"""Distributions over actions. Log-probabilities and entropies are summed over dimensions."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from keelrl.core.maths.values import masked, pick
from keelrl.core.types import Key, Scalar
from keelrl.envs.spaces.actions import Action

_LOG_SQRT_TAU = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    """Independent discrete actions. Those with fewer options are padded to the widest."""

    log_p: Array  # [..., discrete action, option]

    @classmethod
    def from_logits(
        cls, logits: Array, sizes: tuple[int, ...], mask: Array | None = None
    ) -> "Categorical":
        """`logits` and `mask` are [..., sum(sizes)]: each action's options, one after another."""
        logits = masked(logits, mask)
        if len(set(sizes)) == 1:
            return cls(jax.nn.log_softmax(logits.reshape(*logits.shape[:-1], len(sizes), sizes[0])))
        option = np.arange(max(sizes))
        real = option < np.array(sizes)[:, None]
        first = np.cumsum([0, *sizes[:-1]])[:, None]
        padded = masked(logits[..., np.where(real, first + option, 0)], jnp.asarray(real))
        return cls(jax.nn.log_softmax(padded))

    def sample(self, key: Key) -> Array:
        return jax.random.categorical(key, self.log_p)

    def mode(self) -> Array:
        return self.log_p.argmax(-1)

    def log_prob(self, choice: Array) -> Array:
        return pick(self.log_p, choice).sum(-1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_p) * self.log_p).sum((-2, -1))

    def kl(self, other: "Categorical") -> Array:
        return (jnp.exp(self.log_p) * (self.log_p - other.log_p)).sum((-2, -1))


class Gaussian(NamedTuple):
    """Independent normal distributions, [..., action dimension]."""

    mean: Array
    log_std: Array  # of the same shape as the mean

    def sample(self, key: Key) -> Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, value: Array) -> Array:
        z = (value - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * z**2 - self.log_std - _LOG_SQRT_TAU).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + 0.5 + _LOG_SQRT_TAU).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        shrink = self.log_std - other.log_std
        shift = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.exp(2 * shrink) + shift**2 - 1) - shrink).sum(-1)


class ActionDistribution(NamedTuple):
    """A policy's output: independent discrete and continuous parts. Either may be None."""

    discrete: Categorical | None
    continuous: Gaussian | None

    def sample(self, key: Key) -> Action:
        keys = jax.random.split(key) if self.discrete and self.continuous else (key, key)
        return Action(
            self.discrete.sample(keys[0]) if self.discrete else None,
            self.continuous.sample(keys[1]) if self.continuous else None,
        )

    def mode(self) -> Action:
        return Action(*(part.mode() if part else None for part in self))

    def log_prob(self, action: Action) -> Array:
        return _total(part.log_prob(a) for part, a in zip(self, action, strict=True) if part)

    def entropy(self) -> Array:
        return _total(part.entropy() for part in self if part)

    def logits(self, sizes: tuple[int, ...]) -> Array:
        """The discrete part's log-probabilities, [..., sum(sizes)], laid out like a mask."""
        assert self.discrete
        log_p = self.discrete.log_p
        return jnp.concatenate([log_p[..., index, :size] for index, size in enumerate(sizes)], -1)

    def kl(self, other: "ActionDistribution") -> Array:
        """KL(self ‖ other)."""
        terms = []
        if self.discrete and other.discrete:
            terms.append(self.discrete.kl(other.discrete))
        if self.continuous and other.continuous:
            terms.append(self.continuous.kl(other.continuous))
        return _total(terms)


class SquashedGaussian(NamedTuple):
    """tanh of a Gaussian, for actions between −1 and 1. Both fields are the Gaussian's."""

    mean: Array
    log_std: Array

    def sample_with_log_prob(self, key: Key) -> tuple[Array, Array]:
        """Draw an action, with its log-probability. Gradients flow through both."""
        noise = jax.random.normal(key, self.mean.shape)
        return self.from_noise(noise)

    def from_noise(self, noise: Array) -> tuple[Array, Array]:
        """The action that standard normal `noise` leads to, and its log-probability."""
        u = self.mean + jnp.exp(self.log_std) * noise
        # log(1 − tanh²u), in a form that stays finite where tanh u rounds to 1. It avoids softplus,
        # whose log1p a CPU computes one number at a time.
        size = jnp.abs(u)
        log_slope = 2 * (math.log(2) - size - jnp.log(1 + jnp.exp(-2 * size)))
        log_prob = -0.5 * noise**2 - self.log_std - _LOG_SQRT_TAU - log_slope
        return jnp.tanh(u), log_prob.sum(-1)

    def mode(self) -> Array:
        return jnp.tanh(self.mean)


def epsilon_greedy(key: Key, q: Array, epsilon: Scalar, mask: Array | None = None) -> Array:
    """Choose from `q`, [..., option]: any allowed action with probability ε, else the best one."""
    draws = jax.random.uniform(key, (*q.shape[:-1], q.shape[-1] + 1))
    explore = draws[..., :1] < epsilon
    return masked(jnp.where(explore, draws[..., 1:], q), mask).argmax(-1)


def _total(terms: Iterable[Array]) -> Array:
    first, *rest = terms
    return sum(rest, first)
