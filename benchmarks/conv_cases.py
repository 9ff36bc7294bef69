"""`causal_conv` and `toeplitz.apply`."""

import functools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from structured_mixers import causal_conv, toeplitz
from structured_mixers.benchmarks import conv_peers
from structured_mixers.benchmarks.case import (
    TABLE_SIZES,
    Case,
    Contender,
    Size,
    normal,
    ours,
    too_slow,
)

QUICK_DECAY_SCALE = 0.1  # Up to this, a Toeplitz kernel takes its shortest reach.


def conv_case(size: Size, taps: int, methods: tuple[str, ...] = (), **targets: Any) -> Case:
    def convolve(method: str, x: Any, kernel: Any, ids: Any = None) -> Any:
        return causal_conv(x, kernel, segment_ids=ids, method=method)

    work = size.elements * taps
    peers = [
        Contender("JAX rfft", conv_peers.jax_rfft),
        Contender("JAX rfft in place", conv_peers.jax_rfft_in_place),
        Contender("torch rfft", conv_peers.torch_rfft, "torch"),
        Contender("torch conv1d", conv_peers.torch_conv1d, "torch", not_run=too_slow(work, 6e8)),
        Contender("lax.conv", conv_peers.lax_conv, not_run=too_slow(work, 1.5e8)),
    ]
    if size.dtype == "float32":
        peers.append(Contender("SciPy oaconvolve", conv_peers.scipy_overlap_add, "numpy"))
    if size.packed:
        peers = [Contender("JAX masked shifts", conv_peers.jax_masked_shifts)]
    return Case(
        f"causal_conv, {taps} taps, {size}",
        lambda rng: (size.x(rng), normal(rng, size.heads, taps), *size.ids(rng)),
        [*ours(convolve, methods, size), *peers],
        differentiable=2,
        tolerance=size.tolerance,
        **targets,
    )


def _peer_kernel(xp: Any, f0: Any, c: Any, length: int, causal: bool) -> tuple[Any, int]:
    """The kernel and how far it reads ahead, with `xp` either `jax.numpy` or `torch`."""
    size = max(2 * length, 32 * c.shape[1])
    series = xp.fft.rfft(xp.concatenate([f0[:, None] / 2, c], 1), size)
    if causal:
        return xp.fft.irfft(xp.exp(series), size)[:, :length], 0
    column = xp.fft.irfft(xp.exp(2 * series.real), size)
    return xp.concatenate([column[:, size - length + 1 :], column[:, :length]], 1), length - 1


def torch_column(f0: Any, c: Any, length: int) -> Any:
    import torch

    return _peer_kernel(torch, f0, c, length, False)[0][:, length - 1 :]


def jax_column(f0: Any, c: Any, length: int) -> Any:
    return _peer_kernel(jnp, f0, c, length, False)[0][:, length - 1 :]


def _jax_toeplitz(x: Any, f0: Any, c: Any, causal: bool) -> Any:
    return conv_peers.jax_rfft(x, *_peer_kernel(jnp, f0, c, x.shape[1], causal))


def _torch_toeplitz(x: Any, f0: Any, c: Any, causal: bool) -> Any:
    import torch

    return conv_peers.torch_rfft(x, *_peer_kernel(torch, f0, c, x.shape[1], causal))


def _linear_operator(x: Any, f0: Any, c: Any) -> Any:
    from linear_operator.operators import ToeplitzLinearOperator

    batch, length, _ = x.shape
    columns = x.float().reshape(batch, length, len(c), -1).permute(2, 1, 0, 3)
    y = ToeplitzLinearOperator(torch_column(f0, c, length)) @ columns.flatten(2)
    return y.reshape(columns.shape).permute(2, 1, 0, 3).reshape(x.shape).to(x.dtype)


def log_spectra(
    rng: np.random.Generator, heads: int, modes: int, scale: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """f0 and c_k = u_k / k, with u of standard deviation `scale`."""
    k = np.arange(1, modes + 1, dtype=np.float32)
    return 0.1 * normal(rng, heads), scale * normal(rng, heads, modes) / k


def toeplitz_case(
    size: Size,
    modes: int,
    causal: bool,
    methods: tuple[str, ...] = (),
    scale: float = 0.5,
    **targets: Any,
) -> Case:
    def apply(method: str, x: Any, f0: Any, c: Any) -> Any:
        return toeplitz.apply(x, f0, c, causal=causal, method=method)

    peers = [
        Contender("JAX rfft", functools.partial(_jax_toeplitz, causal=causal)),
        Contender("torch rfft", functools.partial(_torch_toeplitz, causal=causal), "torch"),
    ]
    if not causal:
        peers.append(Contender("linear_operator", _linear_operator, "torch", "linear_operator"))
    return Case(
        f"toeplitz.apply, {'causal' if causal else 'symmetric'}, K={modes}, u~{scale}, {size}",
        lambda rng: (size.x(rng), *log_spectra(rng, size.heads, modes, scale)),
        [*ours(apply, methods, size), *peers],
        differentiable=3,
        # The dearest branch of the causal form is for steep kernels alone.
        branch=0 if scale <= QUICK_DECAY_SCALE else -1 - causal,
        tolerance=size.tolerance,
        **targets,
    )


def cases() -> Iterator[Case]:
    for size in TABLE_SIZES:
        for taps in (17, 65, 257):
            yield conv_case(size, taps, forward_target=1.5, backward_target=2.5)
        yield conv_case(size, size.length, backward_target=1.25)
    for size in TABLE_SIZES:
        for modes in (16, 64):
            for causal in (True, False):
                yield toeplitz_case(size, modes, causal, backward_target=2)
