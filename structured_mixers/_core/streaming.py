"""Where a stream stands, and how a new chunk joins what came before it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import export
from jax.typing import DTypeLike
from jaxtyping import Array, Int

from structured_mixers._core import arrays, checks, segments

Batch = int | tuple[int, ...]

# A count that passes this steps back by half of it, which is beyond any kernel's reach.
MOST_COUNTED = 2**30


class Cursor(NamedTuple):
    """The id of each row's last token, and how many tokens its run has had, up to a limit."""

    segment: Int[Array, "*batch"]
    count: Int[Array, "*batch"]  # type: ignore[assignment]


class State(NamedTuple):
    """What a causal operation remembers. Every array leads with the batch axes."""

    memory: Array
    cursor: Cursor


class Chunk(NamedTuple):
    ids: Int[Array, "*batch length"]
    positions: Int[Array, "*batch length"]  # Counted from each sequence's start, in any chunk.
    cursor: Cursor  # After the chunk.


def init_state(batch: Batch, memory: tuple[int, ...], dtype: DTypeLike) -> State:
    shape = batch if isinstance(batch, tuple) else (batch,)
    for size in shape:
        if not export.is_symbolic_dim(size):
            checks.count("batch", size)
    cursor = Cursor(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, jnp.int32))
    return State(jnp.zeros(shape + memory, dtype), cursor)


def check(state: State, x: Array, memory: tuple[int, ...]) -> None:
    """Require a state made for this batch and operation, in a dtype that can hold `x`."""
    checks.require(isinstance(state, State), "state", type(state), "the result of init_state")
    shape, dtype = x.shape[:-2] + memory, arrays.working_dtype(x, state.memory)
    got = f"memory of shape {state.memory.shape}"
    checks.require(state.memory.shape == shape, "state", got, f"memory of shape {shape}")
    holds = state.memory.dtype in (dtype, x.dtype)
    checks.require(holds, "state", state.memory.dtype, f"a state made with dtype={dtype}")


def read(cursor: Cursor, segment_ids: Any, x: Array, period: int = 1) -> Chunk:
    """Place the chunk `x`. Without ids it continues each row's sequence, or starts one.

    However long a sequence runs, its positions stay right modulo `period`.
    """
    ids = segments.check(segment_ids, x)
    if ids is None:
        ids = jnp.broadcast_to(jnp.maximum(cursor.segment, 1)[..., None], x.shape[:-1])
    ids = segments.as_int32(ids)
    positions = segments.positions(ids)
    in_first_run = positions == jnp.broadcast_to(
        jnp.arange(ids.shape[-1], dtype=jnp.int32), ids.shape
    )
    continues = in_first_run & (ids == cursor.segment[..., None])
    count = cursor.count - jnp.where(
        cursor.count > MOST_COUNTED, MOST_COUNTED // 2 // period * period, 0
    )
    positions += jnp.where(continues, count[..., None], 0)
    return Chunk(ids, positions, Cursor(ids[..., -1], positions[..., -1] + 1))


def ids_with_history(cursor: Cursor, chunk: Chunk, history: int) -> Int[Array, "*batch window"]:
    """Ids for `history` remembered tokens and the chunk. Earlier sequences count as padding."""
    remembered = jnp.where(_in_sequence(cursor, history), cursor.segment[..., None], 0)
    return jnp.concatenate([remembered, chunk.ids], axis=-1)


def latest_sequence(tokens: Array, cursor: Cursor) -> Array:
    """`tokens[..., length, channels]`, which end at the cursor, with earlier sequences zeroed."""
    return jnp.where(_in_sequence(cursor, tokens.shape[-2])[..., None], tokens, 0)


def _in_sequence(cursor: Cursor, history: int) -> Array:
    age = jnp.broadcast_to(jnp.arange(history, 0, -1, jnp.int32), (*cursor.count.shape, history))
    return age <= cursor.count[..., None]
