"""The direct method's gradient of the weights, on one CPU."""

import functools
import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers._core import arrays

FOLDED_ROWS = 16
SLAB_ELEMENTS = 2**21
TAPS_PER_PASS = 32


def weights_gradient(dy: Array, x: Array, weights: Array, runs: Array | None, ahead: int) -> Array:
    """For weights like these, which the whole batch shares."""
    *leading, taps = weights.shape
    dy, x = dy.astype(weights.dtype), x.astype(weights.dtype)
    passes = -(-taps // TAPS_PER_PASS)
    per_pass = -(-taps // passes)

    def one_pass(start: Array) -> Array:
        return _correlate(dy, x, runs, (*leading, per_pass), ahead - start)

    parts = lax.map(one_pass, per_pass * jnp.arange(passes))
    return jnp.moveaxis(parts, 0, -2).reshape(*leading, -1)[..., :taps]


def _correlate(
    dy: Array, x: Array, runs: Array | None, shape: tuple[int, ...], ahead: Array
) -> Array:
    """XLA's CPU reductions write out every product first. Here several rows are added in one loop,
    and a matrix product sums what is left, a slab at a time so that it stays in cache."""
    (*_, length, heads, channels), taps = x.shape, shape[-1]
    total, per_position = math.prod(x.shape[:-2]), shape[-3] > 1
    divisors = (n for n in range(FOLDED_ROWS, 0, -1) if total // length % n == 0)
    folded = next(divisors) if per_position else FOLDED_ROWS
    count = -(-total // folded)
    # Without a loop or a product to stop it, XLA fuses the final transpose and cannot vectorise.
    fewest = 2 if per_position and channels == 1 else 1
    slabs = min(count, max(fewest, -(-count * taps * heads * channels // SLAB_ELEMENTS)))
    slab = -(-count // slabs)
    lags = jnp.arange(taps)[None] - ahead

    def take(array: Array, rows: Array) -> Array:
        flat = array.reshape(total, -1).at[rows]
        return flat.get(mode="promise_in_bounds", wrap_negative_indices=False)

    def inside(row: Array) -> Array:
        position = row % length - lags
        return (position >= 0) & (position < length) & (row < total)

    def products(row: Array) -> Array:
        # Found anew for each tap, a row of dy is read in the loop and not copied out first.
        source = jnp.clip(row - lags, 0, total - 1)
        target = jnp.clip(source + lags, 0, total - 1)
        product = take(dy, target) * take(x, source)
        if runs is not None:
            product = jnp.where(take(runs, target) == take(runs, source), product, 0)
        return product if per_position else jnp.where(inside(row)[..., None], product, 0)

    def add_slab(start: Array) -> Array:
        group = start + jnp.arange(slab)[:, None]
        rows = [n * count + group if per_position else group * folded + n for n in range(folded)]
        sums = functools.reduce(jnp.add, map(products, rows))
        if per_position:
            # The rows of a group share a position, so one mask serves them all.
            sums = jnp.where(inside(group)[..., None], sums, 0)
        sums = sums.reshape(slab * taps, -1)
        if not per_position:
            by_tap = jnp.tile(jnp.eye(taps, dtype=x.dtype), slab)
            sums = arrays.einsum("tr,rc->tc", by_tap, sums)
        ones = jnp.ones(channels, x.dtype)
        return arrays.einsum("rc,c->r", sums.reshape(-1, channels), ones)

    sums = lax.map(add_slab, slab * jnp.arange(slabs)).reshape(-1, taps, heads)[:count]
    return sums.reshape(-1, shape[-3], taps, heads).sum(0).swapaxes(-1, -2).reshape(shape)
