"""The lags of either form, by an FFT around a circle, and how much rounding they carry.

That rounding scales with the whole spectrum and reaches every lag, so it can swamp small ones.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact

from structured_mixers._core import arrays, checks, sharding
from structured_mixers.toeplitz import symbol

# The most rounding in a lag, relative to the largest of 1, the gain that f0 sets, and the lag.
TOLERANCE = 1e-3
RESOLVED = (
    "a kernel whose small lags outlast the rounding of its large ones "
    "(use smaller coefficients, a lower f0 or float64)"
)
# How far a circle may damp the last lag, in powers of e.
DAMPINGS = (0, 1, 2, 4, 8, 16, 32)
DAMPED_LAGS_PER_MODE = 32


class Kernel(NamedTuple):
    lags: Inexact[Array, "*batch length"]
    rounding: Float[Array, "*batch"]
    resolved: Bool[Array, "*batch"]


def norm(lags: Inexact[Array, "*batch length"]) -> Float[Array, "*batch"]:
    """Euclidean, without the overflow of squares and with no gradient."""
    sizes = jnp.abs(lax.stop_gradient(lags))
    peak = jnp.maximum(sizes.max(-1), jnp.finfo(sizes.dtype).tiny)
    return peak * jnp.sqrt(((sizes / peak[..., None]) ** 2).sum(-1))


def _damped(values: Array, decay: Array, first: int) -> Array:
    return values * jnp.exp(-decay * symbol.index(values, first)).astype(values.dtype)


def _least_rounding_decay(c: Array, length: int) -> Float[Array, "*batch 1"]:
    """The circle of radius e^-decay hides large lags beyond the length, and magnifies the last."""
    decays = jnp.asarray(DAMPINGS, c.real.dtype) / length

    def log_rounding(decay: Array) -> Array:
        log_norm = symbol.log_energy(_damped(c, decay, 1), 8 * c.shape[-1]) / 2
        return log_norm + decay * (length - 1)

    return decays[jax.vmap(log_rounding, out_axes=-1)(decays).argmin(-1, keepdims=True)]


@functools.partial(jax.jit, static_argnums=(2, 3))
def build(f0: Array, c: Array, length: int, causal: bool) -> Kernel:
    """Lags 0 ... length - 1 for checked arguments. They are NaN if they have aliased."""
    # Modes past the last lag cannot reach a causal kernel, and would only add rounding.
    c = c[..., :length] if causal else c
    modes, size = c.shape[-1], symbol.grid_size(c.shape[-1])
    decay = jnp.zeros_like(f0)[..., None]
    if causal and length < DAMPED_LAGS_PER_MODE * modes:
        decay = _least_rounding_decay(lax.stop_gradient(c), length)
        c = _damped(c, decay, 1)
    exponent = symbol.series(c, size) if causal else symbol.centred_log_spectrum(c, size)
    # expm1 keeps the rounding in proportion to c, and c = 0 gives exactly the identity.
    lags = jnp.fft.fft(jnp.expm1(exponent))[..., : size if causal else size // 2] / size
    lags = lags.at[..., 0].set(1 if causal else 1 + lags[..., 0].real.astype(lags.dtype))
    decayed = symbol.has_decayed(lags, modes, jnp.abs(lags).max(-1))
    rounding = float(jnp.finfo(f0.dtype).eps) * norm(lags)

    lags = arrays.resize(lags if jnp.iscomplexobj(c) else lags.real, length)
    log_gain = f0 / 2 if causal else f0
    scales = jnp.exp(log_gain[..., None] + decay * symbol.index(lags))
    lags = checks.nan_unless(decayed, lags * scales.astype(lags.dtype))
    rounding *= lax.stop_gradient(scales[..., -1])
    smallest = jnp.maximum(jnp.abs(lags).min(-1), jnp.exp(jnp.maximum(log_gain, 0)))
    return Kernel(lags, rounding, rounding <= TOLERANCE * smallest)


def _resolved_lags(f0: ArrayLike, c: ArrayLike, length: int, causal: bool) -> Array:
    checks.count("length", length)
    kernel = build(*symbol.check(f0, c), length, causal)
    checks.domain(kernel.resolved, "c", RESOLVED)
    return checks.nan_unless(kernel.resolved, kernel.lags)


@sharding.on_any_mesh
def column(f0: ArrayLike, c: ArrayLike, length: int) -> Inexact[Array, "*batch length"]:
    """The first column of the positive-definite T: Fourier coefficients 0 ... length - 1 of e^f."""
    return _resolved_lags(f0, c, length, False)


@sharding.on_any_mesh
def causal_kernel(f0: ArrayLike, c: ArrayLike, length: int) -> Inexact[Array, "*batch length"]:
    """Power-series coefficients of exp(f0 / 2 + sum_k c_k z^k), whose squared modulus is e^f."""
    return _resolved_lags(f0, c, length, True)


def two_way(first_column: Array) -> Array:
    """Lags -(n - 1) ... n - 1 of the Hermitian matrix with this first column."""
    return jnp.concatenate([jnp.conj(first_column[..., :0:-1]), first_column], axis=-1)
