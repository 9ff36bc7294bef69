"""Stochastic bidiagonal factors: checking their gates, and what each does at a boundary."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from structured_mixers._core import arrays, checks, segments

BOUNDARIES = ("zero", "reflect", "periodic")
MAX_FACTORS = 2**12

Gates = Float[Array, "*#batch #length heads _factors"]


def align(name: str, gates: Array, shape: tuple[int, ...]) -> Array:
    """Check that `gates` broadcasts to `shape`, and give it the same rank."""
    checks.broadcasts(name, gates.shape, shape)
    return gates.reshape((1,) * (len(shape) - gates.ndim) + gates.shape)


def probabilities(name: str, gates: Array, ids: Array | None) -> Array:
    """Require values in [0, 1] outside padding, which is cleared. Traced ones become NaN."""
    if ids is not None:
        # A gate that several tokens share stays shared, and counts if any of them does.
        shared = [axis for axis in range(ids.ndim) if gates.shape[axis] == 1]
        gates = segments.clear_padding(
            gates, (ids != 0).any(shared, keepdims=True).astype(ids.dtype)
        )
    valid = (gates >= 0) & (gates <= 1)
    checks.domain(valid, name, "probabilities in [0, 1]")
    return checks.nan_unless(valid, gates)


def per_head(name: str, value: ArrayLike, x: Array, heads: int, ids: Array | None) -> Array:
    """Check one probability per head and position of `x`."""
    gate = align(name, checks.parameter(name, value), (*x.shape[:-1], heads))
    return probabilities(name, jnp.broadcast_to(gate, (*gate.shape[:-1], heads)), ids)


def pair(lower: ArrayLike | None, upper: ArrayLike | None) -> tuple[Array, Array]:
    """Both sides as arrays `[..., heads, factors]` of one dtype; None has no factors."""
    named = {"lower": lower, "upper": upper}
    given = {name: checks.parameter(name, g) for name, g in named.items() if g is not None}
    for name, gates in given.items():
        shaped = gates.ndim >= 2 and gates.shape[-2] > 0 and gates.shape[-1] <= MAX_FACTORS
        expected = f"shape [..., length, heads, factors <= {MAX_FACTORS}]"
        checks.require(shaped, name, f"shape {gates.shape}", expected)
    heads = [gates.shape[-2] for gates in given.values()] or [1]
    checks.require(len(set(heads)) == 1, "upper", f"{heads[-1]} heads", f"{heads[0]} like lower")
    dtype, empty = arrays.working_dtype(*given.values()), jnp.zeros((heads[0], 0))
    return given.get("lower", empty).astype(dtype), given.get("upper", empty).astype(dtype)


def batch_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes that all broadcast to. A mismatch is left for `align` to name."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*padded, strict=True))


class Line(NamedTuple):
    """The sequences along the length axis, and what happens at their ends."""

    boundary: str
    packed: bool
    position: Int[Array, "*#batch length"]
    extent: Int[Array, "*#batch length"]  # The length of each token's sequence.

    @staticmethod
    def of(boundary: str, ids: Array | None, length: int, batch_rank: int) -> "Line":
        if ids is None:
            position = jnp.arange(length).reshape((1,) * batch_rank + (length,))
            return Line(boundary, False, position, jnp.full_like(position, length))
        position = segments.positions(ids)
        remaining = segments.positions(ids[..., ::-1])[..., ::-1]
        return Line(boundary, True, position, position + 1 + remaining)

    def cycle(self, array: Array, lag: Array | int, trailing: int) -> Array:
        """array[t - lag], wrapping within each sequence. `trailing` axes follow the length."""
        axis = array.ndim - 1 - trailing
        if not self.packed:
            return jnp.roll(array, lag, axis)
        index = lax.broadcasted_iota(jnp.int32, self.position.shape, self.position.ndim - 1)
        source = index - self.position + (self.position - lag) % self.extent
        source = source.reshape((1,) * (axis + 1 - source.ndim) + source.shape + (1,) * trailing)
        return jnp.take_along_axis(array, source, axis)

    def shift(self, array: Array, lag: int, trailing: int) -> Array:
        """array[t - lag] wherever a factor can give it weight."""
        if self.boundary == "periodic":
            return self.cycle(array, lag, trailing)
        return arrays.pad(array, lag, -lag, -1 - trailing)

    def stencil(self, gate: Array, lag: int) -> dict[int, Array]:
        """One factor's weights by lag, from `gate[..., length, heads]`; lag 1 is a lower factor."""
        alone = (self.extent == 1)[..., None]
        if self.boundary == "periodic":
            moved = jnp.where(alone, 0, gate)
            return {0: 1 - moved, lag: moved}
        edge = (self.position == (0 if lag == 1 else self.extent - 1))[..., None]
        moved = jnp.where(edge, 0, gate)
        if self.boundary == "zero":
            return {0: 1 - moved, lag: moved}
        reflected = jnp.where(edge & ~alone, gate, 0)
        return {0: 1 - moved - reflected, lag: moved, -lag: reflected}


def in_order(lower: Gates, upper: Gates) -> list[tuple[Array, int]]:
    """Each side's gates, factor axis first, and its lag, as they act: U_1 first and L_1 last."""
    sides = [(jnp.moveaxis(upper, -1, 0), -1), (jnp.moveaxis(lower, -1, 0)[::-1], 1)]
    return [(gates, lag) for gates, lag in sides if len(gates)]


def in_groups(gates: Float[Array, "factors *rest"], most: int) -> Float[Array, "groups size *rest"]:
    """Equal groups of consecutive factors, filled up with gates of 0, which do nothing."""
    groups = -(-len(gates) // most)
    size = -(-len(gates) // groups)
    filled = arrays.pad(gates, 0, groups * size - len(gates))
    return filled.reshape(groups, size, *gates.shape[1:])


def reach(lower: Gates, upper: Gates, boundary: str) -> tuple[int, int]:
    """How many lags behind and ahead the product can have."""
    behind, ahead = lower.shape[-1], upper.shape[-1]
    if boundary == "reflect":
        return behind + (ahead > 0), ahead + (behind > 0)
    return behind, ahead
