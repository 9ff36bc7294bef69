"""Shapes drawn from a seed, each beside every method of ours that suits it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from structured_mixers.benchmarks.bidiagonal_cases import bidiagonal_case
from structured_mixers.benchmarks.case import Case, Size
from structured_mixers.benchmarks.conv_cases import conv_case, toeplitz_case

TARGETS = {"forward_target": 1, "backward_target": 1}


def cases(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    def size(**fixed: Any) -> Size:
        heads = between(2, 12)
        drawn = Size(between(2, 12), between(200, 3000) | 1, heads * 8 * between(1, 4), heads)
        return dataclasses.replace(drawn, **fixed)

    def conv(size: Size, taps: int) -> Case:
        methods = ["direct", "blocked"] * (taps <= 1024) + ["chunked"] * (taps > 64)
        return conv_case(size, taps, tuple(methods), **TARGETS)

    def bidiagonal(size: Size, gates: str) -> Case:
        return bidiagonal_case(size, between(1, 12), gates, ("blocked", "sweep"), **TARGETS)

    width = 8 * between(4, 24)
    depthwise = {"channels": width, "heads": width}
    long = {"batch": 1, "length": 65536, "channels": 32, "heads": 2}
    yield conv(size(), 3)
    yield conv(size(**depthwise), 4)
    yield conv(size(**depthwise), between(10, 200))
    yield conv(size(batch=1), between(10, 200))
    yield conv(size(heads=1), between(10, 200))
    yield conv(size(dtype="bfloat16"), between(10, 200))
    yield conv(size(packed=True), between(5, 32))
    yield conv(size(mapped=True), between(10, 200))
    yield conv(size(**depthwise, length=1021), 1021)
    yield conv(size(**long), between(10, 200))
    yield conv(size(**long), 65536)
    for drawn, causal in ((size(), True), (size(batch=1), False), (size(**long), False)):
        methods = ("chunked",) if causal else ("chunked", "fft")
        yield toeplitz_case(drawn, between(4, 48), causal, methods, **TARGETS)
    yield bidiagonal(size(), "shared")
    yield bidiagonal(size(**depthwise), "shared")
    yield bidiagonal(size(batch=1), "input")
    yield bidiagonal(size(packed=True), "shared")
    yield bidiagonal(size(**long), "position")
