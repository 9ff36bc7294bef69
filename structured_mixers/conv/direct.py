"""One shifted multiply-add per tap, in the caller's own layout so that nothing is transposed.

Time is `axis` of `x`. Each `weights[..., tap]`, and the ids, broadcast against `x`.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers._core import arrays
from structured_mixers.conv.problem import Ids

ONE_PASS_TAPS = 40
TAPS_PER_PASS = 13  # The weights of a pass stay in registers.


def _in_passes(taps: int, most: int) -> tuple[int, int]:
    passes = -(-taps // most)
    return passes, -(-taps // passes)


def _rows(array: Array, start: int, stop: int, axis: int) -> Array:
    """array[start:stop], with zeros beyond its ends."""
    length = array.shape[axis]
    inside = lax.slice_in_dim(array, max(start, 0), min(stop, length), axis=axis)
    return arrays.pad(inside, max(-start, 0), max(stop - length, 0), axis)


def _take(array: Array, start: Array | int, size: int, axis: int) -> Array:
    if isinstance(start, int):
        return lax.slice_in_dim(array, start, start + size, axis=axis)
    return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)


def apply(
    x: Array,
    weights: Array,
    ids: Ids | None,
    ahead: int,
    axis: int,
    transposed: bool = False,
    ends_apart: bool = False,
    tap_axis: int = -1,
) -> Array:
    """W x, or the product with W's transpose, in the dtype of the weights.

    With `ends_apart`, only the two ends of the sequence are padded, and not a copy of all of it.
    """
    length, taps = x.shape[axis], weights.shape[tap_axis]
    passes, per_pass = _in_passes(taps, taps if taps <= ONE_PASS_TAPS else TAPS_PER_PASS)
    span = passes * per_pass - 1
    before = ahead if transposed else span - ahead
    weights = arrays.pad(weights, 0, span + 1 - taps, tap_axis)
    if transposed and ids is not None:
        ids = Ids(ids.source, ids.target)

    def add_pass(index: Array | int, y: Array | None, start: int, stop: int) -> Array:
        def term(tap: Array | int) -> Array:
            def shifted(array: Array) -> Array:
                window = _rows(array, start - before, stop + span - before, axis)
                return _take(window, tap if transposed else span - tap, stop - start, axis)

            weight = _take(weights, tap, 1, tap_axis).squeeze(tap_axis)
            if weight.shape[axis] > 1:
                # In the transpose, a weight belongs to the position that is read.
                weight = shifted(weight) if transposed else _rows(weight, start, stop, axis)
            if ids is not None:
                joined = _rows(ids.target, start, stop, axis) == shifted(ids.source)
                weight = jnp.where(joined, weight, 0)
            return weight * shifted(x).astype(weight.dtype)

        total = functools.reduce(jnp.add, (term(index * per_pass + k) for k in range(per_pass)))
        return total if y is None else y + total

    if passes > 1:
        whole = functools.partial(add_pass, start=0, stop=length)
        return lax.fori_loop(0, passes, whole, jnp.zeros_like(x, weights.dtype))
    inner = (before, length - span + before) if ends_apart and length > 8 * span else ()
    pieces = itertools.pairwise(sorted({0, length, *inner}))
    return jnp.concatenate([add_pass(0, None, *piece) for piece in pieces], axis)


def weights_gradient(
    dy: Array, x: Array, weights: Array, ids: Ids | None, ahead: int, axis: int
) -> Array:
    """The gradient of `apply` in its weights, of which only the shape and dtype matter."""
    length, taps = x.shape[axis], weights.shape[-1]
    passes, per_pass = _in_passes(taps, ONE_PASS_TAPS)
    span = passes * per_pass - 1
    shared = [i for i, size in enumerate(weights.shape[:-1]) if size == 1]

    def product(tap: Array | int) -> Array:
        def shifted(array: Array) -> Array:
            return _take(_rows(array, ahead - span, length + ahead, axis), span - tap, length, axis)

        both = dy.astype(weights.dtype) * shifted(x).astype(weights.dtype)
        return both if ids is None else jnp.where(ids.target == shifted(ids.source), both, 0)

    def one_pass(first: Array | int) -> Array:
        return jnp.stack([product(first + k).sum(shared) for k in range(per_pass)])

    sums = one_pass(0) if passes == 1 else lax.map(one_pass, per_pass * jnp.arange(passes))
    return jnp.moveaxis(sums.reshape(span + 1, *weights.shape[:-1])[:taps], 0, -1)


def _placed(ids: Ids | None, axis: int, rank: int) -> Ids | None:
    return jax.tree.map(lambda v: arrays.with_rank(lax.broadcast_to_rank(v, axis + 1), rank), ids)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def along(x: Array, weights: Array, ids: Ids | None, ahead: int, axis: int) -> Array:
    """`apply` for the other methods, whose ids have one axis, and which are differentiated."""
    return apply(x, weights, _placed(ids, axis, x.ndim), ahead, axis)


def _along_backward(ahead: int, axis: int, saved: tuple, dy: Array) -> tuple:
    x, weights, ids = saved
    options = _placed(ids, axis, x.ndim), ahead, axis
    dx = apply(dy, weights, *options, transposed=True).astype(x.dtype)
    return dx, weights_gradient(dy, x, weights, *options), None


along.defvjp(lambda *given: (along(*given), given[:3]), _along_backward)
