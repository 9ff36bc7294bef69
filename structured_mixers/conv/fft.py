"""Convolution of real signals through complex FFTs of half their size.

Modulo z^n - i, the two halves of a real signal of length 2n become real and imaginary parts, and
a twist by a root of i turns that into a circular convolution. The twists fuse with the padding.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float
from scipy.fft import next_fast_len

from structured_mixers._core import arrays, platform, sharding
from structured_mixers.conv.problem import Signal, Target, Weights


def _twist(like: Array) -> Array:
    size = like.shape[-1]
    roots = jnp.asarray(np.exp(0.5j * np.pi * np.arange(size) / size), like.dtype)
    return jnp.broadcast_to(roots, like.shape)


def transform(x: Float[Array, "*batch time"], size: int) -> Complex[Array, "*batch size"]:
    """Of `x` zero-filled to 2 * size. Products of transforms wrap around with a change of sign."""
    x = x.astype(arrays.working_dtype(x))
    folded = lax.complex(arrays.resize(x[..., :size], size), arrays.resize(x[..., size:], size))
    return jnp.fft.fft(folded * _twist(folded))


def inverse(z: Complex[Array, "*batch size"], length: int) -> Float[Array, "*batch length"]:
    """The first `length` values of the signal."""
    folded = jnp.fft.ifft(z) * _twist(z).conj()
    return jnp.concatenate([folded.real, folded.imag], -1)[..., :length]


def apply(x: Signal, weights: Weights, ahead: int, target: Target) -> Signal:
    """One transform of the whole sequence. Rounding spreads every input over every output."""

    def whole(array: Array) -> Array:
        if target.one_device:
            return array
        return platform.choose(array, cpu=sharding.unsplit, default=lambda array: array)

    length, taps, x, weights = len(x), weights.shape[1], whole(x), whole(weights)
    size = next_fast_len(-(-(length + max(ahead, taps - 1 - ahead)) // 2), real=True)
    wrapped = jnp.concatenate(
        [arrays.resize(weights[0, ahead:], 2 * size - ahead), -weights[0, :ahead]]
    )
    spectrum = transform(jnp.moveaxis(x, 0, -1), size)
    y = inverse(spectrum * jnp.broadcast_to(transform(wrapped, size), spectrum.shape), length)
    return whole(jnp.moveaxis(y, -1, 0).astype(x.dtype))
