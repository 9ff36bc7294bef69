"""Circulant embedding with one rfft over the whole sequence.

Rounding spreads every input over every output, so this is not causal bit for bit.
"""

import jax.numpy as jnp
from scipy.fft import next_fast_len

from structured_mixers.conv.problem import Signal, Weights


def apply(x: Signal, weights: Weights, ahead: int) -> Signal:
    length, taps = x.shape[0], weights.shape[1]
    size = next_fast_len(max(taps, length + max(ahead, taps - 1 - ahead)), real=True)
    spectrum = jnp.fft.rfft(jnp.moveaxis(x, 0, -1), size)
    response = jnp.fft.rfft(weights[0], size).reshape((1,) * (x.ndim - 1) + (-1,))
    y = jnp.fft.irfft(spectrum * response, size)
    return jnp.moveaxis(y[..., ahead : ahead + length], -1, 0)
