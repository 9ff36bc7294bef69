"""Finding the structured parts of a model: their parameters and their penalties."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PyTree

# Parameters are told apart by name, because the Linen bridge trains only plain nnx.Param.
STRUCTURED_NAMES = frozenset(
    {
        "gkp_logits",
        "gkp_row_logits",
        "toeplitz_f0",
        "toeplitz_u",
        "bidiagonal_logits",
        "bidiagonal_residual_logits",
        "bidiagonal_leak_logits",
    }
)


def parameter_labels(params: PyTree) -> PyTree:
    """Label each leaf of NNX or Linen parameters "structured" or "dense", for `optax.partition`.

    Structured parameters want a larger learning rate and no weight decay, which would pull each
    kernel towards an arbitrary shape. To get the same, start a name with "structured_".
    """

    def label(path: tuple, _: Any) -> str:
        names = [str(entry.key) for entry in path if isinstance(entry, jax.tree_util.DictKey)]
        name = names[-1] if names else ""
        return (
            "structured" if name in STRUCTURED_NAMES or name.startswith("structured_") else "dense"
        )

    return jax.tree_util.tree_map_with_path(label, params)


def _is_method(attribute: Any) -> bool:
    # Every variable claims to be callable, such as the `kernel` of a linear layer.
    return callable(attribute) and not isinstance(attribute, nnx.Variable)


def outermost(model: nnx.Module, method: str) -> dict[str, Any]:
    """The modules that have `method`, by path, leaving out those inside one that has it."""
    found = {
        path: node
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Module) and _is_method(getattr(node, method, None))
    }
    return {
        "/".join(map(str, path)): node
        for path, node in found.items()
        if not any(path[:depth] in found for depth in range(len(path)))
    }


def total_penalty(model: nnx.Module, length: int) -> Float[Array, ""]:
    """The sum of `penalty(length)` over a model's layers, each counted once."""
    layers = outermost(model, "penalty").values()
    return sum((layer.penalty(length) for layer in layers), jnp.zeros(()))
