"""Multiplying the factors out into a band: T[t, t - j + ahead] = band[t, head, j]."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from structured_mixers._core import arrays
from structured_mixers.bidiagonal import factors
from structured_mixers.bidiagonal.factors import Gates, Line

FACTORS_PER_GROUP = 4
UNROLLED_LAGS = FACTORS_PER_GROUP + 2
TABLE_COST_PER_TOKEN = 16

# While a band is built its lags lead, so that every update runs over contiguous memory.
Band = Float[Array, "_lags *#batch #length heads"]


def _product(later: Band, ahead: int, earlier: Band, line: Line) -> Band:
    """`later`, which reads `ahead`, times `earlier`, whose band must have room for the result."""

    def term(weight: Array, lag: Array | int) -> Band:
        if isinstance(lag, int):
            moved = arrays.pad(line.shift(earlier, lag, 1), lag, -lag)
        else:
            # Whatever wraps around, in position or in lag, meets a weight of zero.
            moved = jnp.roll(line.cycle(earlier, lag, 1), lag, 0)
        return _over_lags(weight, len(earlier)) * moved

    if len(later) <= UNROLLED_LAGS:
        return functools.reduce(jnp.add, map(term, jnp.unstack(later), itertools.count(-ahead)))
    add_lag = jax.checkpoint(lambda total, row: (total + term(*row), None))
    return lax.scan(add_lag, jnp.zeros_like(earlier), (later, jnp.arange(len(later)) - ahead))[0]


def _over_lags(weight: Array, lags: int) -> Array:
    """A broadcast whose gradient is a product, because XLA's CPU reduction over lags is slow."""
    return arrays.einsum("lo,o...->l...", jnp.ones((lags, 1), weight.dtype), weight[None])


def _with_room(band: Band, lag: int, own_side: int, other_side: int = 0) -> Band:
    """Room for more lags on the side that factors with this `lag` read, and on the other."""
    return arrays.pad(band, *((other_side, own_side) if lag == 1 else (own_side, other_side)))


def _of_one(gate: Array, lag: int, line: Line) -> tuple[Band, int]:
    stencil = line.stencil(gate, lag)
    return jnp.stack([stencil[by] for by in sorted(stencil)]), -min(stencil)


def _of_few(gates: Array, lag: int, line: Line) -> Band:
    first, *rest = jnp.unstack(gates)
    band, _ = _of_one(first, lag, line)
    for gate in rest:
        band = _product(*_of_one(gate, lag, line), _with_room(band, lag, 1), line)
    return band


def _shape(lower: Gates, upper: Gates, line: Line) -> tuple[int, ...]:
    return jnp.broadcast_shapes(lower.shape[:-1], upper.shape[:-1], (*line.position.shape, 1))


def sequential(lower: Gates, upper: Gates, line: Line) -> Float[Array, "*batch length heads lags"]:
    """The band of the whole product: within all groups of factors at once, then group by group."""
    band, reflected = None, int(line.boundary == "reflect")
    for gates, lag in factors.in_order(lower, upper):
        groups = factors.in_groups(gates, FACTORS_PER_GROUP)
        parts, size = (
            jax.vmap(functools.partial(_of_few, lag=lag, line=line))(groups),
            len(groups[0]),
        )
        # Otherwise XLA fuses all steps, and makes the early ones again for every use.
        parts = lax.optimization_barrier(parts)
        if band is None:
            band = jnp.broadcast_to(parts[0], (len(parts[0]), *_shape(lower, upper, line)))
            band, parts = _with_room(band, lag, len(gates) - size), parts[1:]
        else:
            band = _with_room(band, lag, len(gates), reflected)

        def multiply(band: Band, part: Band, ahead: int = reflected if lag == 1 else size) -> tuple:
            return _product(part, ahead, band, line), None

        if len(parts):
            multiply = jax.checkpoint(multiply, prevent_cse=False)
            band = lax.optimization_barrier(lax.scan(multiply, band, parts)[0])
    return jnp.moveaxis(_identity(lower, upper, line) if band is None else band, 0, -1)


def _identity(lower: Gates, upper: Gates, line: Line) -> Band:
    return jnp.ones_like(lower, shape=(1, *_shape(lower, upper, line)))


def prefixes(
    lower: Gates, upper: Gates, line: Line
) -> Float[Array, "factors *batch length heads lags"]:
    """The bands of the first 1, 2, ... factors to act, by associative scan."""
    behind, ahead = factors.reach(lower, upper, line.boundary)
    identity = arrays.pad(_identity(lower, upper, line), ahead, behind)
    singles = [
        jax.vmap(lambda gate, lag=lag: _product(*_of_one(gate, lag, line), identity, line))(gates)
        for gates, lag in factors.in_order(lower, upper)
    ]
    multiply = jax.vmap(lambda earlier, later: _product(later, ahead, earlier, line))
    stacked = jnp.concatenate(singles) if singles else identity[None]
    return jnp.moveaxis(lax.associative_scan(multiply, stacked), 1, -1)


def _distinct_rows(lower: Gates, upper: Gates, line: Line) -> int:
    """With gates that ignore position, a longer sequence only repeats its middle row."""
    return sum(factors.reach(lower, upper, line.boundary)) + 3


def varies(lower: Gates, upper: Gates, line: Line) -> bool:
    """Whether every row of the band has to be multiplied out."""
    if max(lower.shape[-3], upper.shape[-3]) > 1:
        return True
    tables = arrays.known_size(jnp.broadcast_shapes(lower.shape[:-3], upper.shape[:-3]))
    cost = tables * _distinct_rows(lower, upper, line) ** 3
    return line.packed and cost > TABLE_COST_PER_TOKEN * arrays.known_size(line.position.shape)


def compose(
    lower: Gates, upper: Gates, line: Line, associative: bool
) -> Float[Array, "*batch length heads lags"]:
    def build(line: Line) -> Array:
        return prefixes(lower, upper, line)[-1] if associative else sequential(lower, upper, line)

    behind, _ = factors.reach(lower, upper, line.boundary)
    length, short = line.position.shape[-1], _distinct_rows(lower, upper, line)
    if length <= short or varies(lower, upper, line):
        return build(line)
    if line.packed:
        return _looked_up(build, line, behind, short)
    band = build(Line.of(line.boundary, None, short, lower.ndim - 3))
    start, row, end = jnp.split(band, [behind + 1, behind + 2], axis=-3)
    middle = jnp.broadcast_to(row, (*row.shape[:-3], length - short + 1, *row.shape[-2:]))
    return jnp.concatenate([start, middle, end], axis=-3)


def _looked_up(build: Callable[[Line], Array], line: Line, behind: int, short: int) -> Array:
    """Each token's row, from the band of one sequence of every length up to `short`."""
    last, position = np.tril_indices(short)
    shape = (1,) * (line.position.ndim - 1) + (-1,)
    every = (jnp.asarray(v.reshape(shape), line.position.dtype) for v in (position, last + 1))
    table = build(Line(line.boundary, True, *every))
    extent = jnp.minimum(line.extent, short)
    from_end = line.position - (line.extent - extent)
    within = jnp.minimum(line.position, jnp.maximum(behind + 1, from_end))
    rows = extent * (extent - 1) // 2 + within
    return jnp.take_along_axis(table, rows[..., None, None], -3, mode="promise_in_bounds")
