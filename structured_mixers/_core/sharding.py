"""Running under `shard_map` and on meshes with Explicit axes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def varying_like(value: Array, *others: Array) -> Array:
    """Under `shard_map`, `value` as if it differed between devices wherever the others do.

    Loops and custom derivatives need that of their operands. Its gradient is then summed.
    """
    return sum((jnp.zeros_like(other, value.dtype, shape=()) for other in others), value)


@jax.jit
def unsplit(array: Array) -> Array:
    """The same values, with any split of the last axis stopped here, for gradients too.

    It would spread to the FFTs that follow, which then gather their operands, and crash on a CPU.
    No split of that axis survives turning it into a minor part of a longer one.
    """
    doubled = jnp.stack([array, jnp.zeros_like(array)])
    return lax.optimization_barrier(doubled.ravel()).reshape(doubled.shape)[0]


def on_any_mesh[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """On Explicit axes, let the compiler place the intermediates as it does on Auto ones.

    Each result is sharded like the leading axes that it shares with the first array argument.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        leaves, tree = jax.tree.flatten((args, kwargs))
        found = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        meshes = [jax.typeof(array).sharding.mesh for array in found.values()]
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return function(*args, **kwargs)

        def of_arrays(arrays: dict[int, Array]) -> R:
            args, kwargs = jax.tree.unflatten(
                tree, [arrays.get(i, v) for i, v in enumerate(leaves)]
            )
            return function(*args, **kwargs)

        first = jax.typeof(next(iter(found.values())))

        def place(result: Any) -> jax.P:
            spec = []
            for size, own, axis in zip(
                result.shape, first.shape, first.sharding.spec, strict=False
            ):
                if size != own:
                    break
                spec.append(axis)
            return jax.P(*spec)

        automatic = functools.partial(jax.sharding.auto_axes, of_arrays, axes=mesh.explicit_axes)
        # The caller may have sharded its arrays without setting their mesh.
        with jax.sharding.use_abstract_mesh(mesh):
            shapes = jax.eval_shape(automatic(out_sharding=jax.P()), found)
            return automatic(out_sharding=jax.tree.map(place, shapes))(found)

    return wrapped
