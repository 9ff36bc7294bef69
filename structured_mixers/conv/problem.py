"""The problem that every method solves: y[t] = sum_j weights[t, j] * x[t - j + ahead].

Only pairs whose ids agree count. Apart from `direct`, a method sees one head, with time first,
and one row of weights for each position or a single row for all. `vmap` adds the other heads.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
from jaxtyping import Array, Float, Int

from structured_mixers._core import Precision, arrays

Signal = Float[Array, "length *columns"]
Weights = Float[Array, "#length taps"]


class Ids(NamedTuple):
    """The sequence of each output and of each input. They differ where a position is a chunk."""

    target: Int[Array, "..."]
    source: Int[Array, "..."]


class Target(NamedTuple):
    """How to multiply, and what the program is compiled for."""

    precision: Precision
    bfloat16: bool = False  # Whether products take bfloat16 operands.
    one_device: bool = False  # Over several, an FFT would gather its operand.
    one_cpu: bool = False


@dataclasses.dataclass(frozen=True)
class Problem:
    """All that the choice of a method may depend on."""

    length: int
    taps: int
    columns: int  # How many signals share one kernel and one set of ids.
    causal: bool
    packed: bool
    per_position: bool
    target: Target
    gradient: bool = False  # Of the weights, which has no order in time to keep.
    per_example: bool = False  # The batch does not share the weights.
    inner: bool = False  # Within the chunks of a longer one, so already laid out for matrices.

    @property
    def narrow(self) -> bool:
        """Too few columns to pay for writing out matrices that only these columns use."""
        return self.columns < 16

    @property
    def reach(self) -> int:
        return min(self.taps, self.length)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(
    matrix: Float[Array, "rows inner"], x: Float[Array, "inner *columns"], target: Target
) -> Float[Array, "rows *columns"]:
    """`matrix @ x` in the dtype of `x`, whose transpose leaves `x` where it lies in memory.

    JAX's own rule swaps the operands, and that copy costs more than the product.
    Only the primitive's lowering differentiates this, once, so `custom_vjp` limits no caller.
    """
    product = arrays.einsum("ri,i...->r...", matrix.astype(x.dtype), x, target.precision)
    return product.astype(x.dtype)


def _matmul_backward(target: Target, saved: tuple, dy: Array) -> tuple[Array, Array]:
    matrix, x = saved
    # Flat operands need no transposing copy, but flattening a sharded axis would gather it.
    left, right = (v.reshape(len(v), -1) if target.one_device else v for v in (dy, x))
    d_matrix = arrays.einsum("r...,i...->ri", left, right, target.precision)
    return d_matrix.astype(matrix.dtype), matmul(matrix.T, dy, target)


matmul.defvjp(lambda matrix, x, target: (matmul(matrix, x, target), (matrix, x)), _matmul_backward)
