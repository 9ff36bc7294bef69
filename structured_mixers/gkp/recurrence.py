"""The GKP recurrence, run on the ratios rho_k = T(n, k - 1) / T(n, k).

With A and B the recurrence's two coefficients and s_k = A_k + B_k rho_k = T(n, k) / T(n - 1, k),
the next row has the ratios rho_k s_(k-1) / s_k. The loop has no exp or log.

Once each triple of parameters is scaled to a largest entry of 1, both coefficients lie in
[1, 3n] for k >= 1. A ratio is then at most of order n^2, so it cannot overflow. One that is too
small to change s_k never grows again and at most halves in a step, so every few steps the excess
is moved into a logarithm. Only rho_1, through A_0, can fall faster: it is summed in logs apart.
Past the end of a row rho is infinite, and a number that swamps A stands in for that.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

MOST_STEPS = 32

Triple = Float[Array, "3 rows"]
Triples = Float[Array, "2 3 rows"]
Directions = Float[Array, "2 2 3 rows"]  # For each triple, its two entries that are free.


class State(NamedTuple):
    """log rho_k = log(ratio[k - 1]) + banked[k - 1] for k >= 2."""

    ratio: Float[Array, "rows width"]
    banked: Float[Array, "rows width"]


def _negligible(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps) ** 2


def start(triples: Triples, width: int) -> State:
    banked = jnp.zeros_like(triples, shape=(triples.shape[-1], width))
    return State(banked + 1 / _negligible(triples), banked)


def _coefficient(triple: Triple, n: Array, k: Array | int) -> Float[Array, "rows k"]:
    alpha, beta, gamma = triple[..., None]
    return (alpha * n + gamma) + beta * k


@jax.custom_jvp
def _quotient(above: Array, below: Array) -> Array:
    return above * (1 / below)


@_quotient.defjvp
def _quotient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # JAX's own rule would divide again for every tangent, and by a square that can overflow.
    inverse = _quotient(jnp.ones_like(primals[1]), primals[1])
    value = primals[0] * inverse
    return value, (tangents[0] - value * tangents[1]) * inverse


def _step(stay: Triple, move: Triple, ratio: Array, n: Array, offset: Array | int) -> Array:
    """From rho_offset, ... of row n - 1 to rho_(offset + 1), ... of row n. Idle for n < 1."""
    stay = jnp.where(n < 1, jnp.array([[0], [0], [1]], stay.dtype), stay)
    move = jnp.where(n < 1, 0, move)
    k = jnp.asarray(offset, ratio.dtype) + jnp.arange(1, ratio.shape[1], dtype=ratio.dtype)[None]
    above = _coefficient(stay, n, k - 1) + _coefficient(move, n, k - 1) * ratio[:, :-1]
    below = _coefficient(stay, n, k) + _coefficient(move, n, k) * ratio[:, 1:]
    return ratio[:, 1:] * _quotient(above, below)


def first_steps(triples: Triples, depth: int) -> Float[Array, "depth rows"]:
    """What each row from 1 to `depth` adds to log rho_1, which depends on no other ratio."""
    stay, move = triples

    def step(ratio: Array, n: Array) -> tuple[Array, Array]:
        below = jnp.where(n > 1, _coefficient(stay, n, 1), 0) + _coefficient(move, n, 1) * ratio
        change = _quotient(_coefficient(stay, n, 0), below)
        return ratio * change, change[:, 0]

    depths = jnp.arange(1, depth + 1, dtype=triples.dtype)
    changes = lax.scan(step, jnp.ones_like(stay, shape=(stay.shape[1], 1)), depths)[1]
    vanished = changes == 0
    return jnp.where(vanished, -jnp.inf, jnp.log(jnp.where(vanished, 1, changes)))


def _iterate(step: Callable, ratios: Any, depths: Int[Array, " steps"]) -> Any:
    """A scan of `step` in which two buffers take turns to be written in place.

    A plain scan pads and copies every row, and on CPU splits each over the cores, which costs
    several times the arithmetic.
    """
    ratios = jax.tree.map(lambda v: jnp.pad(v, [(0, 0)] * (v.ndim - 1) + [(1, 0)]), ratios)
    depths = depths.astype(jax.tree.leaves(ratios)[0].dtype)

    def write(buffer: Array, new: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(buffer, new, 1, buffer.ndim - 1)

    def turns(buffers: tuple, depths: Array) -> tuple[tuple, None]:
        for n in depths:
            buffers = jax.tree.map(write, buffers[1], step(buffers[0], n)), buffers[0]
        return buffers, None

    (ratios, _), _ = lax.scan(turns, (ratios, ratios), depths.reshape(-1, 2 - len(depths) % 2))
    return jax.tree.map(lambda v: v[..., 1:], ratios)


def _bank(ratio: Array, banked: Array) -> State:
    # rho_1 can reach 0, and what it banks is not used.
    negligible, lowest = _negligible(ratio), _negligible(ratio) / 2 ** (MOST_STEPS + 4)
    small = ratio < negligible
    excess = jnp.log(jnp.where(small & (ratio > lowest), ratio, negligible) / negligible)
    return State(jnp.where(small, negligible, ratio), banked + excess)


def advance(
    triples: Triples, state: State, depths: Int[Array, " steps"], offset: Array | int = 0
) -> State:
    """Step through consecutive `depths`, at most MOST_STEPS of them. Those below 1 idle.

    `state` starts after rho_offset. If that is not rho_0, each step spoils one more column.
    """
    step = functools.partial(_step, triples[0], triples[1], offset=offset)
    return _bank(_iterate(step, state.ratio, depths), state.banked)


def with_tangents(function: Callable, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    return jax.vmap(lambda *t: jax.jvp(function, primals, t), out_axes=(None, 0))(*tangents)


def advance_with_tangents(
    triples: Triples,
    directions: Directions,
    pair: tuple[State, State],
    depths: Int[Array, " steps"],
    offset: Array,
) -> tuple[State, State]:
    """`advance` and four tangents, of which two move only one triple and two only the other."""
    (state, tangent), (stay, move) = pair, triples

    def step(ratios: tuple, n: Array) -> tuple:
        here = functools.partial(_step, n=n, offset=offset)
        value, by_stay = with_tangents(
            lambda t, r: here(t, move, r), (stay, ratios[0]), (directions[0], ratios[1])
        )
        _, by_move = with_tangents(
            lambda t, r: here(stay, t, r), (move, ratios[0]), (directions[1], ratios[2])
        )
        return value, by_stay, by_move

    ratio, *halves = _iterate(step, (state.ratio, *jnp.split(tangent.ratio, 2)), depths)
    return with_tangents(_bank, (ratio, state.banked), (jnp.concatenate(halves), tangent.banked))


def logarithms(state: State, first: Float[Array, " rows"]) -> Float[Array, "rows width"]:
    return (state.banked + jnp.log(state.ratio)).at[:, 0].set(first)
