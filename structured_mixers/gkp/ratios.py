"""The log ratios of one GKP row, and their derivatives."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers._core import arrays, platform
from structured_mixers.gkp import recurrence, tiles
from structured_mixers.gkp.recurrence import Lines, State, Triples

# Each kernel repeats (n + 1) / 2 times the arithmetic of its n rows, to save their launches.
ROWS_PER_KERNEL = 4
KERNELS = 2


def next_rows(state: State, rows: Lines) -> State:
    padded = jax.tree.map(lambda v: arrays.pad(v, len(rows), 0, 1), state.ratios)
    return recurrence.rescale(recurrence.advance(padded, rows, 0), state.rescalings)


def _by_kernels(triples: Triples, directions: Array, depth: int) -> State:
    def turn(state: State, rows: Lines) -> tuple[State, None]:
        # With two kernels, each writes the other's buffer, and the loop needs no copy.
        for half in jnp.split(rows, KERNELS):
            state = lax.optimization_barrier(next_rows(state, half))
        return state, None

    stride = KERNELS * ROWS_PER_KERNEL
    rows = recurrence.lines(triples, directions, jnp.arange(1 - -depth % stride, depth + 1))
    start = recurrence.start(triples, depth, 2 * directions.shape[1])
    return lax.scan(turn, start, arrays.split_time(rows, stride))[0]


def _run(triples: Triples, directions: Array, depth: int) -> State:
    cpu, default = (functools.partial(f, depth=depth) for f in (tiles.run, _by_kernels))
    return platform.choose(triples, directions, cpu=cpu, default=default)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _later_log_ratios(triples: Triples, depth: int) -> Float[Array, "rows later"]:
    return recurrence.logarithms(_run(triples, triples[:, None][:, :0], depth))


@_later_log_ratios.defjvp
def _later_log_ratios_jvp(depth: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Reverse mode would store every row. Four forward tangents give the whole Jacobian.
    (triples,), (tangent,) = primals, tangents
    free = (jnp.argmax(triples, axis=1)[:, None] + jnp.arange(1, 3)[None, :, None]) % 3
    directions = jax.nn.one_hot(free, 3, axis=2, dtype=triples.dtype)
    state = _run(triples, directions, depth)
    amounts = (directions * tangent[:, None]).sum(2).reshape(4, -1, 1)
    return recurrence.logarithms(state), (jnp.stack(state.ratios.slopes)[..., 1:] * amounts).sum(0)


def log_ratios(triples: Triples, depth: int) -> Float[Array, "rows depth"]:
    """log rho_1 ... log rho_depth of row `depth`. The largest entry of each triple is constant."""
    first = recurrence.first_log_ratio(triples, depth)
    return jnp.concatenate([first, _later_log_ratios(triples, depth)], 1)
