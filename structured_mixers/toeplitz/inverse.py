"""Solving T x = y."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Inexact

from structured_mixers._core import Precision, arrays, checks, isolation, segments, sharding
from structured_mixers.conv import METHODS
from structured_mixers.toeplitz import kernels, product, symbol
from structured_mixers.toeplitz.product import Operator

MAX_ITERATIONS = 500
TOLERANCE = 1e-3


@sharding.on_any_mesh
def solve(
    y: ArrayLike,
    f0: ArrayLike,
    c: ArrayLike,
    *,
    causal: bool,
    segment_ids: ArrayLike | None = None,
    method: str = "auto",
    precision: Precision = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Inexact[Array, "*batch length channels"]:
    """The inverse of `apply`.

    The causal form's inverse is the causal form of -f. The symmetric form is solved by conjugate
    gradients, preconditioned with T(e^-f) and differentiated implicitly. A head comes back as NaN
    if rounding would move its solution by about 1e-3 of its size, and so does a channel that is
    not that close after `max_iterations`.
    """
    y, f0, c = product.check_operands("y", y, f0, c)
    checks.option("causal", causal, (True, False))
    checks.option("method", method, METHODS)
    checks.count("max_iterations", max_iterations)
    ids = segments.check(segment_ids, y)
    return solve_within(y, f0, c, ids, causal, method, precision, max_iterations, TOLERANCE)


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7, 8))
def solve_within(
    y: Array,
    f0: Array,
    c: Array,
    ids: Array | None,
    causal: bool,
    method: str,
    precision: Precision,
    max_iterations: int,
    tolerance: float,
) -> Array:
    y = sharding.varying_like(y, f0, c)
    f0, c = sharding.varying_like(f0, y), sharding.varying_like(c, y)
    direct, inverse = (product.kernel_within(s * f0, s * c, y.shape[-2], causal) for s in (1, -1))
    # Each side magnifies the other's rounding. A small residual would not show that.
    error = direct.rounding * kernels.norm(inverse.lags) + inverse.rounding * kernels.norm(
        direct.lags
    )
    accurate = error <= tolerance
    multiply, precondition = (
        product.operator(kernel.lags, c.shape[-1], ids, causal, method, precision)
        for kernel in (direct, inverse._replace(lags=checks.nan_unless(accurate, inverse.lags)))
    )
    # An inverse magnifies the rounding of its kernel, so that is never bfloat16.
    b = segments.clear_padding(y.astype(arrays.working_dtype(y, c)), ids)
    iterate = functools.partial(_iteratively, multiply, precondition, ids, max_iterations)
    x = isolation.isolated(precondition if causal else iterate, (b,), (f0, c), ids, causal)
    return x if jnp.iscomplexobj(c) else x.astype(y.dtype)


def _iteratively(
    multiply: Operator, precondition: Operator, ids: Array | None, max_iterations: int, b: Array
) -> Array:
    def forward(matvec: Operator, b: Array) -> Array:
        # Sequences are independent, so each can be scaled to the same tolerance.
        scale = segments.maximum(jnp.abs(b), ids)
        scale = jnp.where(scale == 0, 1, scale).astype(b.dtype)
        return scale * _conjugate_gradients(matvec, precondition, b / scale, max_iterations)

    def transposed(_: Operator, b: Array) -> Array:
        return jnp.conj(forward(multiply, jnp.conj(b)))

    return segments.clear_padding(lax.custom_linear_solve(multiply, b, forward, transposed), ids)


class _Iterate(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    alignment: Array
    done: Array


def _conjugate_gradients(
    multiply: Operator, precondition: Operator, b: Array, max_iterations: int
) -> Array:
    """Every channel has its own step sizes and stopping test; SciPy-style solvers share one."""
    eps = float(jnp.finfo(b.dtype).eps)

    def dot(u: Array, v: Array) -> Array:
        return (jnp.conj(u) * v).real.sum(-2, keepdims=True)

    def size(v: Array) -> Array:
        return symbol.squared(v).sum(-2, keepdims=True)

    def unsolved(state: _Iterate) -> Array:
        return size(state.residual) > eps**2 * size(b)

    def iterate(state: _Iterate) -> _Iterate:
        active = unsolved(state)
        z = precondition(state.residual)
        alignment = jnp.where(active, dot(state.residual, z), 1)
        momentum = jnp.where(active, alignment / state.alignment, 0).astype(b.dtype)
        direction = z + momentum * state.direction
        image = multiply(direction)
        stride = jnp.where(active, alignment / dot(direction, image), 0).astype(b.dtype)
        x, residual = state.x + stride * direction, state.residual - stride * image
        return _Iterate(x, residual, direction, alignment, state.done + 1)

    zeros = jnp.zeros_like(b)
    start = _Iterate(zeros, b, zeros, jnp.ones_like(size(b)), jnp.array(0))
    end = lax.while_loop(lambda s: unsolved(s).any() & (s.done < max_iterations), iterate, start)
    # The preconditioner is nearly the inverse, so it turns what is left into the error.
    return checks.nan_unless(size(precondition(end.residual)) <= TOLERANCE**2 * size(end.x), end.x)
