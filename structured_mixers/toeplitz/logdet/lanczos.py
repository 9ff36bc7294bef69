"""Lanczos iteration on T, and stochastic Lanczos quadrature (SLQ) built on it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Inexact, PRNGKeyArray
from scipy.fft import next_fast_len

from structured_mixers._core import arrays, sharding
from structured_mixers.toeplitz import kernels, symbol

Vectors = Inexact[Array, "*batch probes length"]


def multiplier(first_column: Inexact[Array, "*batch length"]) -> Callable[[Vectors], Vectors]:
    """The Hermitian Toeplitz product by circulant embedding, with its spectrum computed once."""
    length = first_column.shape[-1]
    size = next_fast_len(2 * length - 1, real=True)
    real = not jnp.iscomplexobj(first_column)
    forward, backward = (jnp.fft.rfft, jnp.fft.irfft) if real else (jnp.fft.fft, jnp.fft.ifft)
    spectrum = 2 * forward(first_column, size).real - first_column[..., :1].real

    def multiply(v: Vectors) -> Vectors:
        transformed = forward(v, size)
        scaled = transformed * spectrum[..., None, :].astype(transformed.dtype)
        return backward(scaled, size)[..., :length]

    return multiply


def tridiagonalise(
    first_column: Array, start: Vectors, steps: int
) -> tuple[Float[Array, "steps *batch probes"], Float[Array, "steps *batch probes"]]:
    """The diagonal and the squared off-diagonal of the Lanczos matrix, from unit vectors `start`.

    Once the Krylov space is exhausted, the remaining rows repeat the last diagonal entry.
    """
    multiply = multiplier(first_column)
    scale = symbol.squared(first_column).sum(-1, keepdims=True)
    exhausted_below = (16 * float(jnp.finfo(start.dtype).eps)) ** 2 * scale

    def step(carry: tuple, index: Array) -> tuple[tuple, tuple[Array, Array]]:
        basis, v, previous, coupling, diagonal, alive = carry
        basis = lax.dynamic_update_index_in_dim(basis, v, index, -2)
        w = multiply(v) - coupling[..., None].astype(v.dtype) * previous
        diagonal = jnp.where(alive, (jnp.conj(v) * w).real.sum(-1), diagonal)
        w -= diagonal[..., None].astype(v.dtype) * v
        # Without this second pass the basis drifts, and the gradient with it.
        overlaps = arrays.einsum("...sn,...n->...s", jnp.conj(basis), w)
        w -= arrays.einsum("...sn,...s->...n", basis, overlaps)
        power = symbol.squared(w).sum(-1)
        alive = power > exhausted_below
        norm = jnp.sqrt(jnp.where(alive, power, 1))
        following = jnp.where(alive[..., None], w / norm[..., None].astype(v.dtype), 0)
        carry = basis, following, v, jnp.where(alive, norm, 0), diagonal, alive
        return carry, (diagonal, power)

    start = sharding.varying_like(start, first_column)
    basis = jnp.zeros_like(start, shape=(*start.shape[:-1], steps, start.shape[-1]))
    zeros = jnp.zeros_like(start.real, shape=start.shape[:-1])
    first = basis, start, jnp.zeros_like(start), zeros, zeros, zeros == 0
    return lax.scan(step, first, jnp.arange(steps))[1]


def _log_quadrature(diagonal: Array, power: Array) -> Array:
    """e1' log(J) e1 for the Lanczos matrix J, smooth even where `eigh` has no derivative.

    log x is the integral of 1 / (1 + s) - 1 / (x + s) over s > 0, each resolvent is a continued
    fraction, and the trapezoid rule in log s converges geometrically.
    """
    digits = -np.log(float(jnp.finfo(diagonal.dtype).eps))
    spacing = 16 / digits
    shifts = np.exp(np.arange(-digits - 20, digits + 20, spacing))
    s = jnp.asarray(shifts, diagonal.dtype).reshape((1,) * (diagonal.ndim - 1) + (-1,))

    def pivot(below: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        denominator = s + below
        # A pivot that is not positive means T is singular at this precision.
        return row[0][..., None] - row[1][..., None] / jnp.where(
            denominator > 0, denominator, jnp.nan
        ), None

    last = diagonal[-1][..., None] + jnp.zeros_like(s)
    top, _ = lax.scan(pivot, last, (diagonal[:-1], power[:-1]), reverse=True)
    return spacing * (s / (1 + s) * (top - 1) / (s + top)).sum(-1)


def log_volume(c: Array, length: int, key: PRNGKeyArray, probes: int, steps: int) -> Array:
    """An estimate of log det T - length f0 from Rademacher probes.

    Each probe gives z' log(T) z - z' T(f) z. The second term, whose trace is known, cancels all
    but the edge effects, so the variance does not grow with the length.
    """
    batch = c.shape[:-1]
    z = jax.random.rademacher(key, (*batch, probes, length), c.real.dtype).astype(c.dtype)
    first_column = kernels.build(jnp.zeros(batch, c.real.dtype), c, length, False).lags
    matrix = tridiagonalise(first_column, z / length**0.5, min(steps, length))
    control = (z * multiplier(arrays.resize(c, length, before=1))(z)).real.sum(-1)
    return (length * _log_quadrature(*matrix) - control).mean(-1)
