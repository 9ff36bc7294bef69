"""The one-head problem that every method solves, and the array helpers they share.

    y[t] = sum_j weights[t, j] * x[t - j + ahead]

over the pairs whose target and source ids agree. `x[length, ..., batch, channels]` has time first.
`weights` has one row per position, or a single row for all of them. Heads, and examples with
weights or ids of their own, are added by `vmap`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

Signal = Float[Array, "length *columns"]
Weights = Float[Array, "#length taps"]
Precision = lax.PrecisionLike


class Target(NamedTuple):
    """How to multiply, and whether the program is for a single CPU device."""

    precision: Precision
    one_cpu: bool


class Ids(NamedTuple):
    """The sequence of each output and of each input. They differ where a position is a chunk."""

    target: Int[Array, " length"]
    source: Int[Array, " length"]


def pad_time(array: Array, before: int, after: int) -> Array:
    return jnp.pad(array, [(before, after)] + [(0, 0)] * (array.ndim - 1))


def split_time(array: Array, chunk: int) -> Array:
    """[length, ...] -> [chunks, chunk, ...], zero-filled at the end."""
    padded = pad_time(array, 0, -array.shape[0] % chunk)
    return padded.reshape(padded.shape[0] // chunk, chunk, *array.shape[1:])


def join_time(chunks: Array, length: int) -> Array:
    """The inverse of `split_time`."""
    return chunks.reshape(chunks.shape[0] * chunks.shape[1], *chunks.shape[2:])[:length]


def over_columns(array: Array, like: Array) -> Array:
    """Append unit axes so that `array` broadcasts over the trailing axes of `like`."""
    return array.reshape(array.shape + (1,) * (like.ndim - array.ndim))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(
    matrix: Float[Array, "rows inner"], x: Float[Array, "inner *columns"], target: Target
) -> Float[Array, "rows *columns"]:
    """`matrix @ x`, with a transpose that leaves the large operand where it lies in memory.

    JAX's own rule swaps the operands, and on CPU that copy costs more than the product.
    Only the engine's lowering differentiates this, once, so `custom_vjp` limits no caller.
    """
    return jnp.tensordot(matrix, x, 1, precision=target.precision)


def _matmul_forward(matrix: Array, x: Array, target: Target) -> tuple[Array, tuple]:
    return matmul(matrix, x, target), (matrix, x)


def _matmul_backward(target: Target, saved: tuple, dy: Array) -> tuple[Array, Array]:
    matrix, x = saved
    # Flat operands need no transposing copy, but flattening a sharded axis would gather it.
    left, right = (v.reshape(len(v), -1) if target.one_cpu else v for v in (dy, x))
    columns = list(range(1, left.ndim))
    d_matrix = jnp.tensordot(left, right, (columns, columns), precision=target.precision)
    return d_matrix, matmul(matrix.T, dy, target)


matmul.defvjp(_matmul_forward, _matmul_backward)
