"""The banded product as one JAX primitive, so that its derivatives are as fast as it is.

With y = W x, the number <dy, W x> is linear in each of dy, x and the weights. The primitive gives
its gradient in one of those three slots from the other two: the product itself, the product with
the transpose, or the gradient of the weights. Every derivative of one slot is another slot, so
forward mode, reverse mode and all higher orders work, and nothing is saved but the operands.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int

from structured_mixers.conv.evaluate import OUTPUT, WEIGHTS, Plan, evaluate
from structured_mixers.conv.problem import Precision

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
    plan = Plan(OUTPUT, ahead, method, precision, weights.shape, weights.dtype, reaches)
    extras = [jnp.asarray(rung, jnp.int32)] + ([] if runs is None else [runs])
    return _product.bind(x, weights, *extras, plan=plan)


def _abstract(first: Any, second: Any, *extras: Any, plan: Plan) -> Any:
    if plan.slot != WEIGHTS:
        return first.update(weak_type=False)
    replicated = first.sharding.update(spec=jax.P(*[None] * first.ndim))
    return first.update(
        shape=plan.weights_shape, dtype=plan.weights_dtype, weak_type=False, sharding=replicated
    )


def _jvp(primals: tuple, tangents: tuple, *, plan: Plan) -> tuple[Array, Any]:
    first, second, *extras = primals
    terms = [
        _product.bind(a, b, *extras, plan=plan)
        for a, b in ((tangents[0], second), (first, tangents[1]))
        if not isinstance(a, ad.Zero) and not isinstance(b, ad.Zero)
    ]
    value = _product.bind(*primals, plan=plan)
    return value, functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(value)


def _transpose(cotangent: Any, first: Any, second: Any, *extras: Array, plan: Plan) -> list:
    linear = 0 if ad.is_undefined_primal(first) else 1
    slots = plan.operand_slots()
    known = {plan.slot: ad.instantiate_zeros(cotangent), slots[1 - linear]: (second, first)[linear]}
    plan = dataclasses.replace(plan, slot=slots[linear])
    results: list = [None] * (2 + len(extras))
    results[linear] = _product.bind(*(known[s] for s in plan.operand_slots()), *extras, plan=plan)
    return results


def _batch(operands: tuple, axes: tuple, *, plan: Plan) -> tuple[Array, int]:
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


def _lower(context: Any, *operands: Any, plan: Plan, cpu: bool = False) -> Any:
    one_device = getattr(context.module_context.axis_context, "num_devices", None) == 1
    plan = dataclasses.replace(plan, one_cpu=cpu and one_device)
    return mlir.lower_fun(evaluate, multiple_results=False)(context, *operands, plan=plan)


_product.def_impl(evaluate)
_product.def_abstract_eval(_abstract)
ad.primitive_jvps[_product] = _jvp
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
mlir.register_lowering(_product, _lower)
mlir.register_lowering(_product, functools.partial(_lower, cpu=True), platform="cpu")
