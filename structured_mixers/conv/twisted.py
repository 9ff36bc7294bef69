"""Convolution of real signals through complex FFTs of half their size.

Modulo z^n - i, the two halves of a real signal of length 2n become real and imaginary parts, and
a twist by a root of i turns that into a circular convolution. On CPU this beats rfft.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float
from scipy.fft import next_fast_len

from structured_mixers.conv.problem import Signal, Weights


def _twist(like: Array) -> Array:
    size = like.shape[-1]
    roots = jnp.asarray(np.exp(0.5j * np.pi * np.arange(size) / size), like.dtype)
    return jnp.broadcast_to(roots, like.shape)


def transform(x: Float[Array, "*batch time"], size: int) -> Complex[Array, "*batch size"]:
    """Of `x` zero-filled to 2 * size. Products of transforms wrap around with a change of sign."""

    def filled(half: Array) -> Array:
        return jnp.pad(half, [(0, 0)] * (x.ndim - 1) + [(0, size - half.shape[-1])])

    folded = lax.complex(filled(x[..., :size]), filled(x[..., size:]))
    return jnp.fft.fft(folded * _twist(folded))


def inverse(z: Complex[Array, "*batch size"], length: int) -> Float[Array, "*batch length"]:
    """The first `length` values of the signal."""
    folded = jnp.fft.ifft(z) * _twist(z).conj()
    return jnp.concatenate([folded.real, folded.imag], -1)[..., :length]


def apply(x: Signal, weights: Weights, ahead: int) -> Signal:
    """One transform over the whole sequence, which is not causal bit for bit."""
    length, taps = x.shape[0], weights.shape[1]
    size = next_fast_len(-(-(length + max(ahead, taps - 1 - ahead)) // 2), real=True)
    lags = jnp.concatenate(
        [weights[0, ahead:], jnp.zeros_like(weights, shape=2 * size - taps), -weights[0, :ahead]]
    )
    spectrum = transform(jnp.moveaxis(x, 0, -1), size)
    y = inverse(spectrum * jnp.broadcast_to(transform(lags, size), spectrum.shape), length)
    return jnp.moveaxis(y, -1, 0)
