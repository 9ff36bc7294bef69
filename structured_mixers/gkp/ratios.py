"""The log ratios of one GKP row and their derivatives, by covering the triangle with tiles."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers.gkp import recurrence
from structured_mixers.gkp.recurrence import State, Triples

ONE_TILE_DEPTH = 128
VECTOR_COLUMNS = 32


def _tile_width(depth: int, steps: int) -> int:
    """Narrow tiles follow the triangle and stay in cache, but repeat `steps` columns each."""
    # On an accelerator a step costs its launch, whatever its width.
    if depth <= ONE_TILE_DEPTH or jax.default_backend() != "cpu":
        return depth
    across = math.ceil(math.sqrt(depth / steps / 2))
    return VECTOR_COLUMNS * math.ceil((steps + (depth - steps) / across) / VECTOR_COLUMNS)


def _run(advance: Callable, start: Callable[[int], Any], depth: int) -> Any:
    """The state at `depth`, from `start(width)` through `advance(state, depths, offset)`."""
    blocks = math.ceil(depth / recurrence.MOST_STEPS)
    steps = 2 * math.ceil(depth / blocks / 2)
    width = _tile_width(depth, steps)
    offsets = range(0, depth - steps, width - steps) if width < depth else [0]
    # From right to left, so that a tile finds the columns it repeats still at their old row.
    tiles = jnp.array(
        [
            (last, offset)
            for last in range(depth - (blocks - 1) * steps, depth + 1, steps)
            for offset in reversed(offsets)
            if not offset or offset + steps < last
        ],
        jnp.int32,
    )

    def one_tile(state: Any, tile: Array) -> tuple[Any, None]:
        last, offset = tile
        old = jax.tree.map(lambda v: lax.dynamic_slice_in_dim(v, offset, width, -1), state)
        new = advance(old, last + jnp.arange(1 - steps, 1), offset)
        spoiled = (jnp.arange(width) < steps) & (offset > 0)

        def write(whole: Array, old: Array, new: Array) -> Array:
            kept = jnp.where(jnp.broadcast_to(spoiled, old.shape), old, new)
            return lax.dynamic_update_slice_in_dim(whole, kept, offset, -1)

        return jax.tree.map(write, state, old, new), None

    state, _ = lax.scan(one_tile, start(offsets[-1] + width), tiles)
    return jax.tree.map(lambda v: v[..., :depth], state)


def _finish(triples: Triples, state: State) -> Float[Array, "rows depth"]:
    first = recurrence.first_steps(triples, state.ratio.shape[1]).sum(0)
    return recurrence.logarithms(state, first)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def log_ratios(triples: Triples, depth: int) -> Float[Array, "rows depth"]:
    """log rho_1 ... log rho_depth of row `depth`. The largest entry of each triple is constant."""
    forward, first = (functools.partial(f, triples) for f in (recurrence.advance, recurrence.start))
    return _finish(triples, _run(forward, first, depth))


@log_ratios.defjvp
def _log_ratios_jvp(depth: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Reverse mode would store every row. Four forward tangents give the whole Jacobian.
    (triples,), (tangent,) = primals, tangents
    free = (jnp.argmax(triples, axis=1)[:, None] + jnp.arange(1, 3)[None, :, None]) % 3
    directions = jax.nn.one_hot(free, 3, axis=2, dtype=triples.dtype)

    def first(width: int) -> tuple[State, State]:
        zeros = jnp.zeros_like(triples, shape=(4, triples.shape[-1], width))
        return recurrence.start(triples, width), State(zeros, zeros)

    forward = functools.partial(recurrence.advance_with_tangents, triples, directions)
    state, by_direction = _run(forward, first, depth)
    both = jnp.eye(2, dtype=triples.dtype)[:, None, :, None, None] * directions[:, :, None]
    by_triples = both.reshape(4, *triples.shape)
    value, jacobian = recurrence.with_tangents(
        _finish, (triples, state), (by_triples, by_direction)
    )
    amounts = (by_triples * tangent[None]).sum((1, 2))
    return value, (jacobian * amounts[..., None]).sum(0)
