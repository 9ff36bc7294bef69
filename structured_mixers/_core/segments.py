"""Padding and packed sequences: 0 is padding, and each run of equal positive ids is a sequence."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Integer

from structured_mixers._core import checks


def check(segment_ids: Any, x: Array) -> Integer[Array, "*batch length"] | None:
    """Validate ids for `x[..., length, channels]` and broadcast them over its leading axes."""
    if segment_ids is None:
        return None
    on_host = not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(segment_ids))
    ids = _without_wrapping(np.asarray(segment_ids)) if on_host else jnp.asarray(segment_ids)
    whole = jnp.issubdtype(ids.dtype, jnp.integer) or ids.dtype == bool
    checks.require(whole, "segment_ids", ids.dtype, "an integer or boolean dtype")
    length = x.shape[-2]
    got = f"shape {ids.shape}"
    checks.require(ids.shape[-1:] == (length,), "segment_ids", got, f"shape [..., {length}]")
    checks.broadcasts("segment_ids", ids.shape, x.shape[:-1])
    ids = ids.astype(jnp.int32) if ids.dtype == bool else ids
    checks.domain(ids >= 0, "segment_ids", "ids >= 0, with 0 for padding")
    return jnp.broadcast_to(ids, x.shape[:-1])


def _without_wrapping(given: np.ndarray) -> Array:
    ids = given.astype(jax.dtypes.canonicalize_dtype(given.dtype))
    checks.domain(ids == given, "segment_ids", f"ids that fit in {ids.dtype}")
    return jnp.asarray(ids)


def as_int32(ids: Integer[Array, "*batch length"]) -> Integer[Array, "*batch length"]:
    """A traced id that does not fit turns negative, which gives NaN."""
    narrow = ids.astype(jnp.int32)
    fits = (narrow.astype(ids.dtype) == ids) & (narrow >= 0)
    checks.domain(fits, "segment_ids", "ids that fit in int32")
    return jnp.where(fits, narrow, -1)


def starts(ids: Integer[Array, "*batch length"]) -> Bool[Array, "*batch length"]:
    """Where a run of equal ids begins."""
    first = jnp.ones_like(ids[..., :1], bool)
    return jnp.concatenate([first, ids[..., 1:] != ids[..., :-1]], axis=-1)


def ends(ids: Integer[Array, "*batch length"]) -> Bool[Array, "*batch length"]:
    """Where a run of equal ids has its last token."""
    return starts(ids[..., ::-1])[..., ::-1]


def runs(ids: Integer[Array, "*batch length"]) -> Integer[Array, "*batch length"]:
    """Renumber the runs so that equal numbers mean one sequence. Ids <= 0 stay as they are."""
    numbers = jnp.cumsum(starts(ids), axis=-1, dtype=jnp.int32)
    return jnp.where(ids > 0, numbers, jnp.where(ids == 0, 0, -1)).astype(jnp.int32)


def positions(ids: Integer[Array, "*batch length"]) -> Integer[Array, "*batch length"]:
    """The index of each token within its own run."""
    index = lax.broadcasted_iota(jnp.int32, ids.shape, ids.ndim - 1)
    return index - lax.cummax(jnp.where(starts(ids), index, 0), axis=ids.ndim - 1)


def clear_padding(x: Array, ids: Integer[Array, "..."] | None) -> Array:
    """Zero `x` at padding, NaN included. `ids` covers the leading axes of `x`.

    A negative id, which can only arrive traced, gives NaN.
    """
    if ids is None:
        return x
    ids = ids.reshape(ids.shape + (1,) * (x.ndim - ids.ndim))
    return checks.nan_unless(ids >= 0, jnp.where(ids != 0, x, 0))


def maximum(x: Array, ids: Integer[Array, "*batch length"] | None) -> Array:
    """The largest value of `x[..., length, channels]` in each token's run, ready to broadcast."""
    if ids is None:
        return x.max(-2, keepdims=True)

    def one_row(x: Array, run: Array) -> Array:
        return jax.ops.segment_max(x, run, len(run), indices_are_sorted=True)[run]

    run = jnp.cumsum(starts(ids), axis=-1, dtype=jnp.int32) - 1
    return jnp.vectorize(one_row, signature="(n,c),(n)->(n,c)")(x, run)
