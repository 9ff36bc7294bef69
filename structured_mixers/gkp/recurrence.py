"""The GKP recurrence, run on the ratios rho_k = T(n, k - 1) / T(n, k).

With A and B the recurrence's two coefficients and s_k = A_k + B_k rho_k = T(n, k) / T(n - 1, k),
the next row has the ratios rho_k s_(k-1) / s_k. The loop has no exp or log.

Once each triple of parameters is scaled to a largest entry of 1, both coefficients lie in
[1, 3n] for k >= 1. A ratio is then at most of order n^2, so it cannot overflow. One that is too
small to change s_k never grows again and at most halves in a step, so every few steps it is
multiplied by a power of two. Only rho_1, through A_0, can fall faster: it has a closed form.
Past the end of a row rho is infinite, and a number that swamps A stands in for that.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers._core import accurate, arrays

MOST_STEPS = 32  # Between two calls of `rescale`.

Triples = Float[Array, "2 3 rows"]
# For each row of the array: A, B and their derivatives, as an intercept and a slope in k.
Lines = Float[Array, "depths coefficients 2 rows 1"]


class Ratios(NamedTuple):
    """rho_1, rho_2, ... and the derivatives of their logarithms in each direction."""

    value: Float[Array, "rows width"]
    slopes: tuple[Float[Array, "rows width"], ...]


class State(NamedTuple):
    ratios: Ratios
    rescalings: Float[Array, "rows width"]  # How often each was multiplied by 2^MOST_STEPS.


def smallest_parameter(like: Array) -> float:
    """Below this share of its triple, the derivative of log T(n, 0) would overflow."""
    return float(jnp.finfo(like.dtype).tiny) ** (2 / 3)


def _negligible(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps) ** 2


def start(triples: Triples, width: int, slopes: int = 0) -> State:
    zeros = jnp.zeros_like(triples, shape=(triples.shape[-1], width))
    return State(Ratios(zeros + 1 / _negligible(triples), (zeros,) * slopes), zeros)


def _coefficient(triple: Array, n: Array, k: int) -> Array:
    alpha, beta, gamma = triple[..., None]
    return (alpha * n + gamma) + beta * k


def lines(triples: Triples, directions: Array, depths: Array) -> Lines:
    """What `advance` needs for each of `depths`. Those below 1 change nothing."""
    # The closed form sees an A_0 of zero. Here a trace of gamma keeps its logarithm finite.
    triples += jnp.zeros((2, 3, 1), triples.dtype).at[0, 2].set(smallest_parameter(triples))
    alpha, beta, gamma = jnp.concatenate([triples, *directions]).swapaxes(0, 1)[:, None]
    n = depths.astype(triples.dtype)[:, None, None]
    table = jnp.stack(jnp.broadcast_arrays(alpha * n + gamma, beta), axis=2)[..., None]
    idle = jnp.zeros((1, table.shape[1], 2, 1, 1), triples.dtype).at[0, 0, 0].set(1)
    return jnp.where(n[..., None, None] < 1, idle, table)


@functools.partial(jax.jit, static_argnames="exact_division")
def advance(
    padded: Ratios, rows: Lines, offset: Array | int, exact_division: bool = False
) -> Ratios:
    """The ratios after rho_offset, several rows on from `padded`.

    That has one more column in front for each row. Shifting only it leaves elementwise
    arithmetic, which XLA fuses into a single kernel.
    """
    count, width = len(rows), padded.value.shape[1] - len(rows)
    cells = [jax.tree.map(lambda v, j=j: v[:, j : j + width], padded) for j in range(count + 1)]
    own = jnp.asarray(offset, rows.dtype) + jnp.arange(1, width + 1, dtype=rows.dtype)[None]
    columns = [jnp.maximum(own - behind, 0) for behind in range(count, 1, -1)] + [own - 1, own]
    following = functools.partial(_next, exact_division=exact_division)
    for row in rows:
        sums = [_sum(row, cell, k) for cell, k in zip(cells, columns, strict=True)]
        cells, columns = list(map(following, cells[1:], sums, sums[1:])), columns[1:]
    return cells[0]


@jax.jit
def _sum(row: Array, cell: Ratios, k: Array) -> Ratios:
    """s_k, and the derivatives of its logarithm."""
    stay, move, *direct = (intercept + slope * k for intercept, slope in row)
    direct[2:] = [by_move * cell.value for by_move in direct[2:]]
    moved = move * cell.value
    inverse = accurate.rough_reciprocal(stay + moved)
    slopes = zip(direct, cell.slopes, strict=True)
    return Ratios(stay + moved, tuple((d + moved * slope) * inverse for d, slope in slopes))


@functools.partial(jax.jit, static_argnames="exact_division")
def _next(cell: Ratios, above: Ratios, below: Ratios, exact_division: bool) -> Ratios:
    # A bias in this quotient adds up over all rows, and tilts the result.
    change = (
        above.value * accurate.rough_reciprocal(below.value)
        if exact_division
        else accurate.divide(above.value, below.value)
    )
    slopes = zip(cell.slopes, above.slopes, below.slopes, strict=True)
    return Ratios(cell.value * change, tuple((u - b) + a for u, a, b in slopes))


def rescale(ratios: Ratios, rescalings: Array, offset: Array | int = 0) -> State:
    """rho_1 is left to underflow, since its slopes are only right beside its true value."""
    value = ratios.value
    later = (jnp.arange(value.shape[1]) + offset > 0)[None]
    small = later & (value < _negligible(value) / 2**MOST_STEPS)
    value = jnp.where(small, value * 2.0**MOST_STEPS, value)
    return State(Ratios(value, ratios.slopes), rescalings + small.astype(value.dtype))


def first_ratio_steps(triples: Triples, depth: int) -> tuple[Array, Array]:
    """Row m multiplies 1 / rho_1 by A_1 / A_0 and adds B_1 / A_0. Here are their logarithms."""
    (stay, move), m = triples, jnp.arange(1, depth + 1, dtype=triples.dtype)[None]
    edge = jnp.where(_has_no_edge(triples), 1, _coefficient(stay, m, 0))
    growth = accurate.log1p(stay[1, :, None] * accurate.divide(1, edge))
    return growth, accurate.log(_coefficient(move, m, 1)) - accurate.log(edge)


def _has_no_edge(triples: Triples) -> Array:
    return (triples[0, ::2] == 0).all(0)[:, None]


def from_inverse(triples: Triples, log_inverse: Array) -> Float[Array, "rows 1"]:
    """log rho_1, which is -inf where A_0 is 0."""
    return jnp.where(_has_no_edge(triples), -jnp.inf, -log_inverse)


def first_log_ratio(triples: Triples, depth: int) -> Float[Array, "rows 1"]:
    growth, terms = first_ratio_steps(triples, depth)
    later = arrays.pad(lax.cumsum(growth, 1, reverse=True), -1, 1, 1)
    return from_inverse(triples, accurate.logsumexp(terms + later))


def logarithms(state: State) -> Float[Array, "rows later"]:
    """log rho_2, log rho_3, ..."""
    excess = MOST_STEPS * math.log(2) * state.rescalings[:, 1:]
    return accurate.log(state.ratios.value[:, 1:]) - excess
