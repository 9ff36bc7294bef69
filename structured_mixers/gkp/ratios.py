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
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

STEPS_PER_BLOCK = 32
MOST_STAGES = 4
SMALLEST_STAGE = 128

Triples = Float[Array, "2 3 rows"]


class State(NamedTuple):
    """log rho_k = log(ratio[k - 1]) + banked[k - 1], except that banked[0] is all of log rho_1."""

    ratio: Float[Array, "rows width"]
    banked: Float[Array, "rows width"]


def start(triples: Triples, width: int) -> State:
    banked = jnp.zeros_like(triples, shape=(triples.shape[-1], width))
    return State(banked + 1, banked)


def _coefficient(triple: Float[Array, "3 rows"], n: Array, k: Array) -> Float[Array, "rows k"]:
    alpha, beta, gamma = triple[..., None]
    return (alpha * n + gamma) + beta * k


def _step(triples: Triples, ratio: Array, n: Array) -> tuple[Array, Array]:
    """The ratios of row n, and the factor by which rho_1 changed."""
    k = jnp.arange(1, ratio.shape[1] + 1, dtype=ratio.dtype)[None]

    def growth(k: Array, ratio: Array) -> Array:
        return _coefficient(triples[0], n, k) + _coefficient(triples[1], n, k) * ratio

    # Row n - 1 ends before k = n. There rho is infinite, and rho / s is 1 / B.
    inside = k < n
    above = growth(k - 1, jnp.pad(ratio[:, :-1], ((0, 0), (1, 0))))
    below = jnp.where(inside, growth(k, ratio), _coefficient(triples[1], n, k))
    change = above * (1 / below)
    return jnp.where(inside, ratio, 1) * change, change[:, 0]


def advance(triples: Triples, state: State, depths: Int[Array, " steps"]) -> State:
    """Step through consecutive `depths`, at most STEPS_PER_BLOCK of them. Those below 1 idle."""
    dtype = triples.dtype
    # Row 1 does not depend on the state, so repeating its step changes nothing.
    ratio, changes = lax.scan(
        functools.partial(_step, triples), state.ratio, jnp.maximum(depths, 1).astype(dtype)
    )
    changes = jnp.where(depths[:, None] >= 1, changes, 1)
    vanished = changes == 0
    first = jnp.where(vanished, -jnp.inf, jnp.log(jnp.where(vanished, 1, changes))).sum(0)

    negligible = float(jnp.finfo(dtype).eps) ** 2
    small = ratio < negligible
    is_first = jnp.arange(ratio.shape[1])[None] == 0
    excess = jnp.log(jnp.where(small & ~is_first, ratio, negligible) / negligible)
    banked = state.banked + jnp.where(is_first, first[:, None], excess)
    return State(jnp.where(small, negligible, ratio), banked)


def logarithms(state: State) -> Float[Array, "rows width"]:
    return state.banked + jnp.log(state.ratio.at[:, 0].set(1))


def _run(triples: Triples, depth: int) -> Float[Array, "rows depth"]:
    blocks = math.ceil(depth / STEPS_PER_BLOCK)
    steps = math.ceil(depth / blocks)
    depths = jnp.arange(depth - blocks * steps + 1, depth + 1).reshape(blocks, steps)
    # The array is a triangle, so early stages carry narrower rows.
    stages = min(MOST_STAGES, math.ceil(depth / SMALLEST_STAGE))
    state, done = start(triples, 0), 0
    for stage in range(1, stages + 1):
        end = blocks * stage // stages
        extra = start(triples, depth - (blocks - end) * steps - state.ratio.shape[1])
        state = State(*(jnp.concatenate(pair, axis=1) for pair in zip(state, extra, strict=True)))
        state, _ = lax.scan(lambda s, n: (advance(triples, s, n), None), state, depths[done:end])
        done = end
    return logarithms(state)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def log_ratios(triples: Triples, depth: int) -> Float[Array, "rows depth"]:
    """log rho_1 ... log rho_depth of row `depth`. The largest entry of each triple is constant."""
    return _run(triples, depth)


@log_ratios.defjvp
def _log_ratios_jvp(depth: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Reverse mode would store every row. Four forward tangents give the whole Jacobian.
    (triples,), (tangent,) = primals, tangents
    free = (jnp.argmax(triples, axis=1)[None] + jnp.arange(1, 3)[:, None, None]) % 3
    within = jax.nn.one_hot(free, 3, axis=2, dtype=triples.dtype)
    which = jnp.eye(2, dtype=triples.dtype)[:, None, :, None, None]
    directions = (which * within[None]).reshape(4, *triples.shape)
    value, jacobian = jax.vmap(
        lambda direction: jax.jvp(lambda t: _run(t, depth), (triples,), (direction,)),
        out_axes=(None, 0),
    )(directions)
    amounts = (directions * tangent[None]).sum((1, 2))
    return value, (jacobian * amounts[..., None]).sum(0)
