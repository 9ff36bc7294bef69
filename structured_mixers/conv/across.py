"""What chunks pass to other chunks: a DFT leaves one short convolution over chunks per frequency.

Row m of `pairs` holds the 2 * chunk lags that join chunks m - ahead apart.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from structured_mixers.conv import twisted
from structured_mixers.conv.problem import Ids, Target, matmul

Chunks = Float[Array, "chunk chunks *columns"]
Pairs = Float[Array, "distances lags"]
Spectra = Complex[Array, "chunks columns frequencies"]
Solver = Callable[[Array, Array, Ids | None, int], Array]


def by_matmuls(
    sources: Chunks, pairs: Pairs, ids: Ids | None, ahead: int, target: Target, solve: Solver
) -> Chunks:
    """A DFT at odd half-frequencies, of which exactly `chunk` are needed.

    Gauss's three-multiplication product keeps every array real, so the convolution over chunks is
    a smaller problem for `solve`.
    """
    chunk = len(sources)
    angle = np.pi * np.outer(np.arange(chunk) + 0.5, np.arange(-chunk, chunk)) / chunk
    real, imag = np.cos(angle), -np.sin(angle)

    def times(matrix: np.ndarray, x: Array) -> Array:
        return matmul(jnp.asarray(matrix, x.dtype), x, target)

    responses = times(np.concatenate([real, imag - real, real + imag]), pairs.T)[:, None, :]
    real, imag = real[:, chunk:], imag[:, chunk:]
    spectra = times(np.concatenate([real + imag, real, imag]), sources)
    products = jax.vmap(lambda z, response: solve(z, response, ids, ahead))(spectra, responses)
    return times(np.concatenate([real + imag, imag, -real]).T / chunk, products)


def by_fft(sources: Chunks, pairs: Pairs, ids: Ids | None, ahead: int) -> Chunks:
    """Frequency goes last and every distance is one multiply-add, so there should be few."""
    chunk, count = sources.shape[:2]
    wrapped = jnp.concatenate([pairs[:, chunk:], -pairs[:, :chunk]], axis=1)
    signal = jnp.moveaxis(sources, 0, -1)
    spectra = twisted.transform(signal, chunk).reshape(count, -1, chunk)
    responses, distances = twisted.transform(wrapped, chunk), jnp.arange(len(pairs)) - ahead
    total = _sum_over_distances(spectra, responses, distances, ids).reshape(signal.shape)
    return jnp.moveaxis(twisted.inverse(total, chunk), -1, 0)


def _delayed(spectra: Spectra, distance: Array, ids: Ids | None) -> Spectra:
    """A gather fuses into one vectorised loop, which a padded slice does not."""
    wanted = jnp.arange(len(spectra)) - distance
    source = jnp.clip(wanted, 0, len(spectra) - 1)
    joined = source == wanted
    if ids is not None:
        joined &= ids.target == ids.source[source]
    taken = spectra.at[source].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.where(joined[:, None, None], taken, 0)


@jax.custom_vjp
def _sum_over_distances(
    spectra: Spectra, responses: Array, distances: Array, ids: Ids | None
) -> Spectra:
    """JAX's own gradient would scatter, into a new array for each distance."""
    terms = (
        response[None, None] * _delayed(spectra, distance, ids)
        for response, distance in zip(responses, distances, strict=True)
    )
    return functools.reduce(jnp.add, terms)


def _sum_backward(saved: tuple, cotangent: Spectra) -> tuple:
    spectra, responses, distances, ids = saved
    swapped = None if ids is None else Ids(ids.source, ids.target)
    d_spectra = _sum_over_distances(cotangent, responses, -distances, swapped)

    def d_response(distance: Array) -> Array:
        products = cotangent * _delayed(spectra, distance, ids)
        ones = jnp.ones(products.shape[:2], products.dtype)
        return jnp.tensordot(ones, products, precision="highest")

    return d_spectra, lax.map(d_response, distances), None, None


_sum_over_distances.defvjp(lambda *given: (_sum_over_distances(*given), given), _sum_backward)
