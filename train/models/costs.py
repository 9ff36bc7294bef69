"""What a model costs: its parameters and its multiply-adds."""

import functools
import math
from typing import Any

import jax
from flax import nnx

from structured_mixers.train.models.backbone import Backbone


def parameters(model: Backbone) -> dict[str, int]:
    """A mixer's count includes its projections."""

    def count(module: nnx.Module) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(module, nnx.Param)))

    return {"mixer": sum(count(block.mixer) for block in model.blocks), "total": count(model)}


def multiply_adds(function: Any, *arguments: Any) -> int:
    """The real multiplications and divisions in a call, whatever the device.

    XLA's own analysis counts a loop's body once. Here every turn counts, and of several branches
    the dearest; of the algorithms for several platforms, the cheapest.
    """
    return round(_count(jax.make_jaxpr(function)(*arguments).jaxpr))


def _count(jaxpr: Any) -> float:
    return sum(map(_count_equation, jaxpr.eqns))


def _count_equation(equation: Any) -> float:
    name, options = equation.primitive.name, equation.params
    operands = [variable.aval for variable in equation.invars]
    if name.startswith("structured_mixers"):
        return multiply_adds(functools.partial(equation.primitive.impl, **options), *operands)
    values = [v for value in options.values() for v in (value if type(value) is tuple else [value])]
    if inner := [_count(value) for value in values if hasattr(value, "eqns")]:
        if options.get("branches_platforms"):
            return min(inner)
        return max(inner) if name == "cond" else options.get("length", 1) * sum(inner)
    if name == "fft":
        size = math.prod(options["fft_lengths"])
        signal = equation.outvars[0].aval if options["fft_type"].name == "IRFFT" else operands[0]
        return signal.size * math.log2(size) * (2 if signal.dtype.kind == "c" else 1)
    if name == "dot_general":
        each = math.prod(operands[0].shape[axis] for axis in options["dimension_numbers"][0][0])
    elif name == "conv_general_dilated":
        each = operands[1].size // operands[1].shape[options["dimension_numbers"].rhs_spec[0]]
    elif name in ("mul", "div", "square", "integer_pow"):
        each = 1
    else:
        return 0
    result = equation.outvars[0].aval
    return each * result.size * (4 if result.dtype.kind == "c" else 1)
