"""Dense attention with rotary positions, and local attention with ALiBi."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Int

from structured_mixers import attention
from structured_mixers._core import arrays, checks, directions, segments, streaming
from structured_mixers.layers import Activations, Layer, project

ROTARY_BASE = 10_000.0


class Attention(Layer):
    """Dense softmax attention with rotary positions. Streaming keeps the last `length` tokens."""

    def __init__(
        self,
        features: int,
        *,
        causal: bool,
        length: int,
        rngs: nnx.Rngs,
        heads: int = 8,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(features, heads, dtype, jnp.float32, None)
        even = features // heads % 2 == 0
        checks.require(even, "features", features, f"an even width for each of {heads} heads")
        self.causal, self.length = causal, length
        self.inputs = self._linear(features, 3 * features, rngs)
        self.output = self._linear(features, features, rngs)

    def __call__(self, x: ArrayLike, segment_ids: ArrayLike | None = None) -> Activations:
        x = self._input(x)
        ids, (length, features) = segments.check(segment_ids, x), x.shape[-2:]
        positions = jnp.arange(length) if ids is None else segments.positions(ids)
        runs = jnp.ones((1,) * (x.ndim - 2) + (length,), int) if ids is None else segments.runs(ids)
        visible = runs[..., :, None] == runs[..., None, :]
        visible = jnp.tril(visible) if self.causal else visible

        def attend(query: Array, key: Array, value: Array) -> Array:
            return attention.weighted_values(query, key, value, jnp.zeros(()), visible, None)

        by_head = (
            jnp.moveaxis(v.reshape(*x.shape[:-1], self.heads, features // self.heads), -2, 0)
            for v in self._project(x, ids, positions)
        )
        y = attention.over_heads(attend, arrays.known_size(x.shape[:-1]) * length, *by_head)
        return project(self.output, jnp.moveaxis(y, 0, -2).reshape(x.shape), ids)

    def init_state(self, batch: int) -> streaming.State:
        directions.require_causal(self)
        return attention.init_state(batch, self.features, self.length, self._state_dtype())

    def step(
        self, x: ArrayLike, state: streaming.State, segment_ids: ArrayLike | None = None
    ) -> tuple[Activations, streaming.State]:
        x = self._input(x)
        chunk = streaming.read(state.cursor, segment_ids, x)
        query, key, value = self._project(x, chunk.ids, chunk.positions)
        no_bias = jnp.zeros((self.heads, self.length))
        y, state = attention.step(query, key, value, no_bias, state, segment_ids=segment_ids)
        return project(self.output, y, segment_ids), state

    def _project(
        self, x: Array, ids: Array | None, positions: Int[Array, "... length"]
    ) -> tuple[Array, Array, Array]:
        query, key, value = jnp.split(project(self.inputs, x, ids), 3, axis=-1)
        pairs = self.features // self.heads // 2
        angles = positions[..., None, None] * ROTARY_BASE ** (-jnp.arange(pairs) / pairs)
        cos, sin = jnp.cos(angles), jnp.sin(angles)

        def rotate(v: Array) -> Array:
            a, b = jnp.split(v.reshape(*v.shape[:-1], self.heads, -1), 2, axis=-1)
            turned = jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)
            return turned.reshape(v.shape).astype(v.dtype)

        return rotate(query), rotate(key), value


class ALiBi(Layer):
    """Attention over lags 0 ... max_lag, with a fixed linear bias (Press et al., 2022).

    Two-way, every other head looks ahead. A symmetric bias could not tell the two sides apart.

    Args:
        steepest, flattest: The slopes of the first and last head, with equal ratios between. The
            defaults are the paper's, which suit thousands of tokens; short contexts want steeper.
    """

    def __init__(
        self,
        features: int,
        *,
        heads: int,
        max_lag: int,
        rngs: nnx.Rngs,
        causal: bool = True,
        steepest: float | None = None,
        flattest: float = 2.0**-8,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(features, heads, dtype, jnp.float32, None)
        checks.count("max_lag", max_lag, 0)
        directions.check(causal, heads)
        steepest = 2.0 ** (-8 / heads) if steepest is None else steepest
        for name, slope in (("steepest", steepest), ("flattest", flattest)):
            checks.require(0 < slope < math.inf, name, slope, "a positive number")
        self.slopes = tuple(np.geomspace(steepest, flattest, heads).tolist())
        self.max_lag, self.causal = max_lag, causal
        self.inputs = self._linear(features, 3 * features, rngs)
        self.output = self._linear(features, features, rngs)

    def __call__(self, x: ArrayLike, segment_ids: ArrayLike | None = None) -> Activations:
        *signals, bias = self._operands(x, segment_ids)
        attend = functools.partial(attention.local_attention, bias=bias, segment_ids=segment_ids)
        if self.causal:
            return project(self.output, attend(*signals), segment_ids)
        y = directions.both_ways(attend, *signals, heads=self.heads, segment_ids=segment_ids)
        return project(self.output, y, segment_ids)

    def grow(self, max_lag: int) -> None:
        checks.count("max_lag", max_lag, self.max_lag)
        self.max_lag = max_lag

    def init_state(self, batch: int) -> streaming.State:
        directions.require_causal(self)
        return attention.init_state(batch, self.features, self.max_lag + 1, self._state_dtype())

    def step(
        self, x: ArrayLike, state: streaming.State, segment_ids: ArrayLike | None = None
    ) -> tuple[Activations, streaming.State]:
        y, state = attention.step(*self._operands(x, segment_ids), state, segment_ids=segment_ids)
        return project(self.output, y, segment_ids), state

    def _operands(self, x: ArrayLike, ids: ArrayLike | None) -> tuple[Array, Array, Array, Array]:
        query, key, value = jnp.split(project(self.inputs, self._input(x), ids), 3, axis=-1)
        return query, key, value, -jnp.outer(jnp.array(self.slopes), jnp.arange(self.max_lag + 1))
