"""How time grows with length: one long sequence beside the same tokens as ten short ones."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from structured_mixers import bidiagonal, causal_conv, toeplitz
from structured_mixers.benchmarks.case import DEFAULT, Case, Contender, Size, normal
from structured_mixers.benchmarks.conv_cases import log_spectra

PARTS = 10
SIZE = Size(1, 40_960, 32, 2)


def _case(name: str, function: Callable, parameters: Callable) -> Case:
    def in_parts(x: Any, *rest: Any) -> Any:
        return function(x.reshape(PARTS, -1, SIZE.channels), *rest).reshape(x.shape)

    return Case(
        f"ten times the length, {name}, {SIZE}",
        lambda rng: (SIZE.x(rng), parameters(rng)),
        [Contender(DEFAULT, function, ours=True), Contender("ten short sequences", in_parts)],
        differentiable=2,
        tolerance=None,
    )


def cases() -> Iterator[Case]:
    for taps in (17, 257, SIZE.length):
        yield _case(f"{taps} taps", causal_conv, lambda rng, n=taps: normal(rng, SIZE.heads, n))
    yield _case(
        "toeplitz, causal, K=32",
        lambda x, c: toeplitz.apply(x, np.zeros(SIZE.heads, np.float32), c, causal=True),
        lambda rng: log_spectra(rng, SIZE.heads, 32)[1],
    )
    yield _case(
        "bidiagonal, p=8, input gates",
        lambda x, logits: bidiagonal.apply(
            x, jax.nn.sigmoid(logits).reshape(*x.shape[:2], SIZE.heads, -1), None
        ),
        lambda rng: normal(rng, SIZE.length, SIZE.heads, 8),
    )
