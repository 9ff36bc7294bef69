"""Causal sliding-window attention with a bias per head and lag, in memory linear in length."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from structured_mixers import checks, segments, streaming
from structured_mixers.conv.api import HIGHEST
from structured_mixers.conv.blocked import skew, windows
from structured_mixers.conv.problem import Precision, join_time, pad_time, split_time

LARGEST_CHUNK = 64


def local_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike,
    *,
    segment_ids: ArrayLike | None = None,
    precision: Precision = HIGHEST,
) -> Float[Array, "*batch length channels"]:
    """y[t] = sum_k softmax_k(query[t] . key[t-k] / sqrt(d) + bias[k]) value[t-k], per head.

    `query`, `key` and `value` are `[..., length, channels]` and `bias` is `[heads, window]`,
    such as `gkp.log_row(params, window - 1)`. A token whose every visible lag has bias -inf gets 0.
    """
    query, key, value, bias = _check(query, key, value, bias)
    ids = segments.check(segment_ids, query)
    ids = jnp.ones(query.shape[:-1], jnp.int32) if ids is None else ids
    return _attend(query, key, value, bias, ids, precision)


def init_state(
    batch: streaming.Batch, channels: int, window: int, dtype: DTypeLike = jnp.float32
) -> streaming.State:
    """The state before any token. It holds the last `window - 1` keys and values."""
    checks.count("channels", channels)
    checks.count("window", window)
    return streaming.init_state(batch, (2, window - 1, channels), dtype)


def step(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike,
    state: streaming.State,
    *,
    segment_ids: ArrayLike | None = None,
    precision: Precision = HIGHEST,
) -> tuple[Float[Array, "*batch length channels"], streaming.State]:
    """The next chunk of `local_attention`, and the state after it."""
    query, key, value, bias = _check(query, key, value, bias)
    length, history = query.shape[-2], bias.shape[1] - 1
    streaming.check(state, query, (2, history, query.shape[-1]))
    chunk = streaming.read(state.cursor, segment_ids, query)
    new = jnp.stack([segments.clear_padding(v, chunk.ids) for v in (key, value)], axis=-3)
    memory = jnp.concatenate([state.memory, new.astype(state.memory.dtype)], axis=-2)
    ids = streaming.ids_with_history(state.cursor, chunk, history)
    y = _attend(query, memory[..., 0, :, :], memory[..., 1, :, :], bias, ids, precision)
    return y, streaming.State(memory[..., length:, :], chunk.cursor)


def _check(
    query: ArrayLike, key: ArrayLike, value: ArrayLike, bias: ArrayLike
) -> tuple[Array, Array, Array, Array]:
    bias = checks.parameter("bias", bias)
    shaped = bias.ndim == 2 and bias.size > 0
    checks.require(shaped, "bias", f"shape {bias.shape}", "shape [heads >= 1, window >= 1]")
    named = {"query": query, "key": key, "value": value}
    q, k, v = (checks.activations(name, x, bias.shape[0]) for name, x in named.items())
    for name, x in zip(named, (q, k, v), strict=True):
        checks.require(x.shape == q.shape, name, f"shape {x.shape}", f"shape {q.shape}")
        checks.require(not jnp.iscomplexobj(x), name, x.dtype, "a real dtype")
    return q, k, v, bias


@functools.partial(jax.jit, static_argnums=5)
def _attend(
    query: Array, key: Array, value: Array, bias: Array, ids: Array, precision: Precision
) -> Array:
    """Keys, values and ids may start earlier than the queries; all four end together."""
    length, heads = query.shape[-2], bias.shape[0]
    earlier = key.shape[-2] - length
    bias = bias[:, : key.shape[-2]].astype(checks.working_dtype(query, key, value, bias))
    behind = bias.shape[1] - 1
    chunk = min(length, max(16, min(behind, LARGEST_CHUNK)))
    rows = jnp.broadcast_to(bias[:, None, ::-1], (heads, chunk, behind + 1))
    in_window, bias = skew(rows != -jnp.inf), skew(rows)

    def by_head(x: Array, runs: Array) -> Array:
        return segments.clear_padding(x, runs).astype(bias.dtype).reshape(len(x), heads, -1)

    def sources(x: Array) -> Array:
        if earlier and length == chunk:
            return x[None]
        lead = -earlier % chunk
        return windows(pad_time(x, lead, 0), chunk, behind, 0)[(lead + earlier) // chunk :]

    def one_example(query: Array, key: Array, value: Array, runs: Array) -> Array:
        own = runs[earlier:]
        q = split_time(by_head(query, own), chunk)
        k, v = sources(by_head(key, runs)), sources(by_head(value, runs))
        same = split_time(own, chunk)[:, :, None] == sources(runs)[:, None, :]
        visible = same[:, None] & in_window[None]
        scores = jnp.einsum("nthd,nshd->nhts", q / math.sqrt(q.shape[-1]), k, precision=precision)
        scores = jnp.where(visible, scores + bias[None], jnp.finfo(bias.dtype).min)
        weights = jnp.where(visible, jax.nn.softmax(scores), 0)
        y = jnp.einsum("nhts,nshd->nthd", weights, v, precision=precision)
        return segments.clear_padding(join_time(y, length).reshape(query.shape), own)

    mapped = one_example
    for _ in query.shape[:-2]:
        mapped = jax.vmap(mapped)
    return mapped(query, key, value, segments.runs(ids)).astype(query.dtype)
