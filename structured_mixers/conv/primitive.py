"""The banded product as one JAX primitive, so that its derivatives are as fast as it is.

With y = W x, the number <dy, W x> is linear in each of dy, x and the weights. The primitive gives
its gradient in one of those three slots from the other two: the product itself, the product with
the transpose, or the gradient of the weights. Every derivative of one slot is another slot, so
forward mode, reverse mode and all higher orders work, and nothing is saved but the operands.
"""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int

from structured_mixers._core import Precision, arrays, platform, sharding
from structured_mixers.conv.evaluate import OUTPUT, WEIGHTS, Plan, evaluate
from structured_mixers.conv.problem import Target

# Operands: the two known slots, then the runs if packed.
_product = Primitive("structured_mixers_banded_product")


def product(
    x: Float[Array, "*batch length heads channels"],
    weights: Float[Array, "*#batch #length heads taps"],
    runs: Int[Array, "*batch length"] | None,
    ahead: int,
    method: str,
    precision: Precision,
) -> Float[Array, "*batch length heads channels"]:
    """y[t] = sum_j weights[t, j] x[t - j + ahead] within each run."""
    extras = [] if runs is None else [runs]
    x = sharding.varying_like(x, weights, *extras)
    target = Target(precision, arrays.operand_dtype(precision, x, weights) == jnp.bfloat16)
    plan = Plan(OUTPUT, ahead, method, target, weights.shape, weights.dtype)
    return _product.bind(x, sharding.varying_like(weights, x), *extras, plan=plan)


def _abstract(first: Any, *_: Any, plan: Plan) -> Any:
    if plan.slot != WEIGHTS:
        return first.update(weak_type=False)
    return first.update(shape=plan.weights_shape, dtype=plan.weights_dtype, weak_type=False)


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
        if axis is not None:
            return jnp.moveaxis(value, axis, 0)
        return lax.broadcast(value, (1 if position == 1 and shared_weights else size,))

    shape = (1 if shared_weights else size, *plan.weights_shape)
    plan = dataclasses.replace(plan, weights_shape=shape)
    return _product.bind(*map(in_front, range(len(operands))), plan=plan), 0


def _lower(context: Any, *operands: Any, plan: Plan, on_cpu: bool) -> Any:
    one_device = platform.is_one_device(context)
    one_cpu = platform.is_one_cpu(context, on_cpu)
    target = Target(
        plan.target.precision, plan.target.bfloat16 and not one_cpu, one_device, one_cpu
    )
    plan = dataclasses.replace(plan, target=target)
    return mlir.lower_fun(evaluate, multiple_results=False)(context, *operands, plan=plan)


_product.def_impl(evaluate)
_product.def_abstract_eval(_abstract)
ad.primitive_jvps[_product] = _jvp
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
mlir.register_lowering(_product, functools.partial(_lower, on_cpu=False))
mlir.register_lowering(_product, functools.partial(_lower, on_cpu=True), platform="cpu")
