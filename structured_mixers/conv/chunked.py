"""Long kernels: chunks reach each other through a DFT, and themselves through a triangular block.

A chunk's own transform never reaches it, so the result is causal bit for bit. The DFT leaves one
short convolution over chunks for each frequency.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from structured_mixers._core import arrays, sharding
from structured_mixers.conv import blocked, direct, fft
from structured_mixers.conv.problem import Ids, Signal, Target, Weights, matmul
from structured_mixers.conv.select import Choice

Chunks = Float[Array, "chunk chunks *columns"]
# Row m holds the 2 * chunk lags that join chunks m - ahead apart.
Pairs = Float[Array, "distances lags"]


def apply(
    x: Signal,
    weights: Weights,
    ids: Ids | None,
    ahead: int,
    choice: Choice,
    target: Target,
    solve: Callable[[Array, Array, Ids | None], Array],
) -> Signal:
    """`solve` takes the smaller, causal problem within each chunk."""
    if ahead and ids is not None:
        # A chunk is joined to earlier and to later chunks through different sequences.
        future = arrays.pad(weights[:, :ahead][:, ::-1], 1, 0, 1)
        flipped = Ids(ids.target[::-1], ids.source[::-1])
        from_future = apply(x[::-1], future, flipped, 0, choice, target, solve)[::-1]
        return from_future + apply(x, weights[:, ahead:], ids, 0, choice, target, solve)

    chunk = choice.chunk
    chunks = arrays.split_time(x, chunk).swapaxes(0, 1)
    across = _by_fft if choice.by_fft else functools.partial(_by_matrix, choice.by_shifts, target)

    # Chunks d apart are joined by the lags (d - 1) * chunk + 1 ... (d + 1) * chunk - 1.
    chunks_ahead = -(-ahead // chunk)
    lags = arrays.pad(weights[0], (chunks_ahead + 1) * chunk - ahead, chunk - 1)
    lags = arrays.split_time(lags, chunk)
    pairs = jnp.concatenate([lags[:-1], lags[1:]], axis=1)[: chunks_ahead + chunks.shape[1]]
    if not ahead:
        pairs = arrays.pad(pairs[1:], 1, 0)

    if ahead:
        y = across(chunks, pairs, None, chunks_ahead)
    elif ids is None:
        y = across(chunks, pairs, None, 0) + solve(chunks, weights[:, :chunk], None)
    else:
        # A sequence that crosses a chunk edge is the last of one chunk and the first of the next.
        own, source = (arrays.split_time(v, chunk).T for v in ids)
        leaving = jnp.where(arrays.with_rank(source == source[-1:], chunks.ndim), chunks, 0)
        arriving = across(leaving, pairs, Ids(own[0], source[-1]), 0)
        within = jax.vmap(lambda z, inner: solve(z, weights[:, :chunk], inner), 1, 1)
        y = jnp.where(arrays.with_rank(own == own[:1], chunks.ndim), arriving, 0)
        y += within(chunks, Ids(own, source))
    return arrays.join_time(y.swapaxes(0, 1), len(x))


def _by_matrix(
    by_shifts: bool, target: Target, sources: Chunks, pairs: Pairs, ids: Ids | None, ahead: int
) -> Chunks:
    """A DFT at odd half-frequencies, of which exactly `chunk` are needed, in real arithmetic."""
    chunk, count, *columns = sources.shape
    angle = np.pi * np.outer(np.arange(chunk) + 0.5, np.arange(-chunk, chunk)) / chunk
    waves = np.stack([np.cos(angle), -np.sin(angle)], 1).reshape(2 * chunk, -1)
    dft = sharding.varying_like(jnp.asarray(waves, pairs.dtype), pairs)
    real, imag = jnp.unstack(
        arrays.einsum("fl,ml->fm", dft, pairs / chunk).reshape(chunk, 2, -1), axis=1
    )

    spectra = matmul(dft[:, chunk:], sources, target).reshape(chunk, 2, count, *columns)
    if by_shifts:
        joined = lax.complex(*jnp.unstack(spectra.astype(pairs.dtype), axis=1))
        responses = jnp.expand_dims(lax.complex(real, imag), range(1, joined.ndim))
        joined = direct.along(joined, responses, ids, ahead, 1)
        spectra = jnp.stack([joined.real, joined.imag], 1).astype(sources.dtype)
    else:

        def one_frequency(real: Array, imag: Array, z: Array) -> Array:
            a, b = (blocked.dense(part[None], count, ahead, ids) for part in (real, imag))
            return matmul(jnp.block([[a, -b], [b, a]]), z.reshape(2 * count, *columns), target)

        spectra = jax.vmap(one_frequency)(real, imag, spectra)
    return matmul(dft[:, chunk:].T, spectra.reshape(2 * chunk, count, *columns), target)


def _by_fft(sources: Chunks, pairs: Pairs, ids: Ids | None, ahead: int) -> Chunks:
    chunk = len(sources)
    wrapped = jnp.concatenate([pairs[:, chunk:], -pairs[:, :chunk]], axis=1)
    spectra = fft.transform(jnp.moveaxis(sources, 0, -1), chunk)
    responses = lax.broadcast_to_rank(fft.transform(wrapped, chunk).T, spectra.ndim + 1)
    total = fft.inverse(direct.along(spectra, responses, ids, ahead, 0), chunk)
    return jnp.moveaxis(total, -1, 0).astype(sources.dtype)
