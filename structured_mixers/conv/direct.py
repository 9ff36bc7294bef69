"""One shifted multiply-add per tap."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers.conv.problem import Ids, Signal, Weights, over_columns, pad_time

UNROLLED_TAPS = 40


def apply(x: Signal, weights: Weights, ids: Ids | None, ahead: int) -> Signal:
    length, taps = x.shape[0], weights.shape[1]

    def shifted(array: Array, tap: Array | int) -> Array:
        padded = pad_time(array, taps - 1 - ahead, ahead)
        return lax.dynamic_slice_in_dim(padded, taps - 1 - tap, length)

    def term(tap: Array | int) -> Array:
        weight = weights[:, tap]
        if ids is not None:
            weight = jnp.where(ids.target == shifted(ids.source, tap), weight, 0)
        return over_columns(weight, x) * shifted(x, tap)

    if taps <= UNROLLED_TAPS:
        return sum(map(term, range(1, taps)), term(0))
    return lax.fori_loop(1, taps, lambda tap, y: y + jax.checkpoint(term)(tap), term(0), unroll=8)
