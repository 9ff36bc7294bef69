"""Convolution along the length axis, with one kernel per head."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Inexact

from structured_mixers import checks, segments
from structured_mixers.conv import engine
from structured_mixers.conv.methods import METHODS
from structured_mixers.conv.problem import Precision

HIGHEST = lax.Precision.HIGHEST


def causal_conv(
    x: ArrayLike,
    kernel: ArrayLike,
    *,
    segment_ids: ArrayLike | None = None,
    method: str = "auto",
    precision: Precision = HIGHEST,
) -> Inexact[Array, "*batch length channels"]:
    """y[t] = sum_k kernel[k] x[t - k], causal bit for bit with every method but "fft".

    Args:
        x: `[..., length, channels]`.
        kernel: `[heads, taps]`. Each head serves an equal, contiguous group of channels.
        segment_ids: `[..., length]`; 0 is padding and each run of equal ids is its own sequence.
        method: "auto", "direct", "blocked", "chunked" or "fft".
        precision: of the matrix products. The default is full float32 on every device.
    """
    return convolve(x, kernel, ahead=0, segment_ids=segment_ids, method=method, precision=precision)


def convolve(
    x: ArrayLike,
    kernel: ArrayLike,
    *,
    ahead: int,
    segment_ids: ArrayLike | None = None,
    method: str = "auto",
    precision: Precision = HIGHEST,
) -> Inexact[Array, "*batch length channels"]:
    """y[t] = sum_k kernel[k] x[t - k + ahead]: like `causal_conv`, but reading both ways."""
    kernel = check_kernel(kernel)
    x = checks.activations("x", x, kernel.shape[0])
    checks.count("ahead", ahead, 0, kernel.shape[1] - 1)
    checks.option("method", method, METHODS)
    weights = kernel.reshape((1,) * (x.ndim - 1) + kernel.shape)
    return banded_product(x, weights, segments.check(segment_ids, x), ahead, method, precision)


def check_kernel(value: ArrayLike) -> Inexact[Array, "heads taps"]:
    kernel = checks.parameter("kernel", value, allow_complex=True)
    shaped = kernel.ndim == 2 and kernel.size > 0
    checks.require(shaped, "kernel", f"shape {kernel.shape}", "shape [heads >= 1, taps >= 1]")
    return kernel


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def banded_product(
    x: Inexact[Array, "*batch length channels"],
    weights: Inexact[Array, "*#batch #length heads taps"],
    ids: Array | None,
    ahead: int,
    method: str,
    precision: Precision,
    reaches: tuple[int, ...] = (),
    rung: Array | int = 0,
) -> Inexact[Array, "*batch length channels"]:
    """`engine.product` for checked arguments, which may be complex."""
    length, heads = x.shape[-2], weights.shape[-2]
    unreachable = max(0, ahead - length + 1)
    weights = weights[..., unreachable : ahead + length]
    runs = None if ids is None else segments.runs(ids)

    def real_product(x: Array, weights: Array) -> Array:
        return engine.product(
            x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads),
            weights.astype(checks.working_dtype(x, weights)),
            runs,
            ahead=ahead - unreachable,
            method=method,
            precision=precision,
            reaches=reaches,
            rung=rung,
        ).reshape(x.shape)

    def times_real(weights: Array) -> Array:
        if jnp.iscomplexobj(x):
            return lax.complex(real_product(x.real, weights), real_product(x.imag, weights))
        return real_product(x, weights)

    if not jnp.iscomplexobj(weights):
        return times_real(weights)
    x = x.astype(checks.working_dtype(x))
    complex_dtype = jnp.result_type(x, 1j)
    real, imag = (times_real(part).astype(complex_dtype) for part in (weights.real, weights.imag))
    return real + 1j * imag
