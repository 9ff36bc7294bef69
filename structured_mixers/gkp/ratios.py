"""The GKP recurrence, run on the ratios rho_k = T(n, k - 1) / T(n, k).

With A and B the recurrence's two coefficients and s_k = A_k + B_k rho_k = T(n, k) / T(n - 1, k),
the next row has the ratios rho_k s_(k-1) / s_k. The loop has no exp or log.

Once each triple of parameters is scaled to a largest entry of 1, both coefficients lie in
[1, 3n] for k >= 1. A ratio is then at most of order n^2, so it cannot overflow. One that is too
small to change s_k never grows again and at most halves in a step, so every few steps the excess
is moved into a logarithm. Only rho_1, through A_0, can fall faster: it is summed in logs apart.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

STEPS_PER_BLOCK = 32
MOST_STAGES = 3
SMALLEST_STAGE = 96

Triple = Float[Array, "3 rows"]
Triples = Float[Array, "2 3 rows"]
Directions = Float[Array, "2 2 3 rows"]  # For each triple, its two entries that are free.


class State(NamedTuple):
    """log rho_k = log(ratio[k - 1]) + banked[k - 1] for k >= 2."""

    ratio: Float[Array, "rows width"]
    banked: Float[Array, "rows width"]


def start(triples: Triples, width: int) -> State:
    banked = jnp.zeros_like(triples, shape=(triples.shape[-1], width))
    return State(banked + 1, banked)


def _coefficient(triple: Triple, n: Array, k: Array) -> Float[Array, "rows k"]:
    alpha, beta, gamma = triple[..., None]
    return (alpha * n + gamma) + beta * k


@jax.custom_jvp
def _quotient(above: Array, below: Array) -> Array:
    return above * (1 / below)


@_quotient.defjvp
def _quotient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # JAX's own rule would divide again for every tangent.
    inverse = 1 / primals[1]
    value = primals[0] * inverse
    return value, (tangents[0] - value * tangents[1]) * inverse


def _change(stay: Triple, move: Triple, ratio: Array, n: Array) -> tuple[Array, Array]:
    """From rho_0 = 0, rho_1, ... of row n - 1, two factors whose product is rho_1, ... of row n."""
    k = jnp.arange(1, ratio.shape[1], dtype=ratio.dtype)[None]
    above = _coefficient(stay, n, k - 1) + _coefficient(move, n, k - 1) * ratio[:, :-1]
    # Row n - 1 ends before k = n. There rho is infinite, and rho / s is 1 / B.
    own = jnp.where(k < n, ratio[:, 1:], 1)
    below = jnp.where(k < n, _coefficient(stay, n, k), 0) + _coefficient(move, n, k) * own
    return own, _quotient(above, below)


def _step(stay: Triple, move: Triple, ratio: Array, n: Array) -> Array:
    return jnp.multiply(*_change(stay, move, ratio, n))


def first_steps(triples: Triples, depth: int) -> Float[Array, "depth rows"]:
    """What each row from 1 to `depth` adds to log rho_1, which depends on no other ratio."""

    def step(ratio: Array, n: Array) -> tuple[Array, Array]:
        own, change = _change(triples[0], triples[1], jnp.pad(ratio, ((0, 0), (1, 0))), n)
        return own * change, change[:, 0]

    depths = jnp.arange(1, depth + 1, dtype=triples.dtype)
    changes = lax.scan(step, start(triples, 1).ratio, depths)[1]
    vanished = changes == 0
    return jnp.where(vanished, -jnp.inf, jnp.log(jnp.where(vanished, 1, changes)))


def _iterate(step: Callable, ratios: Any, depths: Int[Array, " steps"]) -> Any:
    """A scan of `step` in which two buffers take turns to be written in place.

    A plain scan pads and copies every row, and on CPU splits each over the cores, which costs
    several times the arithmetic.
    """
    ratios = jax.tree.map(lambda v: jnp.pad(v, [(0, 0)] * (v.ndim - 1) + [(1, 0)]), ratios)
    # Row 1 does not depend on the state, so repeating its step changes nothing.
    depths = jnp.maximum(depths, 1).astype(jax.tree.leaves(ratios)[0].dtype)

    def write(buffer: Array, new: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(buffer, new, 1, buffer.ndim - 1)

    def turns(buffers: tuple, depths: Array) -> tuple[tuple, None]:
        for n in depths:
            buffers = jax.tree.map(write, buffers[1], step(buffers[0], n)), buffers[0]
        return buffers, None

    (ratios, _), _ = lax.scan(turns, (ratios, ratios), depths.reshape(-1, 2 - len(depths) % 2))
    return jax.tree.map(lambda v: v[..., 1:], ratios)


def _bank(ratio: Array, banked: Array) -> State:
    negligible = float(jnp.finfo(ratio.dtype).eps) ** 2
    small = ratio < negligible
    is_first = jnp.arange(ratio.shape[1])[None] == 0
    excess = jnp.log(jnp.where(small & ~is_first, ratio, negligible) / negligible)
    return State(jnp.where(small, negligible, ratio), banked + excess)


def advance(triples: Triples, state: State, depths: Int[Array, " steps"]) -> State:
    """Step through consecutive `depths`, at most STEPS_PER_BLOCK of them. Those below 1 idle."""
    return _bank(_iterate(functools.partial(_step, *triples), state.ratio, depths), state.banked)


def _with_tangents(function: Callable, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    return jax.vmap(lambda *t: jax.jvp(function, primals, t), out_axes=(None, 0))(*tangents)


def _advance_with_tangents(
    triples: Triples, directions: Directions, pair: tuple[State, State], depths: Array
) -> tuple[State, State]:
    """`advance` and four tangents, of which two move only one triple and two only the other."""
    (state, tangent), (stay, move) = pair, triples

    def step(ratios: tuple, n: Array) -> tuple:
        value, by_stay = _with_tangents(
            lambda t, r: _step(t, move, r, n), (stay, ratios[0]), (directions[0], ratios[1])
        )
        _, by_move = _with_tangents(
            lambda t, r: _step(stay, t, r, n), (move, ratios[0]), (directions[1], ratios[2])
        )
        return value, by_stay, by_move

    ratio, *halves = _iterate(step, (state.ratio, *jnp.split(tangent.ratio, 2)), depths)
    return _with_tangents(_bank, (ratio, state.banked), (jnp.concatenate(halves), tangent.banked))


def logarithms(state: State, first: Float[Array, " rows"]) -> Float[Array, "rows width"]:
    return (state.banked + jnp.log(state.ratio)).at[:, 0].set(first)


def _finish(triples: Triples, state: State) -> Float[Array, "rows depth"]:
    return logarithms(state, first_steps(triples, state.ratio.shape[1]).sum(0))


def _run(advance: Callable, start: Callable[[int], Any], depth: int) -> Any:
    """The state at `depth`, from `start(width)` through `advance(state, depths)`."""
    blocks = math.ceil(depth / STEPS_PER_BLOCK)
    steps = 2 * math.ceil(depth / blocks / 2)
    depths = jnp.arange(depth - blocks * steps + 1, depth + 1).reshape(blocks, steps)
    # The array is a triangle, so early stages carry narrower rows.
    stages = min(MOST_STAGES, math.ceil(depth / SMALLEST_STAGE))
    state, width, done = start(0), 0, 0
    for stage in range(1, stages + 1):
        end = blocks * stage // stages
        extra = depth - (blocks - end) * steps - width
        state = jax.tree.map(lambda *v: jnp.concatenate(v, axis=-1), state, start(extra))
        state, _ = lax.scan(lambda s, n: (advance(s, n), None), state, depths[done:end])
        width, done = width + extra, end
    return state


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def log_ratios(triples: Triples, depth: int) -> Float[Array, "rows depth"]:
    """log rho_1 ... log rho_depth of row `depth`. The largest entry of each triple is constant."""
    forward, first = (functools.partial(function, triples) for function in (advance, start))
    return _finish(triples, _run(forward, first, depth))


@log_ratios.defjvp
def _log_ratios_jvp(depth: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Reverse mode would store every row. Four forward tangents give the whole Jacobian.
    (triples,), (tangent,) = primals, tangents
    free = (jnp.argmax(triples, axis=1)[:, None] + jnp.arange(1, 3)[None, :, None]) % 3
    directions = jax.nn.one_hot(free, 3, axis=2, dtype=triples.dtype)

    def first(width: int) -> tuple[State, State]:
        zeros = jnp.zeros_like(triples, shape=(4, triples.shape[-1], width))
        return start(triples, width), State(zeros, zeros)

    forward = functools.partial(_advance_with_tangents, triples, directions)
    state, by_direction = _run(forward, first, depth)
    both = jnp.eye(2, dtype=triples.dtype)[:, None, :, None, None] * directions[:, :, None]
    by_triples = both.reshape(4, *triples.shape)
    value, jacobian = _with_tangents(_finish, (triples, state), (by_triples, by_direction))
    amounts = (by_triples * tangent[None]).sum((1, 2))
    return value, (jacobian * amounts[..., None]).sum(0)
