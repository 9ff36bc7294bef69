"""The direct method, shaped so that XLA's CPU backend emits vectorised loops."""

import jax.numpy as jnp
from jaxtyping import Array

from structured_mixers._core import arrays
from structured_mixers.conv import direct
from structured_mixers.conv.problem import Ids

VECTOR_CHANNELS = 8


def apply_directly(
    x: Array, weights: Array, ids: Ids | None, ahead: int, axis: int, transposed: bool
) -> Array:
    """`direct.apply` for `x[..., length, heads, channels]`."""
    shape, taps, tap_axis = x.shape, weights.shape[-1], -1
    x = x.astype(weights.dtype)
    if shape[-1] <= (1 if weights.shape[axis] > 1 else VECTOR_CHANNELS - 1):
        # Too few channels to fill a vector, so each gets a weight of its own. Putting the taps
        # first in memory takes a product, because XLA would undo a plain transpose.
        row = 1, shape[-2] * shape[-1]
        repeated = jnp.repeat(weights, shape[-1], -2).reshape(*weights.shape[:-3], *row, taps)
        weights = arrays.einsum("jk,...k->j...", jnp.eye(taps, dtype=x.dtype), repeated)
        x, tap_axis = x.reshape(*shape[:-2], *row), 0
    return direct.apply(x, weights, ids, ahead, axis, transposed, True, tap_axis).reshape(shape)
