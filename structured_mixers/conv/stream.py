"""Causal convolution one chunk at a time."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Inexact

from structured_mixers import checks, segments, streaming
from structured_mixers.conv.api import HIGHEST, banded_product, check_kernel
from structured_mixers.conv.blocked import skew
from structured_mixers.conv.methods import METHODS
from structured_mixers.conv.problem import Precision

SHORT_CHUNK = 16


def init_state(
    batch: streaming.Batch, channels: int, taps: int, dtype: DTypeLike = jnp.float32
) -> streaming.State:
    """The state before any token. It holds the last `taps - 1` inputs."""
    checks.count("channels", channels)
    checks.count("taps", taps)
    return streaming.init_state(batch, (taps - 1, channels), dtype)


def step(
    x: ArrayLike,
    kernel: ArrayLike,
    state: streaming.State,
    *,
    segment_ids: ArrayLike | None = None,
    method: str = "auto",
    precision: Precision = HIGHEST,
) -> tuple[Inexact[Array, "*batch length channels"], streaming.State]:
    """The next chunk of `causal_conv`, and the state after it."""
    kernel = check_kernel(kernel)
    x = checks.activations("x", x, kernel.shape[0])
    checks.option("method", method, METHODS)
    streaming.check(state, x, (kernel.shape[1] - 1, x.shape[-1]))
    return _step(x, kernel, state, segments.check(segment_ids, x), method, precision)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _step(
    x: Array,
    kernel: Array,
    state: streaming.State,
    segment_ids: Array | None,
    method: str,
    precision: Precision,
) -> tuple[Array, streaming.State]:
    length, history = x.shape[-2], kernel.shape[1] - 1
    chunk = streaming.read(state.cursor, segment_ids, x)
    ids = streaming.ids_with_history(state.cursor, chunk, history)
    new = segments.clear_padding(x, chunk.ids).astype(state.memory.dtype)
    window = jnp.concatenate([state.memory, new], axis=-2)
    if method == "auto" and length <= SHORT_CHUNK:
        y = _last_outputs(window, kernel, segments.runs(ids), length, precision)
    else:
        weights = kernel.reshape((1,) * (x.ndim - 1) + kernel.shape)
        y = banded_product(window, weights, ids, 0, method, precision)[..., history:, :]
    y = y.astype(checks.working_dtype(x, kernel) if jnp.iscomplexobj(kernel) else x.dtype)
    return y, streaming.State(window[..., length:, :], chunk.cursor)


def _last_outputs(
    window: Array, kernel: Array, runs: Array, length: int, precision: Precision
) -> Array:
    """Only the chunk's own rows of the product, which a pass over the window would not stop at."""
    heads, taps = kernel.shape
    dtype = checks.working_dtype(window, kernel)
    rows = skew(jnp.broadcast_to(kernel[:, None, ::-1], (heads, length, taps))).astype(dtype)
    own = runs[..., -length:]
    visible = (own[..., None] == runs[..., None, :])[..., None, :, :]
    rows = jnp.where(visible, jnp.expand_dims(rows, range(runs.ndim - 1)), 0)
    by_head = window.reshape(*window.shape[:-1], heads, -1).astype(dtype)
    y = jnp.einsum("...htw,...whd->...thd", rows, by_head, precision=precision)
    return segments.clear_padding(y.reshape(*own.shape, -1), own)
