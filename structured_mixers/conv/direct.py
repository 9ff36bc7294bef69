"""One shifted multiply-add per tap, in the caller's own layout so that nothing is transposed.

The shapes here are chosen so that XLA emits single vectorised loops and writes no temporaries.
"""

import functools
import itertools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers.conv.problem import Ids

ONE_PASS_TAPS = 40
TAPS_PER_PASS = 13  # The weights of a pass stay in registers.
VECTOR_CHANNELS = 8

Activations = Float[Array, "*batch length heads channels"]
Weights = Float[Array, "*#batch #length heads taps"]


def apply(
    x: Activations,
    weights: Weights,
    ids: Ids | None,
    ahead: int,
    *,
    transposed: bool = False,
    one_cpu: bool = False,
) -> Activations:
    """W x, or the product with W's transpose. `ids` are `[..., length]`."""
    axis, length, taps = x.ndim - 3, x.shape[-3], weights.shape[-1]
    passes = 1 if taps <= ONE_PASS_TAPS else -(-taps // TAPS_PER_PASS)
    per_pass = -(-taps // passes)
    span = passes * per_pass - 1
    before = ahead if transposed else span - ahead
    weights = jnp.pad(weights, [(0, 0)] * (x.ndim - 1) + [(0, span + 1 - taps)])
    shape, per_position, tap_axis = x.shape, weights.shape[-3] > 1, x.ndim - 1
    weight_shape = (*weights.shape[:-1], 1)
    if one_cpu and shape[-1] <= (1 if per_position else VECTOR_CHANNELS - 1):
        # Too few channels to fill a vector, so each gets a weight of its own, with the taps
        # leading. That takes a product, because XLA would undo a plain transpose.
        row = 1, shape[-2] * shape[-1]
        x, weight_shape = x.reshape(*shape[:-2], *row), (*weights.shape[:-2], *row)
        identity, repeated = jnp.eye(span + 1, dtype=x.dtype), jnp.repeat(weights, shape[-1], -2)
        weights, tap_axis = jnp.tensordot(identity, repeated, (1, -1), precision="highest"), 0

    def rows(array: Array, start: int, stop: int) -> Array:
        inside = lax.slice_in_dim(array, max(start, 0), min(stop, length), axis=axis)
        margins = [(0, 0)] * array.ndim
        margins[axis] = max(-start, 0), max(stop - length, 0)
        return jnp.pad(inside, margins)

    def add_pass(index: Array | int, y: Array | None, start: int, stop: int) -> Array:
        def term(tap: Array | int) -> Array:
            def shifted(array: Array) -> Array:
                offset = tap if transposed else span - tap
                window = rows(array, start - before, stop + span - before)
                return _take(window, offset, stop - start, axis)

            weight = _take(weights, tap, 1, tap_axis).reshape(weight_shape)
            if per_position:
                # In the transpose, a weight belongs to the position that is read.
                weight = shifted(weight) if transposed else rows(weight, start, stop)
            if ids is not None:
                joined = rows(ids.target, start, stop) == shifted(ids.source)
                weight = jnp.where(joined[..., None, None], weight, 0)
            return weight * shifted(x)

        total = functools.reduce(jnp.add, (term(index * per_pass + k) for k in range(per_pass)))
        return total if y is None else rows(y, start, stop) + total

    # Apart from its two ends, the sequence needs no padded copy. Several passes share one.
    split = one_cpu and passes == 1 and length > 8 * span
    edges = sorted({0, length, *((before, length - span + before) if split else ())})

    def everywhere(index: Array | int, y: Array | None) -> Array:
        pieces = [add_pass(index, y, *piece) for piece in itertools.pairwise(edges)]
        return jnp.concatenate(pieces, axis)

    if passes == 1:
        return everywhere(0, None).reshape(shape)
    return lax.fori_loop(0, passes, everywhere, jnp.zeros_like(x)).reshape(shape)


def _take(array: Array, start: Array | int, size: int, axis: int) -> Array:
    if isinstance(start, int):
        return lax.slice_in_dim(array, start, start + size, axis=axis)
    return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)
