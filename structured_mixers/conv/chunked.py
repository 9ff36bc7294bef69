"""Long kernels: a DFT within each chunk leaves a short convolution over chunks per frequency.

A chunk reaches itself only through a triangular block, never through the DFT, so the result is
causal bit for bit. Gauss's three-multiplication product keeps every array real, which lets the
convolution over chunks be the same problem again at a smaller size.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from structured_mixers.conv.problem import (
    Ids,
    Signal,
    Target,
    Weights,
    join_time,
    matmul,
    over_columns,
    pad_time,
    split_time,
)

Solver = Callable[[Array, Array, Ids | None, int], Array]

LARGEST_MATMUL_DFT = 128


class _MatmulDFT:
    """The transform of size 2 * chunk at odd half-frequencies, where exactly `chunk` are needed."""

    def __init__(self, chunk: int, target: Target) -> None:
        angle = np.pi * np.outer(np.arange(chunk) + 0.5, np.arange(-chunk, chunk)) / chunk
        self.real, self.imag = np.cos(angle), -np.sin(angle)
        self.chunk, self.target = chunk, target

    def _times(self, matrix: np.ndarray, x: Array) -> Array:
        return matmul(jnp.asarray(matrix, x.dtype), x, self.target)

    def signal(self, x: Array) -> Array:
        real, imag = self.real[:, self.chunk :], self.imag[:, self.chunk :]
        return self._times(np.concatenate([real + imag, real, imag]), x)

    def kernel(self, taps: Array) -> Array:
        real, imag = self.real, self.imag
        return self._times(np.concatenate([real, imag - real, real + imag]), taps)

    def inverse(self, products: Array) -> Array:
        real, imag = self.real[:, self.chunk :], self.imag[:, self.chunk :]
        return self._times(np.concatenate([real + imag, imag, -real]).T / self.chunk, products)


class _FastDFT:
    """The same three maps through rfft, for chunks too long for a matrix."""

    def __init__(self, chunk: int) -> None:
        self.chunk = chunk

    def signal(self, x: Array) -> Array:
        z = jnp.fft.rfft(x, 2 * self.chunk, axis=0)
        return jnp.concatenate([z.real + z.imag, z.real, z.imag])

    def kernel(self, taps: Array) -> Array:
        z = jnp.fft.rfft(jnp.roll(taps, self.chunk, axis=0), axis=0)
        return jnp.concatenate([z.real, z.imag - z.real, z.real + z.imag])

    def inverse(self, products: Array) -> Array:
        both, to_imag, from_real = jnp.split(products, 3)
        z = jax.lax.complex(both - from_real, both + to_imag)
        return jnp.fft.irfft(z, 2 * self.chunk, axis=0)[: self.chunk]


def apply(
    x: Signal,
    weights: Weights,
    ids: Ids | None,
    ahead: int,
    chunk: int,
    target: Target,
    solve: Solver,
) -> Signal:
    """`solve(x, weights, ids, ahead)` takes the two smaller problems."""
    if ahead and ids is not None:
        # A chunk is joined to earlier and to later chunks through different sequences.
        future = jnp.pad(weights[:, :ahead][:, ::-1], ((0, 0), (1, 0)))
        flipped = Ids(ids.target[::-1], ids.source[::-1])
        from_future = apply(x[::-1], future, flipped, 0, chunk, target, solve)[::-1]
        return from_future + apply(x, weights[:, ahead:], ids, 0, chunk, target, solve)

    length = x.shape[0]
    dft = _MatmulDFT(chunk, target) if chunk <= LARGEST_MATMUL_DFT else _FastDFT(chunk)
    chunks = split_time(x, chunk).swapaxes(0, 1)
    count = chunks.shape[1]

    # Chunks d apart are joined by the lags (d - 1) * chunk + 1 ... (d + 1) * chunk - 1.
    chunks_ahead = -(-ahead // chunk)
    lags = split_time(pad_time(weights[0], (chunks_ahead + 1) * chunk - ahead, chunk - 1), chunk)
    pairs = jnp.concatenate([lags[:-1], lags[1:]], axis=1)[: chunks_ahead + count]
    if not ahead:
        pairs = pairs.at[0].set(0)
    responses = dft.kernel(pairs.T)[:, None, :]

    def across(sources: Array, chunk_ids: Ids | None) -> Array:
        convolve = jax.vmap(lambda z, response: solve(z, response, chunk_ids, chunks_ahead))
        return dft.inverse(convolve(dft.signal(sources), responses))

    if ahead:
        y = across(chunks, None)
    elif ids is None:
        y = across(chunks, None) + solve(chunks, weights[:, :chunk], None, 0)
    else:
        # A sequence that crosses a chunk edge is the last of one chunk and the first of the next.
        own, source = split_time(ids.target, chunk).T, split_time(ids.source, chunk).T
        leaving = jnp.where(over_columns(source == source[-1:], chunks), chunks, 0)
        arriving = across(leaving, Ids(own[0], source[-1]))
        within = jax.vmap(lambda z, inner: solve(z, weights[:, :chunk], inner, 0), 1, 1)
        y = jnp.where(over_columns(own == own[:1], chunks), arriving, 0)
        y += within(chunks, Ids(own, source))
    return join_time(y.swapaxes(0, 1), length)
