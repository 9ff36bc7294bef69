"""The banded product as one JAX primitive, so that its derivatives are as fast as it is.

With y = W x, the number <dy, W x> is linear in each of dy, x and the weights. The primitive gives
its gradient in one of those three slots from the other two: the product itself, the product with
the transpose, or the gradient of the weights. Every derivative of one slot is another slot, so
forward mode, reverse mode and all higher orders work, and nothing is saved but the operands.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int

from structured_mixers import segments
from structured_mixers.conv import methods
from structured_mixers.conv.problem import Ids, Precision

OUTPUT, INPUT, WEIGHTS = range(3)

# On CPU, heads are taken a few at a time so that temporaries stay in cache and are reused.
TILE_ELEMENTS = 2**18
TILE_CHANNELS = 16


@dataclasses.dataclass(frozen=True)
class _Plan:
    slot: int
    ahead: int
    method: str
    precision: Precision
    weights_shape: tuple[int, ...]
    weights_dtype: Any
    reaches: tuple[int, ...]

    def operand_slots(self) -> list[int]:
        return [slot for slot in (OUTPUT, INPUT, WEIGHTS) if slot != self.slot]


# Operands: the two known slots, then the index into `plan.reaches`, then the runs if packed.
_product = Primitive("structured_mixers_banded_product")


def product(
    x: Float[Array, "*batch length heads channels"],
    weights: Float[Array, "*#batch #length heads taps"],
    runs: Int[Array, "*batch length"] | None,
    *,
    ahead: int,
    method: str,
    precision: Precision,
    reaches: tuple[int, ...] = (),
    rung: Int[Array, ""] | int = 0,
) -> Float[Array, "*batch length heads channels"]:
    """y[t] = sum_j weights[t, j] x[t - j + ahead] within each run, summed in the weights' dtype.

    Lags beyond `reaches[rung]` are skipped, or none if `rung == len(reaches)`. Branching inside
    the primitive hides the branch from autodiff, and under `vmap` the widest rung serves all.
    """
    # Under shard_map this makes the weights vary wherever x does, so their gradient is summed.
    weights = weights + jnp.zeros_like(x, weights.dtype, shape=())
    plan = _Plan(OUTPUT, ahead, method, precision, weights.shape, weights.dtype, reaches)
    extras = [jnp.asarray(rung, jnp.int32)] + ([] if runs is None else [runs])
    return _product.bind(x, weights, *extras, plan=plan)


def _mix(x: Array, weights: Array, runs: Array | None, plan: _Plan, method: str) -> Array:
    """The product, with the one-head problem mapped over the axes that do not share it."""
    rank = x.ndim - 3
    own = [axis for axis in range(rank) if runs is not None or weights.shape[axis] > 1]
    shared = [axis for axis in range(rank) if axis not in own]

    def one_head(x: Array, weights: Array, runs: Array | None) -> Array:
        ids = None if runs is None else Ids(runs, runs)
        columns = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])
        y = methods.solve(columns, weights, ids, plan.ahead, method, plan.precision)
        return y.reshape(x.shape)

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


def _evaluate(first: Array, second: Array, runs: Array | None, plan: _Plan, method: str) -> Array:
    mix = functools.partial(_mix, runs=runs, plan=plan, method=method)
    if plan.slot == OUTPUT:
        return mix(first, second)
    if plan.slot == INPUT:
        return jax.vjp(lambda x: mix(x, second), first)[1](first)[0]
    shape = (*plan.weights_shape[:-2], first.shape[-2], plan.weights_shape[-1])
    unused = jnp.zeros_like(first, plan.weights_dtype, shape=shape)
    return jax.vjp(lambda weights: mix(second, weights), unused)[1](first)[0]


def _method(signal_shape: tuple[int, ...], packed: bool, plan: _Plan) -> str:
    if plan.method != "auto":
        return plan.method
    *batch, length, _, channels = signal_shape
    *weight_batch, rows, _, taps = plan.weights_shape
    columns = channels * (1 if packed else math.prod(batch) // max(1, math.prod(weight_batch)))
    shape = methods.Shape(length, taps, columns, not plan.ahead, packed, rows > 1)
    return methods.choose(shape, for_weights=plan.slot == WEIGHTS)


def _heads_per_tile(signal_shape: tuple[int, ...]) -> int:
    heads, channels = signal_shape[-2:]
    per_head = max(1, math.prod(signal_shape) // heads)
    least = max(TILE_ELEMENTS / per_head, TILE_CHANNELS / channels)
    return next((n for n in range(math.ceil(least), heads) if heads % n == 0), heads)


def _by_tiles(first: Array, second: Array, runs: Array | None, plan: _Plan, tiled: bool) -> Array:
    method = _method(first.shape, runs is not None, plan)
    heads, tile = first.shape[-2], _heads_per_tile(first.shape)
    # The direct product is a single fused loop with no temporaries to save.
    if not tiled or tile == heads or (method == "direct" and plan.slot != WEIGHTS):
        return _evaluate(first, second, runs, plan, method)

    def fill(index: Array, result: Array) -> Array:
        # A signal overwrites its own operand, which spares filling a fresh buffer with zeros.
        source = first if plan.slot == WEIGHTS else result
        a, b = (lax.dynamic_slice_in_dim(v, index * tile, tile, -2) for v in (source, second))
        part = _evaluate(a, b, runs, plan, method)
        return lax.dynamic_update_slice_in_dim(result, part, index * tile, -2)

    start = first
    if plan.slot == WEIGHTS:
        start = jnp.zeros_like(first, plan.weights_dtype, shape=plan.weights_shape)
    return lax.fori_loop(0, heads // tile, fill, start)


def _implementation(
    first: Array,
    second: Array,
    rung: Array,
    runs: Array | None = None,
    *,
    plan: _Plan,
    tiled: bool = False,
) -> Array:
    *leading, taps = plan.weights_shape

    def within(reach: int) -> Array:
        start, stop = max(0, plan.ahead - reach), min(taps, plan.ahead + reach + 1)
        shape = (*leading, stop - start)
        narrow = dataclasses.replace(plan, ahead=plan.ahead - start, weights_shape=shape)
        if plan.slot != WEIGHTS:
            return _by_tiles(first, second[..., start:stop], runs, narrow, tiled)
        gradient = _by_tiles(first, second, runs, narrow, tiled)
        return jnp.pad(gradient, [(0, 0)] * len(leading) + [(start, taps - stop)])

    return lax.switch(rung, [functools.partial(within, reach) for reach in (*plan.reaches, taps)])


def _abstract(first: Any, second: Any, *extras: Any, plan: _Plan) -> Any:
    if plan.slot != WEIGHTS:
        return first.update(weak_type=False)
    replicated = first.sharding.update(spec=jax.P(*[None] * first.ndim))
    return first.update(
        shape=plan.weights_shape, dtype=plan.weights_dtype, weak_type=False, sharding=replicated
    )


def _jvp(primals: tuple, tangents: tuple, *, plan: _Plan) -> tuple[Array, Any]:
    first, second, *extras = primals
    terms = [
        _product.bind(a, b, *extras, plan=plan)
        for a, b in ((tangents[0], second), (first, tangents[1]))
        if not isinstance(a, ad.Zero) and not isinstance(b, ad.Zero)
    ]
    value = _product.bind(*primals, plan=plan)
    return value, functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(value)


def _transpose(cotangent: Any, first: Any, second: Any, *extras: Array, plan: _Plan) -> list:
    linear = 0 if ad.is_undefined_primal(first) else 1
    slots = plan.operand_slots()
    known = {plan.slot: ad.instantiate_zeros(cotangent), slots[1 - linear]: (second, first)[linear]}
    plan = dataclasses.replace(plan, slot=slots[linear])
    results: list = [None] * (2 + len(extras))
    results[linear] = _product.bind(*(known[s] for s in plan.operand_slots()), *extras, plan=plan)
    return results


def _batch(operands: tuple, axes: tuple, *, plan: _Plan) -> tuple[Array, int]:
    size = next(v.shape[axis] for v, axis in zip(operands, axes, strict=True) if axis is not None)
    shared_weights = plan.slot != WEIGHTS and axes[1] is None

    def in_front(position: int) -> Array:
        value, axis = operands[position], axes[position]
        if position == 2:
            return jnp.max(value, initial=0)
        if axis is not None:
            return jnp.moveaxis(value, axis, 0)
        return lax.broadcast(value, (1 if position == 1 and shared_weights else size,))

    shape = (1 if shared_weights else size, *plan.weights_shape)
    plan = dataclasses.replace(plan, weights_shape=shape)
    return _product.bind(*map(in_front, range(len(operands))), plan=plan), 0


_product.def_impl(_implementation)
_product.def_abstract_eval(_abstract)
ad.primitive_jvps[_product] = _jvp
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
mlir.register_lowering(_product, mlir.lower_fun(_implementation, multiple_results=False))
mlir.register_lowering(
    _product,
    mlir.lower_fun(functools.partial(_implementation, tiled=True), multiple_results=False),
    platform="cpu",
)
