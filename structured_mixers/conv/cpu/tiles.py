"""Heads taken a few at a time, so that temporaries stay in cache and are reused."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers._core import arrays

TILE_ELEMENTS = 2**18
TILE_CHANNELS = 16


def by_tiles(
    compute: Callable[[Array, Array], Array], first: Array, second: Array, result: Array | None
) -> Array:
    """`compute(first, second)`, all with heads on axis -2, written over `result` or `first`."""
    heads, channels = first.shape[-2:]
    per_head = max(1, arrays.known_size(first.shape) // heads)
    least = math.ceil(max(TILE_ELEMENTS / per_head, TILE_CHANNELS / channels))
    tile = next((n for n in range(least, heads) if heads % n == 0), heads)
    if tile == heads:
        return compute(first, second)
    first_bits, second_bits = _as_bits(first), _as_bits(second)

    def fill(index: Array, filled: Array) -> Array:
        # A signal overwrites its own operand, which spares filling a fresh buffer with zeros.
        source = filled if result is None else first_bits
        a, b = (lax.dynamic_slice_in_dim(v, index * tile, tile, -2) for v in (source, second_bits))
        new = compute(a.view(first.dtype), b.view(second.dtype))
        return lax.dynamic_update_slice_in_dim(filled, _as_bits(new), index * tile, -2)

    start = first if result is None else result
    return lax.fori_loop(0, heads // tile, fill, _as_bits(start)).view(start.dtype)


def _as_bits(array: Array) -> Array:
    """To slice or update bfloat16, XLA's CPU backend first widens the whole array."""
    return array.view(jnp.uint16) if array.dtype == jnp.bfloat16 else array
