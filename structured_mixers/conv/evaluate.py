"""Computing one slot of the banded product with the chosen method."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from structured_mixers._core import arrays, segments
from structured_mixers.conv import blocked, chunked, cpu, direct, fft, select
from structured_mixers.conv.problem import Ids, Problem, Signal, Target, Weights

OUTPUT, INPUT, WEIGHTS = range(3)


@dataclasses.dataclass(frozen=True)
class Plan:
    slot: int
    ahead: int
    method: str
    target: Target
    weights_shape: tuple[int, ...]
    weights_dtype: Any

    def operand_slots(self) -> list[int]:
        return [slot for slot in (OUTPUT, INPUT, WEIGHTS) if slot != self.slot]


def evaluate(first: Array, second: Array, runs: Array | None = None, *, plan: Plan) -> Array:
    """The slot of `plan` from the other two. Signals are `[..., length, heads, channels]`."""
    *batch, length, _, channels = first.shape
    *weight_batch, rows, _, taps = plan.weights_shape
    packed, gradient = runs is not None, plan.slot == WEIGHTS
    sharing = [n for n, own in zip(batch, weight_batch, strict=True) if own == 1 and not packed]
    columns = channels * arrays.known_size(sharing)
    per_example = any(size != 1 for size in weight_batch)
    traits = not plan.ahead, packed, rows > 1, plan.target, gradient, per_example
    problem = Problem(length, taps, columns, *traits)
    choice = select.choose(problem, plan.method)

    if choice.method == "direct":
        compute = functools.partial(_directly, runs=runs, plan=plan)
    elif choice.method == "filtered":
        compute = functools.partial(_filtered, plan=plan)
    else:
        compute = functools.partial(_by_heads, runs=runs, plan=plan, choice=choice)
    if choice.method != "direct":
        # JAX 0.7 miscomputes a product with a transposed constant when it folds it. With a
        # barrier for each operand, the product and its gradients can still share their transforms.
        first, second = map(lax.optimization_barrier, (first, second))
    one_loop = choice.method == "direct" and (gradient or taps <= direct.ONE_PASS_TAPS)
    if one_loop or not plan.target.one_cpu:
        return compute(first, second)
    return cpu.by_tiles(compute, first, second, _no_weights(first, plan) if gradient else None)


def _no_weights(signal: Array, plan: Plan) -> Array:
    """Zero weights for the heads of this signal."""
    shape = (*plan.weights_shape[:-2], signal.shape[-2], plan.weights_shape[-1])
    return jnp.zeros_like(signal, plan.weights_dtype, shape=shape)


def _directly(first: Array, second: Array, runs: Array | None, plan: Plan) -> Array:
    signal, axis = segments.clear_padding(first, runs), first.ndim - 3
    ids = None if runs is None else Ids(*[runs[..., None, None]] * 2)
    if plan.slot != WEIGHTS:
        apply = cpu.apply_directly if plan.target.one_cpu else direct.apply
        y = apply(signal, second[..., None, :], ids, plan.ahead, axis, plan.slot == INPUT)
        return segments.clear_padding(y, runs).astype(first.dtype)
    x, like = segments.clear_padding(second, runs), _no_weights(first, plan)
    if plan.target.one_cpu and set(like.shape[:axis]) <= {1} and x.size:
        return cpu.weights_gradient(signal, x, like, runs, plan.ahead)
    return direct.weights_gradient(signal, x, like[..., None, :], ids, plan.ahead, axis)[..., 0, :]


def _filtered(dy: Array, x: Array, plan: Plan) -> Array:
    return cpu.filtered_gradient(dy, x, _no_weights(dy, plan), plan.ahead)


def _by_heads(
    first: Array, second: Array, runs: Array | None, plan: Plan, choice: select.Choice
) -> Array:
    mix = functools.partial(_mix, runs=runs, plan=plan, choice=choice)
    if plan.slot == OUTPUT:
        return mix(first, second)
    if plan.slot == INPUT:
        return jax.vjp(lambda x: mix(x, second), first)[1](first)[0]
    return jax.vjp(lambda weights: mix(second, weights), _no_weights(first, plan))[1](first)[0]


def _mix(x: Array, weights: Array, runs: Array | None, plan: Plan, choice: select.Choice) -> Array:
    """The product, with the one-head problem mapped over the axes that do not share it."""
    rank = x.ndim - 3
    unit_axes = [axis for axis in range(rank) if weights.shape[axis] == 1]
    shared = unit_axes if runs is None else []
    own = [axis for axis in range(rank) if axis not in shared]

    def one_head(x: Array, weights: Array, runs: Array | None) -> Array:
        ids = None if runs is None else Ids(runs, runs)
        return _solve(x, weights, ids, plan.ahead, choice, plan.target)

    mapped = one_head
    for axis in reversed(own):
        mapped = jax.vmap(mapped, (0, None if axis in unit_axes else 0, 0))
    mapped = jax.vmap(mapped, (0, 0, None))

    order = [rank + 1, *own, rank, *shared, rank + 2]
    signal = x if plan.target.bfloat16 else x.astype(weights.dtype)
    signal = segments.clear_padding(signal, runs).transpose(order)
    y = mapped(signal, jnp.moveaxis(weights.squeeze(unit_axes), -2, 0), runs)
    y = y.transpose([order.index(axis) for axis in range(x.ndim)])
    return segments.clear_padding(y, runs).astype(x.dtype)


def _solve(
    x: Signal, weights: Weights, ids: Ids | None, ahead: int, choice: select.Choice, target: Target
) -> Signal:
    if choice.method == "blocked":
        return blocked.apply(x, weights, ids, ahead, choice.chunk, target)
    if choice.method == "fft":
        return fft.apply(x, weights, ahead, target)
    if choice.method == "direct":
        y = direct.along(x, jnp.expand_dims(weights, range(1, x.ndim)), ids, ahead, 0)
        return y.astype(x.dtype)

    def within_chunks(x: Array, weights: Array, ids: Ids | None) -> Array:
        columns, packed = arrays.known_size(x.shape[1:]), ids is not None
        problem = Problem(
            len(x), weights.shape[1], columns, True, packed, False, target, inner=True
        )
        return _solve(x, weights, ids, 0, select.choose(problem), target)

    return chunked.apply(x, weights, ids, ahead, choice, target, within_chunks)
