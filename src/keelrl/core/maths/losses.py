"""Losses and objectives, one value per sample unless the name says otherwise."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from keelrl.core.maths.shapes import same_shape
from keelrl.core.types import Scalar


def weighted_mean(values: Array, weight: Array) -> Array:
    """mean(w·x): the weights scale the loss, as importance weights must."""
    same_shape(values=values, weight=weight)
    return (weight * values).mean()


def squared(error: Array) -> Array:
    """½·error²."""
    return 0.5 * error**2


def huber(error: Array) -> Array:
    """½·error² where |error| ≤ 1, and linear beyond that."""
    return jnp.where(jnp.abs(error) <= 1, squared(error), jnp.abs(error) - 0.5)


def expectile(error: Array, level: ArrayLike) -> Array:
    """|τ − [error < 0]|·error². It is least at the τ-expectile, which for 0.5 is the mean."""
    return jnp.where(error < 0, 1 - level, level) * error**2


def conservative_gap(*, all_q: Array, taken_q: Array) -> Array:
    """CQL's logsumexp Q(s, ·) − Q(s, a). `all_q` has one more axis, of actions, at the end."""
    same_shape(all_q=all_q[..., 0], taken_q=taken_q)
    return jax.nn.logsumexp(all_q, -1) - taken_q


def clipped_objective(*, ratio: Array, advantage: Array, clip: float) -> Array:
    """PPO's min(ρA, clip(ρ, 1 ± ε)·A)."""
    same_shape(ratio=ratio, advantage=advantage)
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def penalised_objective(*, ratio: Array, advantage: Array, kl: Array, beta: ArrayLike) -> Array:
    """PPO's ρA − β·KL."""
    same_shape(ratio=ratio, advantage=advantage, kl=kl)
    return ratio * advantage - beta * kl


def adapt_kl_penalty(*, beta: Array, kl: Array, target: float) -> Array:
    """Double β when KL is over 1.5 times its target, and halve it when as far under."""
    factor = jnp.where(kl > 1.5 * target, 2.0, jnp.where(kl < target / 1.5, 0.5, 1.0))
    # Bounded, or after many updates with a low KL, β would take too long to grow again.
    return jnp.clip(beta * factor, 1e-3, 1e3)


def approximate_kl(log_ratio: Array) -> Array:
    """Estimate KL(old ‖ new) as ρ − 1 − log ρ, which is unbiased and never negative."""
    return jnp.expm1(log_ratio) - log_ratio


def temperature_loss(*, log_alpha: Array, log_prob: Array, target_entropy: Scalar) -> Array:
    """SAC's −α(log π + H_target), with log π held constant."""
    return -jnp.exp(log_alpha) * (jax.lax.stop_gradient(log_prob) + target_entropy)


def gate_loss(*, rejection: Array, score: Array, cost: ArrayLike) -> Array:
    """The rejection gate's g·C − (1 − g)·A, where A is `score`.

    Its slope in g is C + A, so g rises where A < −C. With a plus before the second term, it would
    reject the good samples.
    """
    same_shape(rejection=rejection, score=score)
    return rejection * cost - (1 - rejection) * score


def adapt_rejection_cost(*, cost: Array, rejection_rate: Array, step: ArrayLike) -> Array:
    """Raise C while over 70% is rejected, and lower it while under 10% is, never below 0."""
    direction = jnp.where(rejection_rate > 0.7, 1.0, jnp.where(rejection_rate < 0.1, -1.0, 0.0))
    return jnp.maximum(cost + step * direction, 0.0)


def correlation(x: Array, y: Array) -> Array:
    """Pearson's correlation over all samples. It is 0 if either does not vary."""
    same_shape(x=x, y=y)
    spread = x.std() * y.std()
    return jnp.where(spread > 1e-7, ((x - x.mean()) * (y - y.mean())).mean() / spread, 0.0)


def standardize_advantages(advantage: Array, weight: Array) -> Array:
    """Shift and scale to a weighted mean of 0 and a standard deviation of 1.

    If only one sample has any weight, the advantages are left as they are.
    """
    same_shape(advantage=advantage, weight=weight)
    share = weight / jnp.maximum(weight.sum(), 1e-8)
    centred = advantage - (share * advantage).sum()
    std = jnp.sqrt((share * centred**2).sum())
    return jnp.where((weight > 0).sum() > 1, centred / (std + 1e-8), advantage)


def divide_by_rms(values: Array, weight: Array) -> Array:
    """Scale values to a root mean square of 1. Unlike standardising, this keeps their signs."""
    return values / jnp.sqrt(weighted_mean(values**2, weight) + 1e-16)


def explained_variance(*, predicted: Array, target: Array, where: Array | None = None) -> Array:
    """1 − Var(target − predicted) / Var(target), over flagged samples; 0 if targets do not vary."""
    same_shape(predicted=predicted, target=target)
    variance, unexplained = (jnp.var(x, where=where) for x in (target, target - predicted))
    return jnp.where(variance > 1e-12, 1 - unexplained / variance, 0.0)
