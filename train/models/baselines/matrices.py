"""Unconstrained matrices along the length: a band, and a dense one."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float
from scipy.stats import binom

from structured_mixers._core import arrays, checks, segments
from structured_mixers.layers import INITIAL_GATE, Activations, Layer, value
from structured_mixers.train.models.baselines.lags import Convolution

INITIAL_NOISE = 0.01
MAX_DENSE_LENGTH = 2**13


def initial_band(
    num_lower: int, num_upper: int, gate: float = INITIAL_GATE
) -> Float[np.ndarray, " lags"]:
    """Lags -num_upper ... num_lower of the bidiagonal layer as it starts."""
    lower, upper = (binom.pmf(np.arange(n + 1), n, gate) for n in (num_lower, num_upper))
    return np.convolve(lower, upper[::-1])


def with_noise(start: np.ndarray, heads: int, rngs: nnx.Rngs) -> Array:
    return start[None] + INITIAL_NOISE * jax.random.normal(rngs.params(), (heads, *start.shape))


class Banded(Convolution):
    """The band of a bidiagonal layer with shared gates: the same start, but free weights."""

    def __init__(
        self,
        features: int,
        *,
        heads: int,
        num_lower: int,
        num_upper: int,
        rngs: nnx.Rngs,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(features, heads, num_lower, num_upper, dtype)
        self.structured_band = self._param(
            with_noise(initial_band(num_lower, num_upper), heads, rngs)
        )

    def weights(self) -> Float[Array, "heads lags"]:
        return value(self.structured_band)


class Dense(Layer):
    """A free matrix for each head, lower triangular if causal. A row holds one sequence."""

    def __init__(
        self,
        features: int,
        *,
        heads: int,
        causal: bool,
        length: int,
        rngs: nnx.Rngs,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(features, heads, dtype, jnp.float32, None)
        checks.count("length", length, 1, MAX_DENSE_LENGTH)
        self.causal, self.length = causal, length
        self.structured_matrix = self._param(
            with_noise(np.eye(length, dtype=np.float32), heads, rngs)
        )

    def kernel(self, length: int) -> Float[Array, "heads length length"]:
        checks.count("length", length, 1, self.length)
        matrix = value(self.structured_matrix)[:, :length, :length]
        return jnp.tril(matrix) if self.causal else matrix

    def __call__(self, x: ArrayLike, segment_ids: ArrayLike | None = None) -> Activations:
        x = self._input(x)
        ids, matrix = segments.check(segment_ids, x), self.kernel(x.shape[-2])
        by_head = segments.clear_padding(x, ids).reshape(*x.shape[:-1], self.heads, -1)
        operand = arrays.operand_dtype(None, x, matrix)
        y = arrays.einsum("hts,...shd->...thd", matrix.astype(operand), by_head.astype(operand))
        return segments.clear_padding(y.reshape(x.shape), ids).astype(x.dtype)
