"""Multiplying the factors out into a band: T[t, t - j + ahead] = band[t, head, j]."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from structured_mixers.bidiagonal import factors
from structured_mixers.bidiagonal.factors import Gates, Line

PAIRWISE_FACTORS = 8
FACTORS_PER_STEP = 4
TABLE_COST_PER_TOKEN = 16

# While a band is built its lags lead, so that every update runs over contiguous memory.
Band = Float[Array, "lags *batch length heads"]


def _shift_lags(band: Band, by: int) -> Band:
    return lax.pad(band, jnp.zeros((), band.dtype), [(by, -by, 0)] + [(0, 0, 0)] * (band.ndim - 1))


def _identity(lower: Gates, upper: Gates, line: Line, behind: int, ahead: int) -> Band:
    shape = jnp.broadcast_shapes(lower.shape[:-1], upper.shape[:-1], (*line.position.shape, 1))
    return _widen(jnp.ones_like(lower, shape=(1, *shape)), behind, ahead)


def _widen(band: Band, behind: int, ahead: int) -> Band:
    return jnp.pad(band, [(ahead, behind)] + [(0, 0)] * (band.ndim - 1))


def _over_lags(weight: Array, lags: int) -> Array:
    """A broadcast whose gradient is a product, because XLA's CPU reduction over lags is slow."""
    return jnp.tensordot(jnp.ones((lags, 1), weight.dtype), weight[None], 1, precision="highest")


def _times_factor(band: Band, gate: Array, line: Line, lag: int) -> Band:
    terms = [
        _over_lags(weight, len(band)) * (_shift_lags(line.shift(band, by, 1), by) if by else band)
        for by, weight in line.stencil(gate, lag).items()
    ]
    return functools.reduce(jnp.add, terms)


def sequential(lower: Gates, upper: Gates, line: Line) -> Float[Array, "*batch length heads lags"]:
    """The band of the whole product, one factor at a time."""
    band = _identity(lower, upper, line, 0, 0)
    for gates, lag in factors.in_order(lower, upper):
        grown, reflected = len(gates), int(line.boundary == "reflect")
        band = _widen(band, *((grown, reflected) if lag == 1 else (reflected, grown)))

        def multiply(band: Band, gate: Array, lag: int = lag) -> tuple[Band, None]:
            return _times_factor(band, gate, line, lag), None

        band, _ = lax.scan(jax.checkpoint(multiply, prevent_cse=False), band, gates)
    return jnp.moveaxis(band, 0, -1)


def _product(earlier: Band, later: Band, ahead: int, line: Line) -> Band:
    """Written out lag by lag, so that neither it nor its gradient has a loop or a reduction."""
    lags: list[list[Array]] = [[] for _ in range(len(earlier) + len(later) - 1)]
    # The gradient of indexing would pad every lag back to the whole band. That of unstack stacks.
    sources = jnp.unstack(earlier)
    for j, weight in enumerate(jnp.unstack(later)):
        for i, source in enumerate(sources):
            lags[i + j].append(weight * line.shift(source, j - ahead, 1))
    return jnp.stack([functools.reduce(jnp.add, terms) for terms in lags])


def _in_pairs(gates: Array, lag: int, line: Line) -> tuple[Band, int]:
    """The band of one side's factors, and how far it reads ahead."""
    stencil = jax.vmap(functools.partial(line.stencil, lag=lag))(gates)
    level = jnp.stack([stencil[by] for by in sorted(stencil)], axis=1)
    ahead, set_aside = -min(stencil), []
    while len(level) > 1:
        if len(level) % 2:
            set_aside.append((level[-1], ahead))
        multiply = jax.vmap(functools.partial(_product, ahead=ahead, line=line))
        level, ahead = multiply(level[:-1:2], level[1::2]), 2 * ahead
    return _in_turn([(level[0], ahead), *reversed(set_aside)], line)


def _in_turn(bands: list[tuple[Band, int]], line: Line) -> tuple[Band, int]:
    band, ahead = bands[0]
    for later, later_ahead in bands[1:]:
        band, ahead = _product(band, later, later_ahead, line), ahead + later_ahead
    return band, ahead


def pairwise(lower: Gates, upper: Gates, line: Line) -> Float[Array, "*batch length heads lags"]:
    """The band of a few factors, by multiplying neighbours. They must not reflect."""
    sides = [_in_pairs(gates, lag, line) for gates, lag in factors.in_order(lower, upper)]
    return jnp.moveaxis(_in_turn(sides, line)[0], 0, -1)


def in_steps(lower: Gates, upper: Gates, line: Line) -> Float[Array, "*batch length heads lags"]:
    """The band of more factors, a few to a step. They must not reflect."""
    band = _identity(lower, upper, line, 0, 0)
    for gates, lag in factors.in_order(lower, upper):
        band = _widen(band, *((len(gates), 0) if lag == 1 else (0, len(gates))))
        groups = factors.in_groups(gates, FACTORS_PER_STEP)
        parts = jax.vmap(lambda group, lag=lag: _in_pairs(group, lag, line)[0])(groups)

        def multiply(band: Band, part: Band, lag: int = lag) -> tuple[Band, None]:
            first = 0 if lag == 1 else 1 - len(part)
            # The gradient of this stack is one sum, with no reduction over lags.
            terms = [
                jnp.stack([weight] * len(band)) * _shift_lags(line.shift(band, by, 1), by)
                for by, weight in enumerate(jnp.unstack(part), first)
            ]
            return functools.reduce(jnp.add, terms), None

        band, _ = lax.scan(jax.checkpoint(multiply, prevent_cse=False), band, parts)
    return jnp.moveaxis(band, 0, -1)


def prefixes(
    lower: Gates, upper: Gates, line: Line
) -> Float[Array, "factors *batch length heads lags"]:
    """The bands of the first 1, 2, ... factors to act, by associative scan."""
    behind, ahead = factors.reach(lower, upper, line.boundary)
    identity = _identity(lower, upper, line, behind, ahead)
    singles = [
        jax.vmap(functools.partial(_times_factor, identity, line=line, lag=lag))(gates)
        for gates, lag in factors.in_order(lower, upper)
    ]

    def multiply(earlier: Band, later: Band) -> Band:
        # Whatever wraps around, in position or in lag, meets a weight of zero.
        def add_lag(total: Band, row: tuple[Array, Array]) -> tuple[Band, None]:
            weight, lag = row
            return total + weight[None] * jnp.roll(line.cycle(earlier, lag, 1), lag, 0), None

        rows = later, jnp.arange(-ahead, behind + 1)
        return lax.scan(jax.checkpoint(add_lag), jnp.zeros_like(earlier), rows)[0]

    stacked = jnp.concatenate(singles) if singles else identity[None]
    return jnp.moveaxis(lax.associative_scan(jax.vmap(multiply), stacked), 1, -1)


def _distinct_rows(lower: Gates, upper: Gates, line: Line) -> int:
    """With gates that ignore position, a longer sequence only repeats its middle row."""
    return sum(factors.reach(lower, upper, line.boundary)) + 3


def varies(lower: Gates, upper: Gates, line: Line) -> bool:
    """Whether every row of the band has to be multiplied out."""
    if max(lower.shape[-3], upper.shape[-3]) > 1:
        return True
    tables = math.prod(jnp.broadcast_shapes(lower.shape[:-3], upper.shape[:-3]))
    cost = tables * _distinct_rows(lower, upper, line) ** 3
    return line.packed and cost > TABLE_COST_PER_TOKEN * line.position.size


def compose(
    lower: Gates, upper: Gates, line: Line, associative: bool
) -> Float[Array, "*batch length heads lags"]:
    def build(line: Line) -> Array:
        return prefixes(lower, upper, line)[-1] if associative else sequential(lower, upper, line)

    behind, ahead = factors.reach(lower, upper, line.boundary)
    length, short = line.position.shape[-1], _distinct_rows(lower, upper, line)
    if length <= short:
        return build(line)
    if varies(lower, upper, line):
        if associative or line.boundary == "reflect" or not behind + ahead:
            return build(line)
        return (pairwise if behind + ahead <= PAIRWISE_FACTORS else in_steps)(lower, upper, line)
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
