"""Convolutions as users of JAX, PyTorch and SciPy write them, for `x[batch, length, channels]`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.signal
from jax import lax
from scipy.fft import next_fast_len


def _size(length: int, taps: int, ahead: int) -> int:
    return next_fast_len(length + max(ahead, taps - 1 - ahead), real=True)


def jax_rfft(x: Any, kernel: Any, ahead: int = 0) -> Any:
    """Length goes last, which on a CPU is faster than transforming the middle axis."""
    (batch, length, channels), (heads, taps) = x.shape, kernel.shape
    size = _size(length, taps, ahead)
    signal = x.astype(kernel.dtype).swapaxes(1, 2).reshape(batch, heads, -1, length)
    y = jnp.fft.irfft(jnp.fft.rfft(signal, size) * jnp.fft.rfft(kernel, size)[:, None], size)
    y = y[..., ahead : ahead + length].reshape(batch, channels, length)
    return y.swapaxes(1, 2).astype(x.dtype)


def jax_rfft_in_place(x: Any, kernel: Any, ahead: int = 0) -> Any:
    (batch, length, _), (heads, taps) = x.shape, kernel.shape
    size = _size(length, taps, ahead)
    spectrum = jnp.fft.rfft(x.astype(kernel.dtype).reshape(batch, length, heads, -1), size, 1)
    y = jnp.fft.irfft(spectrum * jnp.fft.rfft(kernel, size).T[None, :, :, None], size, 1)
    return y[:, ahead : ahead + length].reshape(x.shape).astype(x.dtype)


def torch_rfft(x: Any, kernel: Any, ahead: int = 0) -> Any:
    from torch import fft

    (batch, length, channels), (heads, taps) = x.shape, kernel.shape
    size = _size(length, taps, ahead)
    signal = x.float().transpose(1, 2).reshape(batch, heads, -1, length)
    y = fft.irfft(fft.rfft(signal, size) * fft.rfft(kernel, size)[:, None], size)
    y = y[..., ahead : ahead + length].reshape(batch, channels, length)
    return y.transpose(1, 2).to(x.dtype)


def lax_conv(x: Any, kernel: Any) -> Any:
    channels, (heads, taps) = x.shape[-1], kernel.shape
    filters = jnp.repeat(kernel[:, ::-1], channels // heads, axis=0).T[:, None].astype(x.dtype)
    return lax.conv_general_dilated(
        x,
        filters,
        (1,),
        [(taps - 1, 0)],
        dimension_numbers=("NWC", "WIO", "NWC"),
        feature_group_count=channels,
        precision="highest",
    )


def torch_conv1d(x: Any, kernel: Any) -> Any:
    from torch.nn import functional

    channels, (heads, taps) = x.shape[-1], kernel.shape
    filters = kernel.flip(1).repeat_interleave(channels // heads, 0)[:, None].to(x.dtype)
    padded = functional.pad(x.transpose(1, 2), (taps - 1, 0))
    return functional.conv1d(padded, filters, groups=channels).transpose(1, 2)


def scipy_overlap_add(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    signal = x.reshape(*x.shape[:2], len(kernel), -1)
    y = scipy.signal.oaconvolve(signal, kernel.T[None, :, :, None], axes=1)
    return y[:, : x.shape[1]].reshape(x.shape)


def jax_masked_shifts(x: Any, kernel: Any, ids: Any) -> Any:
    """Packed sequences rule out library convolutions, which leaves one masked shift per tap."""
    weights = jnp.repeat(kernel, x.shape[-1] // len(kernel), axis=0)

    def delayed(array: Any, lag: int) -> Any:
        return jnp.pad(array, ((0, 0), (lag, 0), (0, 0)))[:, : x.shape[1]]

    ids = ids[..., None]
    return sum(
        jnp.where(delayed(ids, lag) == ids, weights[:, lag] * delayed(x, lag), 0)
        for lag in range(kernel.shape[1])
    )
