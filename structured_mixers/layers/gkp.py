"""Layers whose lag weights are a GKP row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from structured_mixers import attention, conv, gkp
from structured_mixers._core import Precision, arrays, checks
from structured_mixers.conv import METHODS
from structured_mixers.gkp import MAX_DEPTH
from structured_mixers.layers import cache
from structured_mixers.layers.base import Activations, Layer, project, value

SHORTEST_MEAN_LAG = 0.25
LONGEST_MEAN_SHARE = 0.9
UNUSED_ROW_LOGIT = 30.0


def _softplus_inverse(params: Array) -> Array:
    params = jnp.maximum(params, jnp.finfo(params.dtype).tiny)
    return params + jnp.log(-jnp.expm1(-params))


def _weights(
    logits: Array, row_logits: Array | None = None, *, max_lag: int, epsilon: float
) -> Float[Array, "heads lags"]:
    params = jax.nn.softplus(logits)
    row = gkp.row(params, max_lag) if row_logits is None else gkp.mixture(params, row_logits)
    return _floored(row, epsilon)


def _floored(row: Array, epsilon: float) -> Array:
    return gkp.floor(row, epsilon) if epsilon else row


def _log_weights(logits: Array, *, max_lag: int) -> Float[Array, "heads lags"]:
    return gkp.log_row(jax.nn.softplus(logits), max_lag)


class GKPLayer(Layer):
    """Six logits per head, started so that the heads' mean lags are spread geometrically."""

    def __init__(
        self,
        features: int,
        heads: int,
        max_lag: int,
        epsilon: float,
        mix_rows: bool,
        dtype: DTypeLike | None,
        param_dtype: DTypeLike,
        precision: Precision,
    ) -> None:
        super().__init__(features, heads, dtype, param_dtype, precision)
        checks.count("max_lag", max_lag, 1, MAX_DEPTH)
        checks.require(epsilon >= 0, "epsilon", epsilon, "at least 0")
        self.max_lag, self.epsilon, self.mix_rows = max_lag, epsilon, mix_rows
        lags = np.geomspace(SHORTEST_MEAN_LAG, LONGEST_MEAN_SHARE * max_lag, heads)
        lags = lags if heads > 1 else np.array([min(1.0, max_lag / 2)])
        self.gkp_logits = self._param(_softplus_inverse(gkp.near_binomial(lags, max_lag)))
        if mix_rows:
            self.gkp_row_logits = self._param(jnp.zeros((heads, max_lag)))

    def _parameters(self) -> tuple[Array, ...]:
        extra = (value(self.gkp_row_logits),) if self.mix_rows else ()
        return (value(self.gkp_logits), *extra)

    def _build(self) -> cache.Build:
        return functools.partial(_weights, max_lag=self.max_lag, epsilon=self.epsilon)

    def weights(self) -> Float[Array, "heads lags"]:
        """The weights of lags 0 ... max_lag."""
        if not hasattr(self, "built_log_row"):
            return self._build()(*self._parameters())
        return _floored(jnp.exp(self.built_log_row), self.epsilon)

    def kernel(self, length: int) -> Float[Array, "heads length"]:
        """The weights of lags 0 ... length - 1."""
        checks.count("length", length)
        return arrays.resize(self.weights(), length)

    def diagnostics(self, length: int) -> dict[str, Array]:
        return gkp.diagnostics(self.weights())

    def grow(self, max_lag: int) -> None:
        """Raise `max_lag` in place, keeping each head's mean lag. Make new states afterwards."""
        checks.count("max_lag", max_lag, self.max_lag, MAX_DEPTH)
        if self.mix_rows:
            floored = f"epsilon={self.epsilon}"
            checks.require(not self.epsilon, "grow", floored, "no floor on a mixture of rows")
            # The old rows are still there, so giving the new ones no weight keeps the kernel.
            old = value(self.gkp_row_logits)
            unused = old.max(-1, keepdims=True) - UNUSED_ROW_LOGIT
            new = jnp.repeat(unused, max_lag - self.max_lag, axis=-1)
            self.gkp_row_logits = self._param(jnp.concatenate([old, new], axis=-1))
        else:
            params = jax.nn.softplus(value(self.gkp_logits))
            grown = gkp.grow(params, self.max_lag, max_lag, epsilon=self.epsilon)
            self.gkp_logits = self._param(_softplus_inverse(grown))
        self.max_lag = max_lag


class GKPMixer(GKPLayer):
    """Causal convolution with a log-concave kernel over lags 0 ... max_lag for each head.

    Args:
        epsilon: a floor under every weight. It gives up log-concavity.
        mix_rows: learn a softmax over rows 1 ... max_lag. It can give up log-concavity.
        method: as in `causal_conv`.
    """

    def __init__(
        self,
        features: int,
        *,
        heads: int,
        max_lag: int,
        rngs: nnx.Rngs,
        epsilon: float = 0.0,
        mix_rows: bool = False,
        method: str = "auto",
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        precision: Precision = None,
    ) -> None:
        super().__init__(features, heads, max_lag, epsilon, mix_rows, dtype, param_dtype, precision)
        checks.option("method", method, METHODS)
        self.method = method

    def __call__(self, x: ArrayLike, segment_ids: ArrayLike | None = None) -> Activations:
        return conv.causal_conv(
            self._input(x),
            self.weights(),
            segment_ids=segment_ids,
            method=self.method,
            precision=self.precision,
        )

    def init_state(self, batch: int | tuple[int, ...]) -> cache.CachedState:
        stream = conv.init_state(batch, self.features, self.max_lag + 1, self._state_dtype())
        return cache.remember(stream, self._parameters(), self.weights())

    def step(
        self, x: ArrayLike, state: cache.CachedState, segment_ids: ArrayLike | None = None
    ) -> tuple[Activations, cache.CachedState]:
        kernel = cache.recall(state, self._parameters(), self._build())
        y, stream = conv.step(
            self._input(x), kernel, state.stream, segment_ids=segment_ids, precision=self.precision
        )
        return y, cache.remember(stream, self._parameters(), kernel)


class GKPAttention(GKPLayer):
    """Causal attention over lags 0 ... max_lag, with `gkp.log_row` as each head's bias."""

    def __init__(
        self,
        features: int,
        *,
        heads: int,
        max_lag: int,
        rngs: nnx.Rngs,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        precision: Precision = None,
    ) -> None:
        super().__init__(features, heads, max_lag, 0.0, False, dtype, param_dtype, precision)
        self.inputs = self._linear(features, 3 * features, rngs)
        self.output = self._linear(features, features, rngs)

    def _build_bias(self) -> cache.Build:
        return functools.partial(_log_weights, max_lag=self.max_lag)

    def _project(self, x: ArrayLike, segment_ids: ArrayLike | None) -> list[Array]:
        return jnp.split(project(self.inputs, self._input(x), segment_ids), 3, axis=-1)

    def __call__(self, x: ArrayLike, segment_ids: ArrayLike | None = None) -> Activations:
        query, key, values = self._project(x, segment_ids)
        bias = getattr(self, "built_log_row", None)
        bias = self._build_bias()(*self._parameters()) if bias is None else bias
        y = attention.local_attention(
            query, key, values, bias, segment_ids=segment_ids, precision=self.precision
        )
        return project(self.output, y, segment_ids)

    def init_state(self, batch: int | tuple[int, ...]) -> cache.CachedState:
        stream = attention.init_state(batch, self.features, self.max_lag + 1, self._state_dtype())
        return cache.remember(stream, self._parameters(), self._build_bias()(*self._parameters()))

    def step(
        self, x: ArrayLike, state: cache.CachedState, segment_ids: ArrayLike | None = None
    ) -> tuple[Activations, cache.CachedState]:
        query, key, values = self._project(x, segment_ids)
        bias = cache.recall(state, self._parameters(), self._build_bias())
        y, stream = attention.step(
            query,
            key,
            values,
            bias,
            state.stream,
            segment_ids=segment_ids,
            precision=self.precision,
        )
        state = cache.remember(stream, self._parameters(), bias)
        return project(self.output, y, segment_ids), state


def with_rows_built[Model](model: Model) -> Model:
    """A view of `model` whose GKP rows come from one call for each `max_lag`, not one per layer.

    On an accelerator a row's time goes to kernel launches, which the layers then share. The view
    shares the model's variables, but its rows stay as they are: make it anew inside each loss.
    """
    if not any(isinstance(node, GKPLayer) for _, node in nnx.iter_graph(model)):
        return model
    view = nnx.merge(*nnx.split(model))
    by_depth: dict[int, list[Any]] = {}
    for _, node in nnx.iter_graph(view):
        # Layers stacked for nnx.scan or nnx.vmap are left to build their own.
        if isinstance(node, GKPLayer) and not node.mix_rows and node.gkp_logits.ndim == 2:
            by_depth.setdefault(node.max_lag, []).append(node)
    for depth, group in by_depth.items():
        logits = jnp.concatenate([value(layer.gkp_logits) for layer in group])
        ends = np.cumsum([layer.heads for layer in group])
        rows = jnp.split(_log_weights(logits, max_lag=depth), ends[:-1])
        for layer, row in zip(group, rows, strict=True):
            layer.built_log_row = nnx.data(row)
    return view
