"""The zero-mean stationary Gaussian process with log-spectrum f, whose covariance is T."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray
from scipy.fft import next_fast_len

from structured_mixers._core import Precision, arrays, checks, segments, sharding
from structured_mixers.conv import METHODS
from structured_mixers.toeplitz import inverse, kernels, product, symbol
from structured_mixers.toeplitz.logdet import logdet, packed_volume

# The density sums over all frequencies, and only the weakest are solved this badly.
SOLVE_TOLERANCE = 1e-2


@sharding.on_any_mesh
def log_likelihood(
    y: ArrayLike,
    f0: ArrayLike,
    c: ArrayLike,
    *,
    segment_ids: ArrayLike | None = None,
    method: str = "auto",
    precision: Precision = None,
) -> Float[Array, "*batch channels"]:
    """The log-density of each channel of `y[..., length, channels]`, in at least float32.

    Packed sequences are independent and their log-densities add; padding counts for nothing.
    If `y` or `c` is complex, the process is circularly symmetric complex.
    """
    y, f0, c = product.check_operands("y", y, f0, c)
    checks.option("method", method, METHODS)
    ids = segments.check(segment_ids, y)
    y = segments.clear_padding(y.astype(arrays.working_dtype(y, c)), ids)
    options = False, method, precision, inverse.MAX_ITERATIONS, SOLVE_TOLERANCE
    whitened = inverse.solve_within(y, f0, c, ids, *options)
    # The Gaussian's constant is one more factor of the spectrum.
    shifted = f0 + math.log(math.pi if jnp.iscomplexobj(y) else 2 * math.pi)
    if ids is None:
        volume = jnp.expand_dims(logdet(shifted, c, y.shape[-2]), range(y.ndim - 2))
    else:
        volume = _packed_logdet(shifted, c, ids)
    total = (jnp.conj(y) * whitened).real.sum(-2) + volume.repeat(y.shape[-1] // len(c), axis=-1)
    return -total if jnp.iscomplexobj(y) else -total / 2


@jax.jit
def _packed_logdet(f0: Array, c: Array, ids: Array) -> Float[Array, "*batch heads"]:
    length = ids.shape[-1]
    positions = jnp.where(ids > 0, segments.positions(ids), length).reshape(-1, length)
    counts = jax.vmap(functools.partial(jnp.bincount, length=length + 1))(positions)
    counts = counts[:, None, :length].astype(f0.dtype)
    volume = counts.sum(-1) * f0[None] + packed_volume(c[None], counts)
    return volume.reshape(*ids.shape[:-1], len(c))


@sharding.on_any_mesh
def sample(
    key: PRNGKeyArray, f0: ArrayLike, c: ArrayLike, shape: tuple[int, ...]
) -> Inexact[Array, "*batch length channels"]:
    """Independent draws of shape `[..., length, channels]`, exact from the first position.

    They are differentiable in f0 and c, and circularly symmetric complex if c is complex.
    """
    checks.require(jnp.ndim(c) == 2, "c", f"shape {jnp.shape(c)}", "shape [heads, modes]")
    f0, c = symbol.check(f0, c)
    fits = len(shape) >= 2 and min(shape) > 0 and shape[-1] % len(c) == 0
    checks.require(fits, "shape", shape, f"[..., length, channels divisible by {len(c)} heads]")
    return _sample(key, f0, c, tuple(shape))


@functools.partial(jax.jit, static_argnums=3)
def _sample(key: Array, f0: Array, c: Array, shape: tuple[int, ...]) -> Array:
    # T is a corner of the circulant with eigenvalues e^f, once the circle outlasts the kernel.
    *batch, length, channels = shape
    heads, modes = c.shape
    size = next_fast_len(length + symbol.grid_size(modes) // 2)
    amplitude = jnp.exp((f0[:, None] + symbol.centred_log_spectrum(c, size)) / 2)
    amplitude = checks.nan_unless(jnp.isfinite(kernels.build(f0, c, 1, False).lags), amplitude)
    noise = jax.random.normal(key, (math.prod(batch), heads, channels // heads, size), c.dtype)
    spectrum = jnp.fft.ifft(noise)
    draws = jnp.fft.fft(spectrum * amplitude[None, :, None].astype(spectrum.dtype))[..., :length]
    draws = draws if jnp.iscomplexobj(c) else draws.real
    return draws.reshape(*batch, channels, length).swapaxes(-1, -2)
