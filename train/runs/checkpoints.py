"""Saving and restoring a training state with Orbax.

Arrays are stored flat under plain names, so a checkpoint does not depend on how a release of Flax
or Optax nests its containers.
"""

import logging
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree
from orbax.checkpoint import v1 as ocp

from structured_mixers.train.errors import RunError

KEPT = 2
CHECKSUM = "checksum"

logger = logging.getLogger(__name__)


def _name(path: tuple) -> str:
    parts = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
    # An NNX variable holds its array in one more attribute.
    boxed = isinstance(path[-1], jax.tree_util.GetAttrKey) and parts[-1] == "value"
    return "/".join(parts[:-1] if boxed else parts)


def _is_key(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _flat(state: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    return {_name(path): jax.random.key_data(v) if _is_key(v) else v for path, v in leaves}


def saved_steps(folder: Path) -> list[int]:
    """Newest first. Orbax gives a checkpoint its plain number only once it is complete."""
    return sorted((int(p.name) for p in folder.glob("*") if p.name.isdecimal()), reverse=True)


def writer(folder: Path) -> ocp.training.Checkpointer:
    policy: Any = ocp.training.preservation_policies.LatestN(KEPT)
    return ocp.training.Checkpointer(
        folder.resolve(), preservation_policy=policy, cleanup_tmp_directories=True
    )


@jax.jit
def _checksum(arrays: dict[str, jax.Array]) -> jax.Array:
    """The storage format does not notice a changed byte in an array. This does, on any devices."""
    total = jnp.uint32(0)
    for value in arrays.values():
        if jnp.iscomplexobj(value):
            value = jnp.stack([value.real, value.imag])
        bits = value.view(f"uint{8 * value.dtype.itemsize}").astype(jnp.uint32)
        total = 31 * total + bits.sum(dtype=jnp.uint32)
    return total


def save(checkpointer: ocp.training.Checkpointer, step: int, state: PyTree) -> None:
    arrays = _flat(state)
    checkpointer.save(step, arrays | {CHECKSUM: _checksum(arrays)}, force=True)


def _load(path: Path, shapes: PyTree) -> PyTree:
    """`shapes` says where each array goes, so the number of devices is free to change."""
    places = {_name(path): v.sharding for path, v in jax.tree.leaves_with_path(shapes)}
    expected = {k: v.update(sharding=places[k]) for k, v in jax.eval_shape(_flat, shapes).items()}
    replicated = next(iter(places.values())).update(spec=jax.P())
    expected[CHECKSUM] = jax.ShapeDtypeStruct((), jnp.uint32, sharding=replicated)
    stored = dict(ocp.load(path.resolve(), expected))
    if stored.pop(CHECKSUM) != _checksum(stored):
        raise ValueError("its arrays do not match their checksum")

    def leaf(path: tuple, like: Any) -> jax.Array:
        value = stored[_name(path)]
        return jax.random.wrap_key_data(value) if _is_key(like) else value

    return jax.tree_util.tree_map_with_path(leaf, shapes)


def restore(folder: Path, shapes: PyTree) -> tuple[int, PyTree]:
    """The newest checkpoint that can be read, and its step."""
    reason = "there is none yet"
    for step in saved_steps(folder):
        try:
            return step, _load(folder / str(step), shapes)
        except Exception as error:  # Orbax and TensorStore report damage in many types.
            reason = " ".join(str(error).split())[:200]
            logger.warning("the checkpoint of step %d cannot be read: %s", step, reason)
    raise RunError(f"{folder} holds no readable checkpoint: {reason}")


def set_aside_after(folder: Path, step: int) -> None:
    """Move the unreadable checkpoints after `step` out of the way, deleting nothing."""
    for later in saved_steps(folder):
        if later > step:
            aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=folder.parent))
            (folder / str(later)).rename(aside / str(later))
