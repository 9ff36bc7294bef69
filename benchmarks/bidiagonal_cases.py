"""`bidiagonal.apply`, against the factor-by-factor sweep."""

import functools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from structured_mixers import bidiagonal
from structured_mixers.benchmarks.case import TABLE_SIZES, Case, Contender, Size, ours


def _sweep(xp: Any, x: Any, lower: Any, upper: Any, ids: Any = None) -> Any:
    """`xp` is `jax.numpy` or `torch`. At either end the neighbour is the position itself."""
    h = x.reshape(*x.shape[:2], lower.shape[-2], -1)
    if ids is not None:
        joined = (ids[:, 1:] == ids[:, :-1])[..., None, None]
        lower = lower * xp.concatenate([joined[:, :1], joined], 1)
        upper = upper * xp.concatenate([joined, joined[:, -1:]], 1)
    for k in range(upper.shape[-1]):
        h = h + upper[..., k, None] * (xp.concatenate([h[:, 1:], h[:, -1:]], 1) - h)
    for k in reversed(range(lower.shape[-1])):
        h = h + lower[..., k, None] * (xp.concatenate([h[:, :1], h[:, :-1]], 1) - h)
    return h.reshape(x.shape)


def _torch_sweep(*arguments: Any) -> Any:
    import torch

    return _sweep(torch, *arguments)


def bidiagonal_case(
    size: Size, factors: int, gates: str, methods: tuple[str, ...] = (), **targets: Any
) -> Case:
    """`gates` is "shared", "position" or "input", as in the layer."""

    def apply(method: str, x: Any, lower: Any, upper: Any, ids: Any = None) -> Any:
        return bidiagonal.apply(x, lower, upper, segment_ids=ids, method=method)

    def inputs(rng: np.random.Generator) -> tuple:
        rows = {"shared": (1,), "position": (size.length,), "input": (size.batch, size.length)}
        both = rng.random((2, *rows[gates], size.heads, factors), np.float32)
        return size.x(rng), *both, *size.ids(rng)

    return Case(
        f"bidiagonal.apply, p=q={factors}, {gates} gates, {size}",
        inputs,
        [
            *ours(apply, methods, size),
            Contender("JAX sweep", functools.partial(_sweep, jnp)),
            Contender("torch sweep", _torch_sweep, "torch"),
        ],
        differentiable=3,
        tolerance=size.tolerance,
        **targets,
    )


def cases() -> Iterator[Case]:
    for size in TABLE_SIZES:
        for factors, target in ((4, 5), (16, 8)):
            yield bidiagonal_case(size, factors, "position", backward_target=target)
            yield bidiagonal_case(size, factors, "input", backward_target=2)
