"""Computing one slot of the banded product: the layout, the method and the tiles."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers import segments
from structured_mixers.conv import direct, filtered, folded, methods
from structured_mixers.conv.problem import Ids, Precision, Target

OUTPUT, INPUT, WEIGHTS = range(3)

# On CPU, heads are taken a few at a time so that temporaries stay in cache and are reused.
TILE_ELEMENTS = 2**18
TILE_CHANNELS = 16


@dataclasses.dataclass(frozen=True)
class Plan:
    slot: int
    ahead: int
    method: str
    precision: Precision
    weights_shape: tuple[int, ...]
    weights_dtype: Any
    reaches: tuple[int, ...]
    one_cpu: bool = False  # Known only once the program is lowered.

    def operand_slots(self) -> list[int]:
        return [slot for slot in (OUTPUT, INPUT, WEIGHTS) if slot != self.slot]


def evaluate(
    first: Array, second: Array, rung: Array, runs: Array | None = None, *, plan: Plan
) -> Array:
    """The slot of `plan` from the other two, over the lags within `plan.reaches[rung]`."""
    *leading, taps = plan.weights_shape
    spans = [
        (max(0, plan.ahead - reach), min(taps, plan.ahead + reach + 1))
        for reach in (*plan.reaches, taps)
    ]

    def narrowed(start: int, stop: int) -> Plan:
        shape = (*leading, stop - start)
        narrow = dataclasses.replace(plan, ahead=plan.ahead - start, weights_shape=shape)
        return dataclasses.replace(narrow, method=_method(first.shape, runs is not None, narrow))

    def within(start: int, stop: int) -> Array:
        if plan.slot != WEIGHTS:
            return _by_tiles(first, second[..., start:stop], runs, narrowed(start, stop))
        gradient = _by_tiles(first, second, runs, narrowed(start, stop))
        return jnp.pad(gradient, [(0, 0)] * len(leading) + [(start, taps - stop)])

    tiled = all(_tiles(first.shape, narrowed(*span)) > 1 for span in spans)
    if plan.slot == WEIGHTS or not tiled or not plan.reaches:
        return lax.switch(rung, [functools.partial(within, *span) for span in spans])
    # A switch would copy the signal once more. Here all loops but one have no tile to work on.
    for index, (start, stop) in enumerate(spans):
        weights = second[..., start:stop]
        first = _by_tiles(first, weights, runs, narrowed(start, stop), chosen=rung == index)
    return first


def _method(signal_shape: tuple[int, ...], packed: bool, plan: Plan) -> str:
    *batch, length, heads, channels = signal_shape
    *weight_batch, rows, _, taps = plan.weights_shape
    examples, kernels = math.prod(batch), math.prod(weight_batch)
    columns = channels * (1 if packed else examples // max(1, kernels))
    shape = methods.Shape(length, taps, columns, not plan.ahead, packed, rows > 1, plan.one_cpu)
    if plan.slot != WEIGHTS:
        return methods.choose(shape) if plan.method == "auto" else plan.method
    if plan.method not in ("auto", "direct"):
        return plan.method
    one_kernel = plan.one_cpu and kernels == 1 and examples > 0
    rows_at_once = folded.fold(examples, rows > 1) if one_kernel else 0
    return methods.choose_for_weights(shape, heads, channels, rows_at_once, plan.weights_dtype)


def _tiles(signal_shape: tuple[int, ...], plan: Plan) -> int:
    """How many equal groups the heads are taken in."""
    one_loop = plan.slot == WEIGHTS or plan.weights_shape[-1] <= direct.ONE_PASS_TAPS
    if not plan.one_cpu or (plan.method == "direct" and one_loop):
        return 1
    heads, channels = signal_shape[-2:]
    if plan.method == "filtered" and channels >= TILE_CHANNELS:
        return heads  # A filter takes its heads one at a time in any case.
    per_head = max(1, math.prod(signal_shape) // heads)
    least = max(TILE_ELEMENTS / per_head, TILE_CHANNELS / channels)
    return heads // next((n for n in range(math.ceil(least), heads) if heads % n == 0), heads)


def _by_tiles(
    first: Array, second: Array, runs: Array | None, plan: Plan, chosen: Array | bool = True
) -> Array:
    own_layout = plan.method in ("direct", "filtered")
    compute = functools.partial(_directly if own_layout else _by_heads, runs=runs)
    if plan.one_cpu and not own_layout:
        # JAX 0.7 miscomputes a product with a transposed constant when it folds it.
        first, second = lax.optimization_barrier((first, second))
    tiles = _tiles(first.shape, plan)
    if tiles == 1:
        return compute(first, second, plan=plan)
    tile = first.shape[-2] // tiles

    start = first
    if plan.slot == WEIGHTS:
        start = jnp.zeros_like(first, plan.weights_dtype, shape=plan.weights_shape)
    first_bits, second_bits = _as_bits(first), _as_bits(second)

    def fill(index: Array, result: Array) -> Array:
        # A signal overwrites its own operand, which spares filling a fresh buffer with zeros.
        source = first_bits if plan.slot == WEIGHTS else result
        a, b = (lax.dynamic_slice_in_dim(v, index * tile, tile, -2) for v in (source, second_bits))
        new = compute(a.view(first.dtype), b.view(second.dtype), plan=plan)
        return lax.dynamic_update_slice_in_dim(result, _as_bits(new), index * tile, -2)

    return lax.fori_loop(0, tiles * chosen, fill, _as_bits(start)).view(start.dtype)


def _as_bits(array: Array) -> Array:
    """To slice or update bfloat16, XLA's CPU backend first widens the whole array."""
    return array.view(jnp.uint16) if array.dtype == jnp.bfloat16 else array


def _directly(first: Array, second: Array, runs: Array | None, plan: Plan) -> Array:
    def clean(signal: Array) -> Array:
        return segments.clear_padding(signal.astype(plan.weights_dtype), runs)

    if plan.slot == WEIGHTS:
        dy, x = clean(first), clean(second)
        if plan.method == "filtered":
            *leading, _, taps = plan.weights_shape
            gradient = filtered.correlate(dy, x, taps, plan.ahead, plan.precision)
            return gradient.reshape(*leading, -1, taps)
        return folded.correlate(dy, x, runs, plan.weights_shape, plan.ahead, plan.precision)
    ids = None if runs is None else Ids(runs, runs)
    options = {"transposed": plan.slot == INPUT, "one_cpu": plan.one_cpu}
    y = direct.apply(clean(first), second, ids, plan.ahead, **options)
    return clean(y).astype(first.dtype)


def _by_heads(first: Array, second: Array, runs: Array | None, plan: Plan) -> Array:
    mix = functools.partial(_mix, runs=runs, plan=plan)
    if plan.slot == OUTPUT:
        return mix(first, second)
    if plan.slot == INPUT:
        return jax.vjp(lambda x: mix(x, second), first)[1](first)[0]
    shape = (*plan.weights_shape[:-2], first.shape[-2], plan.weights_shape[-1])
    unused = jnp.zeros_like(first, plan.weights_dtype, shape=shape)
    return jax.vjp(lambda weights: mix(second, weights), unused)[1](first)[0]


def _mix(x: Array, weights: Array, runs: Array | None, plan: Plan) -> Array:
    """The product, with the one-head problem mapped over the axes that do not share it."""
    rank = x.ndim - 3
    own = [axis for axis in range(rank) if runs is not None or weights.shape[axis] > 1]
    shared = [axis for axis in range(rank) if axis not in own]

    def one_head(x: Array, weights: Array, runs: Array | None) -> Array:
        ids = None if runs is None else Ids(runs, runs)
        columns = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])
        target = Target(plan.precision, plan.one_cpu)
        return methods.solve(columns, weights, ids, plan.ahead, plan.method, target).reshape(
            x.shape
        )

    mapped = one_head
    for axis in reversed(own):
        mapped = jax.vmap(mapped, (0, 0 if weights.shape[axis] > 1 else None, 0))
    mapped = jax.vmap(mapped, (0, 0, None))

    order = [rank + 1, *own, rank, *shared, rank + 2]
    signal = segments.clear_padding(x.astype(weights.dtype), runs).transpose(order)
    unit_axes = [axis for axis in range(rank) if weights.shape[axis] == 1]
    y = mapped(signal, jnp.moveaxis(weights.squeeze(unit_axes), -2, 0), runs)
    y = y.transpose([order.index(axis) for axis in range(x.ndim)])
    return segments.clear_padding(y, runs).astype(x.dtype)
