"""Functions that keep float32 accuracy on a TPU v5e, whose `log` has 12 bits and reciprocal 16."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers._core import platform

Values = Float[Array, "*shape"]


@jax.custom_jvp
def rough_reciprocal(x: Values) -> Values:
    """The device's own 1 / x."""
    return lax.reciprocal(x)


# JAX's own rule divides again, and by a square that can overflow.
rough_reciprocal.defjvps(lambda tangent, inverse, _: -(tangent * inverse) * inverse)


def divide(above: Array | float, below: Values) -> Values:
    """For finite below != 0, by one step of Newton's method."""
    inverse = rough_reciprocal(below)
    guess = above * inverse
    return guess + (above - guess * below) * inverse


@jax.jit
def _log_by_series(x: Values) -> Values:
    """With x = m 2^e and m near 1, log x = e log 2 + 2 artanh((m - 1) / (m + 1))."""
    mantissa, exponent = jnp.frexp(x)
    low = mantissa < math.sqrt(0.5)
    mantissa, exponent = jnp.where(low, 2 * mantissa, mantissa), exponent.astype(x.dtype)
    z = divide(mantissa - 1, mantissa + 1)
    series = 2 * z * (1 + z**2 * (1 / 3 + z**2 * (1 / 5 + z**2 * (1 / 7 + z**2 / 9))))
    return jnp.where(
        x == 0, -jnp.inf, jnp.where(low, exponent - 1, exponent) * math.log(2) + series
    )


def _log1p_by_series(x: Values) -> Values:
    """The second term restores what rounding 1 + x lost."""
    rounded = lax.optimization_barrier(1 + x)
    return _log_by_series(rounded) + (x - (rounded - 1)) / rounded


@jax.custom_jvp
def log(x: Values) -> Values:
    """log x for finite x >= 0."""
    return platform.choose(x, cpu=lax.log, default=_log_by_series if x.itemsize < 8 else lax.log)


@jax.custom_jvp
def log1p(x: Values) -> Values:
    """log(1 + x) for finite x >= 0."""
    default = _log1p_by_series if x.itemsize < 8 else lax.log1p
    return platform.choose(x, cpu=lax.log1p, default=default)


log.defjvps(lambda tangent, _, x: tangent * divide(1, x))
log1p.defjvps(lambda tangent, _, x: tangent * divide(1, 1 + x))


def logsumexp(x: Float[Array, "*batch size"]) -> Float[Array, "*batch 1"]:
    """Over the last axis, which must hold a finite value."""
    peak = lax.stop_gradient(x.max(-1, keepdims=True))
    return peak + log(jnp.exp(x - peak).sum(-1, keepdims=True))
