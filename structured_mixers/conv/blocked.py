"""Each chunk of outputs is one banded block times a window of inputs."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers.conv.problem import (
    Ids,
    Signal,
    Target,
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


def windows(
    array: Array, chunk: int, behind: int, ahead: int, axis: int = 1, one_cpu: bool = False
) -> Array:
    """Each chunk with its neighbourhood: [chunks, window, ...], or [window, chunks, ...]."""
    length, window = array.shape[0], behind + chunk + ahead

    def shifted(by: int) -> Array:
        if one_cpu:
            padded = split_time(pad_time(array, behind, ahead + -length % chunk), chunk)
            return padded[(behind - by) // chunk :][: -(-length // chunk)]
        # Every piece keeps the sequence's own chunks, so a sharded length exchanges only a halo.
        margins = [(by, -by + -length % chunk, 0)] + [(0, 0, 0)] * (array.ndim - 1)
        return split_time(lax.pad(array, jnp.zeros((), array.dtype), margins), chunk)

    pieces = [shifted(behind - start)[:, : window - start] for start in range(0, window, chunk)]
    return jnp.concatenate([jnp.moveaxis(piece, 1, axis) for piece in pieces], axis)


def dense(weights: Weights, length: int, ahead: int) -> Float[Array, "length length"]:
    """The whole matrix."""
    taps = weights.shape[1]
    behind = taps - 1 - ahead
    return skew(jnp.broadcast_to(weights[:, ::-1], (length, taps)))[:, behind : behind + length]


def apply(
    x: Signal, weights: Weights, ids: Ids | None, ahead: int, chunk: int, target: Target
) -> Signal:
    length, taps = x.shape[0], weights.shape[1]
    behind = taps - 1 - ahead
    if length <= chunk + taps - 1:
        matrix = dense(weights, length, ahead)
        if ids is not None:
            matrix = jnp.where(ids.target[:, None] == ids.source[None, :], matrix, 0)
        return matmul(matrix, x, target)

    if weights.shape[0] == 1:
        blocks = skew(jnp.broadcast_to(weights[:, ::-1], (chunk, taps)))
        if ids is None:
            y = matmul(blocks, windows(x, chunk, behind, ahead, 0, target.one_cpu), target)
            return join_time(y.swapaxes(0, 1), length)
        blocks = blocks[None]
    else:
        blocks = skew(split_time(weights[:, ::-1], chunk))
    if ids is not None:
        own, source = split_time(ids.target, chunk), windows(ids.source, chunk, behind, ahead)
        blocks = jnp.where(own[:, :, None] == source[:, None, :], blocks, 0)
    product = jax.vmap(lambda block, window: matmul(block, window, target))
    return join_time(product(blocks, windows(x, chunk, behind, ahead, 1, target.one_cpu)), length)
