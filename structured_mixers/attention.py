"""Sliding-window attention with a bias per head and lag, in memory linear in length."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from structured_mixers._core import (
    Precision,
    arrays,
    checks,
    isolation,
    segments,
    sharding,
    streaming,
)
from structured_mixers.conv import skew, windows

USUAL_CHUNK = 64
MOST_COPIES = 4  # Of each key and value, in the windows of later chunks.
MOST_SCORES = 2**27


@sharding.on_any_mesh
def local_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike,
    *,
    ahead: int = 0,
    segment_ids: ArrayLike | None = None,
    precision: Precision = None,
) -> Float[Array, "*batch length channels"]:
    """y[t] = sum_k softmax_k(query[t] . key[t-k] / sqrt(d) + bias[k]) value[t-k], per head.

    Args:
        query, key, value: `[..., length, channels]`.
        bias: `[heads, window]`, such as `gkp.log_row(params, window - 1)`.
        ahead: How many later tokens are read. `bias[k]` then belongs to lag k - ahead.
        segment_ids, precision: As in `causal_conv`.

    Returns:
        y, shaped like `query`. A token whose every visible lag has bias -inf gets 0.
    """
    query, key, value, bias = _check(query, key, value, bias)
    checks.count("ahead", ahead, 0, bias.shape[1] - 1)
    ids = segments.check(segment_ids, query)
    ids = jnp.ones(query.shape[:-1], jnp.int32) if ids is None else ids
    return _attend_apart(query, key, value, bias, ids, segment_ids is not None, precision, ahead)


def init_state(
    batch: streaming.Batch, channels: int, window: int, dtype: DTypeLike = jnp.float32
) -> streaming.State:
    """The state of `step` before any token.

    Args:
        batch, channels, dtype: As in `conv.init_state`.
        window: The number of lags in the bias.

    Returns:
        A tree of arrays that holds the last `window - 1` keys and values.
    """
    checks.count("channels", channels)
    checks.count("window", window)
    return streaming.init_state(batch, (2, window - 1, channels), dtype)


@sharding.on_any_mesh
def step(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike,
    state: streaming.State,
    *,
    segment_ids: ArrayLike | None = None,
    precision: Precision = None,
) -> tuple[Float[Array, "*batch length channels"], streaming.State]:
    """The next chunk of the causal `local_attention`.

    Args:
        query, key, value, bias, precision: As in `local_attention`, for the next tokens.
        state: From `init_state`, or from the last call.
        segment_ids: As in `conv.step`.

    Returns:
        This chunk's output, and the state for the next chunk.
    """
    query, key, value, bias = _check(query, key, value, bias)
    length, history = query.shape[-2], bias.shape[1] - 1
    streaming.check(state, query, (2, history, query.shape[-1]))
    chunk = streaming.read(state.cursor, segment_ids, query)
    key, value = (
        jnp.concatenate([old, segments.clear_padding(new, chunk.ids).astype(old.dtype)], axis=-2)
        for old, new in zip(jnp.unstack(state.memory, axis=-3), (key, value), strict=True)
    )
    ids = streaming.ids_with_history(state.cursor, chunk, history)
    y = _attend_apart(query, key, value, bias, ids, segment_ids is not None, precision, 0)
    kept = [streaming.latest_sequence(v[..., length:, :], chunk.cursor) for v in (key, value)]
    return y, streaming.State(jnp.stack(kept, axis=-3), chunk.cursor)


def _check(
    query: ArrayLike, key: ArrayLike, value: ArrayLike, bias: ArrayLike
) -> tuple[Array, Array, Array, Array]:
    bias = checks.parameter("bias", bias)
    shaped = bias.ndim == 2 and bias.size > 0
    checks.require(shaped, "bias", f"shape {bias.shape}", "shape [heads >= 1, window >= 1]")
    named = {"query": query, "key": key, "value": value}
    q, k, v = (checks.activations(name, x, bias.shape[0], real=True) for name, x in named.items())
    for name, x in zip(named, (q, k, v), strict=True):
        checks.require(x.shape == q.shape, name, f"shape {x.shape}", f"shape {q.shape}")
    return q, k, v, bias


def over_heads(attend: Callable[..., Array], scores: int, *operands: Array) -> Array:
    """Map `attend`, which makes this many scores, over a leading axis of heads.

    If there are too many scores to keep, heads take turns, and the gradient makes them again.
    """
    at_once = MOST_SCORES // max(1, scores)
    if at_once >= len(operands[0]):
        return jax.vmap(attend)(*operands)
    remade = jax.checkpoint(lambda given: attend(*given), prevent_cse=False)
    return lax.map(remade, operands, batch_size=at_once if at_once > 1 else None)


def weighted_values(
    query: Array, key: Array, value: Array, bias: Array, visible: Array, precision: Precision
) -> Array:
    """Attention of one head, for `[..., tokens, channels]`. It is 0 where nothing is visible."""
    scores = arrays.einsum("...td,...sd->...ts", query, key, precision)
    scores = scores / math.sqrt(query.shape[-1]) + lax.broadcast_to_rank(bias, scores.ndim)
    weights = jax.nn.softmax(jnp.where(visible, scores, jnp.finfo(scores.dtype).min))
    y = arrays.einsum("...ts,...sd->...td", weights.astype(value.dtype), value, precision)
    return jnp.where(visible.any(-1, keepdims=True), y, 0).astype(value.dtype)


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def _attend_apart(
    query: Array,
    key: Array,
    value: Array,
    bias: Array,
    ids: Array,
    packed: bool,
    precision: Precision,
    ahead: int,
) -> Array:
    earlier = key.shape[-2] - query.shape[-2]

    def attend(query: Array, key: Array, value: Array) -> Array:
        return _attend(query[..., earlier:, :], key, value, bias, ids, precision, ahead)

    signals = arrays.pad(query, earlier, 0, -2), key, value
    return isolation.isolated(attend, signals, bias, ids if packed else None, not ahead)


def _attend(
    query: Array,
    key: Array,
    value: Array,
    bias: Array,
    ids: Array,
    precision: Precision,
    ahead: int,
) -> Array:
    """Keys, values and ids may start earlier than the queries; all four end together."""
    length, heads = query.shape[-2], bias.shape[0]
    earlier = key.shape[-2] - length
    unreachable = max(0, ahead - length + 1)
    bias, ahead = bias[:, unreachable : ahead + key.shape[-2]], ahead - unreachable
    bias = bias.astype(arrays.working_dtype(query, key, value, bias))
    operand = arrays.operand_dtype(precision, query, key, value, bias)
    reach = bias.shape[1] - 1
    chunk = max(16, min(reach, USUAL_CHUNK), reach // MOST_COPIES)
    # The windows of two chunks would be mostly padding. A lone chunk needs none.
    chunk = length if length <= 2 * chunk else chunk
    behind = reach - ahead
    present = slice(behind - earlier, behind + length) if chunk == length else slice(None)
    runs = segments.runs(ids)

    def by_head(x: Array, runs: Array) -> Array:
        split = x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads)
        return jnp.moveaxis(segments.clear_padding(split, runs).astype(operand), -2, 0)

    def sources(x: Array) -> Array:
        if chunk == length:
            return x[None]
        lead = -earlier % chunk
        return windows(arrays.pad(x, lead, 0), chunk, behind, ahead)[(lead + earlier) // chunk :]

    def one_head(query: Array, key: Array, value: Array, bias: Array) -> Array:
        rows = jnp.broadcast_to(bias[None, ::-1], (chunk, reach + 1))
        in_window, biases = skew(rows != -jnp.inf)[:, present], skew(rows)[:, present]

        def one_example(query: Array, key: Array, value: Array, runs: Array) -> Array:
            same = arrays.split_time(runs[earlier:], chunk)[:, :, None] == sources(runs)[:, None]
            given = arrays.split_time(query, chunk), sources(key), sources(value)
            y = weighted_values(*given, biases, same & in_window[None], precision)
            return arrays.join_time(y, length)

        mapped = one_example
        for _ in runs.shape[:-1]:
            mapped = jax.vmap(mapped)
        return mapped(query, key, value, runs)

    own = runs[..., earlier:]
    scores = arrays.known_size(own.shape) * (chunk + reach)
    y = over_heads(
        one_head, scores, by_head(query, own), by_head(key, runs), by_head(value, runs), bias
    )
    y = jnp.moveaxis(y, 0, -2).reshape(query.shape)
    return segments.clear_padding(y, own).astype(query.dtype)
