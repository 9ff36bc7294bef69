"""Each chunk of outputs is one banded block times a window of inputs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from structured_mixers.conv.problem import (
    Ids,
    Precision,
    Signal,
    Weights,
    join_time,
    matmul,
    pad_time,
    split_time,
)


def skew(rows: Float[Array, "*batch chunk taps"]) -> Float[Array, "*batch chunk window"]:
    """Shift row i right by i, so that each row lines up with a window of chunk + taps - 1."""
    *batch, chunk, taps = rows.shape
    window = chunk + taps - 1
    padded = jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, chunk)])
    flat = padded.reshape(*batch, chunk * (window + 1))
    return flat[..., : chunk * window].reshape(*batch, chunk, window)


def windows(array: Array, chunk: int, behind: int, ahead: int, axis: int = 1) -> Array:
    """Each chunk with its neighbourhood: [chunks, window, ...], or [window, chunks, ...]."""
    chunks = -(-array.shape[0] // chunk)
    window = behind + chunk + ahead
    padded = pad_time(array, behind, ahead + -array.shape[0] % chunk)
    split = split_time(padded, chunk)
    pieces = [
        split[shift : shift + chunks, : window - shift * chunk]
        for shift in range(-(-window // chunk))
    ]
    return jnp.concatenate([jnp.moveaxis(piece, 1, axis) for piece in pieces], axis)


def dense(weights: Weights, length: int, ahead: int) -> Float[Array, "length length"]:
    """The whole matrix."""
    taps = weights.shape[1]
    behind = taps - 1 - ahead
    return skew(jnp.broadcast_to(weights[:, ::-1], (length, taps)))[:, behind : behind + length]


def apply(
    x: Signal, weights: Weights, ids: Ids | None, ahead: int, chunk: int, precision: Precision
) -> Signal:
    length, taps = x.shape[0], weights.shape[1]
    behind = taps - 1 - ahead
    if length <= chunk + taps - 1:
        matrix = dense(weights, length, ahead)
        if ids is not None:
            matrix = jnp.where(ids.target[:, None] == ids.source[None, :], matrix, 0)
        return matmul(matrix, x, precision)

    if weights.shape[0] == 1:
        blocks = skew(jnp.broadcast_to(weights[:, ::-1], (chunk, taps)))
        if ids is None:
            y = matmul(blocks, windows(x, chunk, behind, ahead, axis=0), precision)
            return join_time(y.swapaxes(0, 1), length)
        blocks = blocks[None]
    else:
        blocks = skew(split_time(weights[:, ::-1], chunk))
    if ids is not None:
        target, source = split_time(ids.target, chunk), windows(ids.source, chunk, behind, ahead)
        blocks = jnp.where(target[:, :, None] == source[:, None, :], blocks, 0)
    product = jax.vmap(lambda block, window: matmul(block, window, precision))
    return join_time(product(blocks, windows(x, chunk, behind, ahead)), length)
