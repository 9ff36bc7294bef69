"""The blocked method as a dense convolution over chunks, whose features are a chunk's positions.

On CPU that convolution runs as fast as a matrix product, and needs no copy of the windows.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers.conv.blocked import skew
from structured_mixers.conv.problem import Precision, Signal, Weights, join_time, split_time

CHUNK = 32
HALF_CHUNK_TAPS = 80


def _convolve(
    rows: Array, blocks: Array, padding: tuple[int, int], dilation: int, precision: Precision
) -> Array:
    # Under vmap it would become a grouped convolution, which is several times slower.
    @jax.custom_batching.sequential_vmap
    def convolve(rows: Array, blocks: Array) -> Array:
        return lax.conv_general_dilated(
            rows,
            blocks,
            window_strides=(1,),
            padding=[(padding[0] * dilation, padding[1] * dilation)],
            rhs_dilation=(dilation,),
            dimension_numbers=("NWC", "WIO", "NWC"),
            precision=precision,
        )

    return convolve(rows, blocks)


def _chunks_around(taps: int, ahead: int, chunk: int) -> tuple[int, int]:
    return -(-(taps - 1 - ahead) // chunk), -(-ahead // chunk)


def _blocks(weights: Weights, ahead: int, chunk: int) -> Float[Array, "blocks source target"]:
    taps = weights.shape[1]
    before, after = _chunks_around(taps, ahead, chunk)
    margins = before * chunk - (taps - 1 - ahead), after * chunk - ahead
    rows = jnp.tile(jnp.pad(weights[0, ::-1], margins), (chunk, 1))
    return skew(rows).T.reshape(-1, chunk, chunk)


def _rows(x: Signal, chunk: int) -> Float[Array, "chunks columns chunk"]:
    """Time is transposed only within each chunk, which stays in cache."""
    rows = jnp.moveaxis(split_time(x, chunk), 1, -1)
    return rows.reshape(len(rows), -1, chunk)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def apply(x: Signal, weights: Weights, ahead: int, precision: Precision) -> Signal:
    """For one row of weights and no ids. JAX's own gradient is a hundred times slower on CPU."""
    rows, blocks = _rows(x, CHUNK), _blocks(weights, ahead, CHUNK)
    padding = _chunks_around(weights.shape[1], ahead, CHUNK)
    y = _convolve(rows.reshape(1, -1, CHUNK), blocks, padding, rows.shape[1], precision)
    return join_time(jnp.moveaxis(y.reshape(len(rows), *x.shape[1:], CHUNK), -1, 1), len(x))


def _forward(x: Signal, weights: Weights, ahead: int, precision: Precision) -> tuple[Array, tuple]:
    return apply(x, weights, ahead, precision), (x, weights)


def _backward(ahead: int, precision: Precision, saved: tuple, dy: Signal) -> tuple[Array, Array]:
    x, weights = saved
    taps = weights.shape[1]
    chunk = CHUNK // 2 if taps <= HALF_CHUNK_TAPS else CHUNK
    sources, padding = jnp.moveaxis(_rows(x, chunk), -1, 0), _chunks_around(taps, ahead, chunk)
    d_blocks = _convolve(sources, _rows(dy, chunk), padding, 1, precision).swapaxes(0, 1)
    (d_weights,) = jax.vjp(lambda w: _blocks(w, ahead, chunk), weights)[1](d_blocks)
    return apply(dy, weights[:, ::-1], taps - 1 - ahead, precision), d_weights


apply.defvjp(_forward, _backward)
