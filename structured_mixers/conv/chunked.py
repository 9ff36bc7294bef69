"""Long kernels: chunks reach each other through a DFT, and themselves through a triangular block.

A chunk's own transform never reaches it, so the result is causal bit for bit.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from structured_mixers.conv.across import Chunks, Pairs, Solver
from structured_mixers.conv.problem import (
    Ids,
    Signal,
    Weights,
    join_time,
    over_columns,
    pad_time,
    split_time,
)


def apply(
    x: Signal,
    weights: Weights,
    ids: Ids | None,
    ahead: int,
    chunk: int,
    across: Callable[[Chunks, Pairs, Ids | None, int], Array],
    solve: Solver,
) -> Signal:
    """`across` joins the chunks, and `solve` takes the smaller problem within each."""
    if ahead and ids is not None:
        # A chunk is joined to earlier and to later chunks through different sequences.
        future = jnp.pad(weights[:, :ahead][:, ::-1], ((0, 0), (1, 0)))
        flipped = Ids(ids.target[::-1], ids.source[::-1])
        from_future = apply(x[::-1], future, flipped, 0, chunk, across, solve)[::-1]
        return from_future + apply(x, weights[:, ahead:], ids, 0, chunk, across, solve)

    length = x.shape[0]
    chunks = split_time(x, chunk).swapaxes(0, 1)
    count = chunks.shape[1]

    # Chunks d apart are joined by the lags (d - 1) * chunk + 1 ... (d + 1) * chunk - 1.
    chunks_ahead = -(-ahead // chunk)
    lags = split_time(pad_time(weights[0], (chunks_ahead + 1) * chunk - ahead, chunk - 1), chunk)
    pairs = jnp.concatenate([lags[:-1], lags[1:]], axis=1)[: chunks_ahead + count]
    if not ahead:
        pairs = pairs.at[0].set(0)

    if ahead:
        y = across(chunks, pairs, None, chunks_ahead)
    elif ids is None:
        y = across(chunks, pairs, None, 0) + solve(chunks, weights[:, :chunk], None, 0)
    else:
        # A sequence that crosses a chunk edge is the last of one chunk and the first of the next.
        own, source = split_time(ids.target, chunk).T, split_time(ids.source, chunk).T
        leaving = jnp.where(over_columns(source == source[-1:], chunks), chunks, 0)
        arriving = across(leaving, pairs, Ids(own[0], source[-1]), 0)
        within = jax.vmap(lambda z, inner: solve(z, weights[:, :chunk], inner, 0), 1, 1)
        y = jnp.where(over_columns(own == own[:1], chunks), arriving, 0)
        y += within(chunks, Ids(own, source))
    return join_time(y.swapaxes(0, 1), length)
