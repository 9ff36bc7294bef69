"""Solving T x = y."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Inexact

from structured_mixers._core import Precision, arrays, checks, segments, sharding
from structured_mixers.conv import METHODS
from structured_mixers.toeplitz import product, symbol

Operator = Callable[[Array], Array]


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
    max_iterations: int = 500,
) -> Inexact[Array, "*batch length channels"]:
    """The inverse of `apply`.

    The causal form's inverse is the causal form of -f. The symmetric form is solved by conjugate
    gradients, preconditioned with T(e^-f) and differentiated implicitly. Its error is about
    eps * exp(max f - min f); a channel that cannot be solved to eps^(1/3) comes back as NaN.
    """
    y, f0, c = product.check_operands("y", y, f0, c)
    checks.option("causal", causal, (True, False))
    checks.option("method", method, METHODS)
    checks.count("max_iterations", max_iterations)
    if causal:
        # An inverse magnifies the rounding of its kernel, so that is never bfloat16.
        wide = y.astype(arrays.working_dtype(y))
        x = product.apply(
            wide, -f0, -c, causal=True, segment_ids=segment_ids, method=method, precision=precision
        )
        return x if jnp.iscomplexobj(c) else x.astype(y.dtype)
    return _solve(y, f0, c, segments.check(segment_ids, y), method, precision, max_iterations)


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def _solve(
    y: Array,
    f0: Array,
    c: Array,
    ids: Array | None,
    method: str,
    precision: Precision,
    max_iterations: int,
) -> Array:
    y = sharding.varying_like(y, f0, c)
    f0, c = sharding.varying_like(f0, y), sharding.varying_like(c, y)

    def operator(f0: Array, c: Array) -> Operator:
        return product.operator(y.shape, f0, c, ids, False, None, method, precision)

    multiply, precondition = operator(f0, c), operator(-f0, -c)

    def forward(matvec: Operator, b: Array) -> Array:
        # Sequences are independent, so each can be scaled to the same tolerance.
        scale = segments.maximum(jnp.abs(b), ids)
        scale = jnp.where(scale == 0, 1, scale).astype(b.dtype)
        return scale * _conjugate_gradients(matvec, precondition, b / scale, max_iterations)

    def transposed(_: Operator, b: Array) -> Array:
        return jnp.conj(forward(multiply, jnp.conj(b)))

    b = segments.clear_padding(y.astype(arrays.working_dtype(y, c)), ids)
    x = segments.clear_padding(lax.custom_linear_solve(multiply, b, forward, transposed), ids)
    return x if jnp.iscomplexobj(c) else x.astype(y.dtype)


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
    x = lax.while_loop(lambda s: unsolved(s).any() & (s.done < max_iterations), iterate, start).x
    return checks.nan_unless(size(b - multiply(x)) <= eps ** (2 / 3) * size(b), x)
