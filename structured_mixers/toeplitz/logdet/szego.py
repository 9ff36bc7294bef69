"""The exact log-determinant, by two routes that are both stable in float32.

Where the length is well above the number of modes, the Borodin-Okounkov identity gives the
residual at a cost that does not depend on the length. Elsewhere Szego's recursion gives it, run
on the values of the orthogonal polynomials around the circle. Unlike Levinson's recursion or
Cholesky, that never forms the Fourier coefficients of e^f, whose rounding drowns its small values.

Both routes return their own gradient G, with d value = Re sum_k conj(G_k) dc_k, so no branch or
loop is ever differentiated in reverse for a first derivative.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Inexact
from scipy.fft import next_fast_len

from structured_mixers._core import arrays, checks
from structured_mixers.toeplitz import symbol

COARSE_GRID_PER_MODE = 12
UNGUARDED_DROP = 6.0
# The e_k decrease and sum to at most Q, so for Q <= 25 they are below 2 after this many steps.
GUARDED_STEPS = 12
# The recursion is trusted while exp(max f - min f) <= eps^-RANGE_EXPONENT: 64 in float32.
RANGE_EXPONENT = 4

Modes = Inexact[Array, "*#batch modes"]


class _Result(NamedTuple):
    value: Array
    gradient: Array
    valid: Array


def _or_else(first: _Result, fallback: Callable[[], _Result]) -> _Result:
    second = lax.cond(checks.everywhere(first.valid), lambda: first, fallback)
    return _Result(
        jnp.where(first.valid, first.value, second.value),
        jnp.where(first.valid[..., None], first.gradient, second.gradient),
        first.valid | second.valid,
    )


def _borodin_okounkov(c: Modes, length: int) -> _Result:
    """R = log det(I - H H*) + sum_(k>n) (k - n) |c_k|^2, where H is so small that it is linear.

    With t = trace(H H*), the log-determinant is -t to within t^2.
    """
    modes, size = c.shape[-1], symbol.grid_size(c.shape[-1])

    def evaluate(c: Array) -> tuple[Array, tuple[Array, Array]]:
        phase = symbol.series(c, size)
        b = jnp.fft.fft(jnp.expm1(jnp.conj(phase) - phase))[..., : size // 2] / size
        trace, outside = (
            (jnp.maximum(symbol.index(v, first) - length, 0) * symbol.squared(v)).sum(-1)
            for v, first in ((b, 0), (c, 1))
        )
        small = trace <= float(jnp.finfo(c.dtype).eps) ** 0.5
        value = outside - trace
        return value.sum(), (value, small & symbol.has_decayed(b, modes, jnp.ones_like(trace)))

    gradient, (value, valid) = jax.grad(evaluate, has_aux=True)(c)
    return _Result(value, jnp.conj(gradient), valid)


def _orthogonalise(u: Array, basis: Array) -> Array:
    return u - ((jnp.conj(basis) * u[None]).mean(-1, keepdims=True) * basis).sum(0)


def _recursion(
    c: Modes, counts: Float[Array, "*#batch length"], size: int, guarded: int
) -> _Result:
    """sum_k counts[k] e_k, where e_k + f0 is the log-variance left after k observations.

    u holds sqrt(e^f) times the k-th orthonormal polynomial, rotated by z^(-k/2) so that its
    conjugate is the reversed polynomial. The gradient of e_k in f is |u|^2. The first `guarded`
    steps use Arnoldi's full orthogonalisation, as the short recurrence magnifies the rounding of
    step k by up to exp(e_k / 2).
    """
    modes, eps = c.shape[-1], float(jnp.finfo(c.dtype).eps)
    steps = min(counts.shape[-1], symbol.grid_size(modes) // 2)
    log_outer = symbol.series(c, size)
    complex_dtype, peak = log_outer.dtype, log_outer.real.max(-1, keepdims=True)

    def rotor(power: int) -> Array:
        turns = np.exp(1j * np.pi * (power * np.arange(size) % (2 * size)) / size)
        return jnp.asarray(turns, complex_dtype).reshape((1,) * (c.ndim - 1) + (size,))

    def normalise(u: Array) -> tuple[Array, Array]:
        power = symbol.squared(u).mean(-1, keepdims=True)
        return u * lax.rsqrt(power).astype(u.dtype), power[..., 0]

    def step(carry: tuple, inputs: tuple[Array, Array]) -> tuple[tuple, Array]:
        (u, density, basis), (index, count) = carry, inputs
        if basis is not None:
            basis = basis.at[index].set(u) * jnp.conj(half_turn)[None]
        u = u * half_turn
        reflection = (u * u).mean(-1, keepdims=True)
        if basis is None:
            u -= reflection * jnp.conj(u)
        else:
            u = _orthogonalise(_orthogonalise(u, basis), basis)
        u, power = normalise(u)
        lost = symbol.squared(reflection[..., 0])
        drop = -jnp.where(lost < 0.5, jnp.log1p(-jnp.minimum(lost, 0.5)), jnp.log(power))
        return (u, density + count[..., None] * (symbol.squared(u) - 1), basis), drop

    half_turn = rotor(1)
    first, power = normalise(jnp.exp(log_outer.real - peak).astype(complex_dtype))
    last, density = first, counts[..., :1] * (symbol.squared(first) - 1)
    later, guarded = jnp.moveaxis(counts[..., 1:steps], -1, 0), min(guarded, steps - 1)
    drops = []
    for rows, basis in (
        (later[:guarded], jnp.zeros_like(first, shape=(guarded, *first.shape))),
        (later[guarded:], None),
    ):
        if len(rows):
            inputs = jnp.arange(len(rows)), rows
            (last, density, _), some = lax.scan(step, (last, density, basis), inputs)
            drops.append(jnp.moveaxis(some, 0, -1))
    drop = jnp.concatenate([*drops, jnp.zeros_like(peak)], axis=-1)

    # The outer function times the reversed polynomial is 1 + (what is still unpredicted). That
    # gives a small final e_k directly, where subtracting the drops would leave only rounding.
    phase = jnp.exp(1j * log_outer.imag.astype(complex_dtype))
    outer, leftover = (
        jnp.fft.fft(u * phase) / size for u in (first, jnp.conj(last) * rotor(steps - 1))
    )
    direct = jnp.log1p(
        symbol.squared(leftover[..., 1:]).sum(-1)
        / jnp.maximum(symbol.squared(leftover[..., 0]), 0.25)
    )
    subtracted = 2 * peak[..., 0] + jnp.log(power) - drop.sum(-1)
    final = jnp.where(subtracted < 1, direct, subtracted)
    excess = final[..., None] + lax.cumsum(drop, c.ndim - 1, reverse=True)

    unit = jnp.ones_like(final)
    valid = symbol.has_decayed(outer, modes, unit) & symbol.has_decayed(leftover, modes, unit)
    valid &= 2 * jnp.ptp(log_outer.real, axis=-1) <= -RANGE_EXPONENT * np.log(eps)
    valid &= final * (counts.shape[-1] - steps) <= eps**0.5
    if not guarded:
        valid &= drop.sum(-1) <= UNGUARDED_DROP
    gradient = 2 * jnp.fft.rfft(density)[..., 1 : modes + 1] / size
    value = (counts[..., :steps] * excess).sum(-1)
    return _Result(value, _like(c, gradient), jnp.broadcast_to(valid, value.shape))


def _like(c: Modes, gradient: Array) -> Array:
    return gradient if jnp.iscomplexobj(c) else gradient.real


def _cross_checked(c: Modes, counts: Array) -> _Result:
    """The guarded recursion, run again with f rotated, which changes nothing but the rounding."""
    k = np.arange(1, c.shape[-1] + 1).reshape((1,) * (c.ndim - 1) + (-1,))
    plain = arrays.as_complex(c)
    both = jnp.stack([plain, plain * jnp.asarray(np.exp(1j * k), plain.dtype)])
    value, gradient, valid = _recursion(
        both, counts[None], symbol.grid_size(c.shape[-1]), GUARDED_STEPS
    )
    tolerance = float(jnp.finfo(c.dtype).eps) * (4000 * counts[..., 0] + 40 * jnp.abs(value[0]))
    agree = jnp.abs(value[0] - value[1]) <= tolerance
    return _Result(value[0], _like(c, gradient[0]), valid.all(0) & agree)


def _on_a_sufficient_grid(c: Modes, counts: Array) -> _Result:
    modes, fine = c.shape[-1], symbol.grid_size(c.shape[-1])
    coarse = next_fast_len(min(counts.shape[-1], fine // 2) + COARSE_GRID_PER_MODE * modes)
    return _or_else(_recursion(c, counts, coarse, 0), lambda: _cross_checked(c, counts))


def _residual(c: Modes, length: int) -> _Result:
    def by_recursion() -> _Result:
        volume = _on_a_sufficient_grid(c, jnp.ones((*c.shape[:-1], length), c.real.dtype))
        budget_gradient = 2 * jnp.minimum(symbol.index(c, 1), length).astype(c.dtype) * c
        value = volume.value - symbol.budget(c, length)
        return _Result(value, volume.gradient - budget_gradient, volume.valid)

    identity = _borodin_okounkov(c, length)
    if length >= symbol.grid_size(c.shape[-1]) // 2:
        return identity
    return _or_else(identity, by_recursion)


def _linearised(result: _Result, tangent: Array) -> tuple[Array, Array]:
    slope = (jnp.conj(checks.nan_unless(result.valid, result.gradient)) * tangent).real.sum(-1)
    return checks.nan_unless(result.valid, result.value), slope


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def residual(c: Modes, length: int) -> Float[Array, "*batch"]:
    """R = log det T - length f0 - Q, or NaN where neither route can vouch for it."""
    return _linearised(_residual(c, length), c)[0]


residual.defjvp(
    lambda length, primals, tangents: _linearised(_residual(primals[0], length), *tangents)
)


@jax.custom_jvp
def packed_volume(c: Array, counts: Array) -> Array:
    """log det T - n f0 summed over sequences, of which `counts[..., k]` are longer than k.

    `c` has unit axes where `counts` has batch axes.
    """
    return _linearised(_on_a_sufficient_grid(c, counts), c)[0]


packed_volume.defjvp(
    lambda primals, tangents: _linearised(_on_a_sufficient_grid(*primals), tangents[0])
)
