"""Telling a CPU from an accelerator by what a program is compiled for."""

from collections.abc import Callable
from typing import Any

from jax import lax


def choose(*operands: Any, cpu: Callable[..., Any], default: Callable[..., Any]) -> Any:
    """`cpu(*operands)` or `default(*operands)`. Both are traced, and one is compiled."""
    return lax.platform_dependent(*operands, cpu=cpu, default=default)


def is_one_device(lowering_context: Any) -> bool:
    """Whether the compiler will leave an operation whole, as it does under `shard_map` too."""
    axes = lowering_context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        return set(axes.manual_axes) == set(axes.mesh.axis_names)
    return axes.num_devices == 1


def is_one_cpu(lowering_context: Any, on_cpu: bool) -> bool:
    """The CPU's own algorithms also need every size, which an export may leave symbolic."""
    symbolic = lowering_context.module_context.shape_poly_state.dim_vars
    return on_cpu and is_one_device(lowering_context) and not symbolic
