"""Each chunk of outputs is one banded block times a window of inputs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact, Shaped

from structured_mixers._core import arrays
from structured_mixers.conv.problem import Ids, Signal, Target, Weights, matmul

ALIGNMENT = 16  # Matrix units want the sides of a product to be multiples of this.


def skew(rows: Shaped[Array, "*batch chunk taps"]) -> Shaped[Array, "*batch chunk window"]:
    """Shift row i right by i, so that each row lines up with a window of chunk + taps - 1."""
    *batch, chunk, taps = rows.shape
    window = chunk + taps - 1
    flat = arrays.pad(rows, 0, chunk, -1).reshape(*batch, chunk * (window + 1))
    return flat[..., : chunk * window].reshape(*batch, chunk, window)


def windows(
    array: Array, chunk: int, behind: int, ahead: int, axis: int = 1, one_cpu: bool = False
) -> Array:
    """Each chunk with its neighbourhood: [chunks, window, ...], or [window, chunks, ...]."""
    length, window = array.shape[0], behind + chunk + ahead

    def shifted(by: int) -> Array:
        if one_cpu:
            padded = arrays.split_time(arrays.pad(array, behind, ahead + -length % chunk), chunk)
            return padded[(behind - by) // chunk :][: -(-length // chunk)]
        # Every piece keeps the sequence's own chunks, so a sharded length exchanges only a halo.
        return arrays.split_time(arrays.pad(array, by, -by + -length % chunk), chunk)

    pieces = [shifted(behind - start)[:, : window - start] for start in range(0, window, chunk)]
    return jnp.concatenate([jnp.moveaxis(piece, 1, axis) for piece in pieces], axis)


def dense(
    weights: Inexact[Array, "#rows taps"], length: int, ahead: int, ids: Ids | None = None
) -> Inexact[Array, "length length"]:
    """The whole matrix."""
    taps = weights.shape[1]
    behind = taps - 1 - ahead
    matrix = skew(jnp.broadcast_to(weights[:, ::-1], (length, taps)))[:, behind : behind + length]
    return matrix if ids is None else jnp.where(ids.target[:, None] == ids.source[None], matrix, 0)


def apply(
    x: Signal, weights: Weights, ids: Ids | None, ahead: int, chunk: int, target: Target
) -> Signal:
    length, taps = x.shape[0], weights.shape[1]
    if length <= chunk + taps - 1:
        matrix = dense(weights, length, ahead, ids)
        return matmul(matrix if ids is None else matrix.astype(x.dtype), x, target)
    if not target.one_cpu:
        weights = arrays.pad(weights, 0, (1 - taps) % ALIGNMENT, 1)
    behind = weights.shape[1] - 1 - ahead

    blocks: Float[Array, "... chunk window"]
    if len(weights) == 1:
        blocks = skew(jnp.broadcast_to(weights[:, ::-1], (chunk, weights.shape[1])))
        if ids is None:
            y = matmul(blocks, windows(x, chunk, behind, ahead, 0, target.one_cpu), target)
            return arrays.join_time(y.swapaxes(0, 1), length)
        blocks = blocks[None]
    else:
        blocks = skew(arrays.split_time(weights[:, ::-1], chunk))
    if ids is not None:
        own, source = (
            arrays.split_time(ids.target, chunk),
            windows(ids.source, chunk, behind, ahead),
        )
        blocks = jnp.where(own[:, :, None] == source[:, None, :], blocks, 0)
    # These matrices outweigh the signal, so their gradient is stored as narrow as they are.
    product = jax.vmap(lambda block, window: matmul(block, window, target))
    y = product(blocks.astype(x.dtype), windows(x, chunk, behind, ahead, 1, target.one_cpu))
    return arrays.join_time(y, length)
