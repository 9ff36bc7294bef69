"""Multiplication by the Toeplitz matrix, in its symmetric or its causal form."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Inexact, Int

from structured_mixers._core import Precision, arrays, checks, isolation, segments, sharding
from structured_mixers.conv import METHODS, banded_product
from structured_mixers.toeplitz import kernels, symbol

REACHES_PER_MODE = (4, 8)
# The most that skipped lags may hold, in units of rounding relative to the kernel's norm.
VALUE_TOLERANCE = 8
GRADIENT_TOLERANCE = 256


@sharding.on_any_mesh
def apply(
    x: ArrayLike,
    f0: ArrayLike,
    c: ArrayLike,
    *,
    causal: bool,
    max_lag: int | None = None,
    segment_ids: ArrayLike | None = None,
    method: str = "auto",
    precision: Precision = None,
) -> Inexact[Array, "*batch length channels"]:
    """T x along the length axis, with `f0[heads]` and `c[heads, modes]`.

    Args:
        causal: False gives the positive-definite T, which mixes both ways. True gives the
            lower-triangular matrix of `causal_kernel`.
        max_lag: drops longer lags, and with them the guarantee that T is positive definite.
        method: as in `causal_conv`. "auto" also skips the
            lags where it measures the kernel to be below rounding.
    """
    x, f0, c = check_operands("x", x, f0, c)
    checks.option("causal", causal, (True, False))
    checks.option("method", method, METHODS)
    if max_lag is not None:
        checks.count("max_lag", max_lag, 0)
    ids = segments.check(segment_ids, x)
    y, resolved = _apply(x, f0, c, ids, causal, max_lag, method, precision)
    checks.domain(resolved, "c", kernels.RESOLVED)
    return y


def check_operands(
    name: str, x: ArrayLike, f0: ArrayLike, c: ArrayLike
) -> tuple[Array, Array, Array]:
    shape = jnp.shape(c)
    checks.require(len(shape) == 2, "c", f"shape {shape}", "shape [heads, modes]")
    x, (f0, c) = checks.activations(name, x, shape[0]), symbol.check(f0, c)
    # Float64 input deserves a float64 kernel, whatever the parameters are stored in.
    return x, *symbol.check(f0.astype(arrays.working_dtype(f0, x.real)), c)


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _apply(
    x: Array,
    f0: Array,
    c: Array,
    ids: Array | None,
    causal: bool,
    max_lag: int | None,
    method: str,
    precision: Precision,
) -> tuple[Array, Array]:
    length = x.shape[-2] if max_lag is None else min(x.shape[-2], max_lag + 1)
    kernel = kernel_within(f0, c, length, causal)
    # Every two-way output holds the largest lag, so only causal ones can be swamped.
    resolved = kernel.resolved if causal else jnp.isfinite(kernel.lags).all(-1)
    lags = checks.nan_unless(resolved, kernel.lags)
    multiply = operator(lags, c.shape[-1], ids, causal, method, precision)
    return isolation.isolated(multiply, (x,), lags, ids, causal), resolved


def kernel_within(f0: Array, c: Array, length: int, causal: bool) -> kernels.Kernel:
    return kernels.build(f0, c, min(length, symbol.grid_size(c.shape[-1])), causal)


def operator(
    kernel: Array, modes: int, ids: Array | None, causal: bool, method: str, precision: Precision
) -> Callable[[Array], Array]:
    """The product with the matrix that has this first column."""
    lags = kernel.shape[-1]
    reaches = tuple(n * modes for n in REACHES_PER_MODE if 2 * n * modes < lags)
    reaches = reaches if method == "auto" else ()
    weights, ahead = (kernel, 0) if causal else (kernels.two_way(kernel), lags - 1)

    def within(reach: int, x: Array, weights: Array) -> Array:
        start = max(0, ahead - reach)
        kept = weights[:, start : ahead + reach + 1]
        return banded_product(x, kept, ids, ahead - start, method, precision)

    if not reaches:
        return lambda x: within(lags, x, weights)
    rung = _first_sufficient(lax.stop_gradient(kernel), reaches, modes)
    # Without a checkpoint, each branch would return its own copy of x for the gradient.
    branches = [
        jax.checkpoint(functools.partial(within, reach), prevent_cse=False)
        for reach in (*reaches, lags)
    ]
    return lambda x: lax.switch(rung, branches, x, weights)


def _first_sufficient(kernel: Array, reaches: tuple[int, ...], modes: int) -> Int[Array, ""]:
    """The index of the first reach beyond which every head's kernel is negligible."""
    magnitude = jnp.abs(kernel)
    energy = (magnitude / magnitude.max(-1, keepdims=True)) ** 2
    rounding = float(jnp.finfo(kernel.dtype).eps) ** 2 * energy.sum(-1)

    def negligible(reach: int, tolerance: int) -> Array:
        return checks.everywhere(energy[:, reach + 1 :].sum(-1) <= tolerance**2 * rounding)

    # The derivative in c_k is the kernel delayed by k lags, so it reaches up to `modes` further.
    enough = [
        negligible(reach, VALUE_TOLERANCE) & negligible(reach - modes, GRADIENT_TOLERANCE)
        for reach in reaches
    ]
    return jnp.argmax(jnp.array([*enough, True]))
