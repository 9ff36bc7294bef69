"""The recurrence on a CPU, in tiles that follow the triangle and stay in cache."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers._core import arrays
from structured_mixers.gkp import recurrence
from structured_mixers.gkp.recurrence import Lines, Ratios, State, Triples

ONE_TILE_DEPTH = 128
VECTOR_COLUMNS = 32


def _width(depth: int, steps: int) -> int:
    """Narrow tiles waste less of the triangle, but repeat `steps` columns each."""
    if depth <= ONE_TILE_DEPTH:
        return depth
    across = math.ceil(math.sqrt(depth / steps / 2))
    return VECTOR_COLUMNS * math.ceil((steps + (depth - steps) / across) / VECTOR_COLUMNS)


def run(triples: Triples, directions: Array, depth: int) -> State:
    blocks = math.ceil(depth / recurrence.MOST_STEPS)
    steps = 2 * math.ceil(depth / blocks / 2)
    width = _width(depth, steps)
    offsets = range(0, depth - steps, width - steps) if width < depth else [0]
    # From right to left, so that a tile finds the columns it repeats still at their old row.
    tiles = [
        (last, offset)
        for last in range(depth - (blocks - 1) * steps, depth + 1, steps)
        for offset in reversed(offsets)
        if not offset or offset + steps < last
    ]

    def one_tile(state: State, tile: Array) -> tuple[State, None]:
        last, offset = tile
        old = jax.tree.map(lambda v: lax.dynamic_slice_in_dim(v, offset, width, 1), state)
        depths = last + jnp.arange(1 - steps, 1, dtype=last.dtype)
        ratios = _in_place(old.ratios, recurrence.lines(triples, directions, depths), offset)
        spoiled = (jnp.arange(width)[None] < steps) & (offset > 0)

        def write(whole: Array, old: Array, new: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(whole, jnp.where(spoiled, old, new), offset, 1)

        new = recurrence.rescale(ratios, old.rescalings, offset)
        return jax.tree.map(write, state, old, new), None

    first = recurrence.start(triples, offsets[-1] + width, 2 * directions.shape[1])
    return jax.tree.map(lambda v: v[:, :depth], lax.scan(one_tile, first, jnp.array(tiles))[0])


def _in_place(ratios: Ratios, rows: Lines, offset: Array) -> Ratios:
    """Two buffers take turns. A plain scan would copy every row, and split it over the cores."""

    def write(buffer: Array, new: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(buffer, new, 1, 1)

    def turns(buffers: tuple, pair: Lines) -> tuple[tuple, None]:
        for row in pair:
            new = recurrence.advance(buffers[0], row[None], offset, exact_division=True)
            buffers = jax.tree.map(write, buffers[1], new), buffers[0]
        return buffers, None

    padded = jax.tree.map(lambda v: arrays.pad(v, 1, 0, 1), ratios)
    (padded, _), _ = lax.scan(turns, (padded, padded), arrays.split_time(rows, 2))
    return jax.tree.map(lambda v: v[:, 1:], padded)
