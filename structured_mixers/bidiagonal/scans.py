"""The linear recurrence h_t = decay_t M h_(t-1) + drive_t, sequentially or in logarithmic depth.

Time is the first axis. `drive[length, ..., heads, state]`; `decay` has a unit last axis; M is
`[heads, state, state]`, or None for the identity.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers.conv.problem import Precision, join_time, split_time


def times(matrix: Array | None, h: Array, precision: Precision) -> Array:
    return h if matrix is None else jnp.einsum("hij,...hj->...hi", matrix, h, precision=precision)


def sequential(decay: Array, drive: Array, matrix: Array | None, precision: Precision) -> Array:
    def step(h: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        h = inputs[0] * times(matrix, h, precision) + inputs[1]
        return h, h

    return lax.scan(step, jnp.zeros_like(drive[0]), (decay, drive))[1]


def associative(decay: Array, drive: Array, matrix: Array | None, precision: Precision) -> Array:
    """Pair up neighbouring steps and recurse on the pairs.

    `lax.associative_scan` would carry a matrix for every position; here each level has one, M^2.
    """
    length = len(drive)
    if length == 1:
        return drive
    (decay_even, decay_odd), (even, odd) = (split_time(v, 2).swapaxes(0, 1) for v in (decay, drive))
    squared = None if matrix is None else jnp.matmul(matrix, matrix, precision=precision)
    paired = decay_odd * times(matrix, even, precision) + odd
    at_odd = associative(decay_odd * decay_even, paired, squared, precision)
    before = jnp.concatenate([jnp.zeros_like(at_odd[:1]), at_odd[:-1]])
    at_even = decay_even * times(matrix, before, precision) + even
    return join_time(jnp.stack([at_even, at_odd], axis=1), length)
