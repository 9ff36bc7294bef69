"""The choice of method and chunk size for one head, from static shapes alone."""

import dataclasses
import math

from structured_mixers.conv import blocked, chunked, direct, fft
from structured_mixers.conv.problem import Ids, Precision, Signal, Weights

METHODS = ("auto", "direct", "blocked", "chunked", "fft")

DIRECT_TAPS = 8
NARROW_DIRECT_TAPS = 33
BLOCKED_TAPS = 384
NARROW_COLUMNS = 16
NARROW_CHUNKS = 16


@dataclasses.dataclass(frozen=True)
class Shape:
    length: int
    taps: int
    columns: int  # How many signals share one kernel and one set of segment ids.
    causal: bool
    packed: bool
    per_position: bool

    @property
    def narrow(self) -> bool:
        """Too few columns to pay for writing out matrices that only these columns use."""
        return self.columns < NARROW_COLUMNS


def choose(shape: Shape, for_weights: bool = False) -> str:
    """The method that "auto" stands for; docs/convolution.md states the rule."""
    if shape.taps <= (NARROW_DIRECT_TAPS if shape.narrow else DIRECT_TAPS) and not for_weights:
        return "direct"
    if shape.per_position or min(shape.taps, shape.length) <= BLOCKED_TAPS:
        return "blocked"
    if shape.narrow and not shape.packed and (for_weights or not shape.causal):
        return "fft"
    return "chunked"


def _power_of_two(size: float) -> int:
    return 2 ** max(0, math.ceil(math.log2(size)))


def block_size(shape: Shape) -> int:
    return min(max(_power_of_two(shape.taps / 2), 16), 64)


def chunk_size(shape: Shape) -> int:
    if shape.narrow:
        return max(_power_of_two(shape.taps / NARROW_CHUNKS), 16)
    return min(max(_power_of_two(math.sqrt(shape.taps)), 16), 128)


def solve(
    x: Signal, weights: Weights, ids: Ids | None, ahead: int, method: str, precision: Precision
) -> Signal:
    length, taps = x.shape[0], weights.shape[1]
    columns = math.prod(x.shape[1:])
    shape = Shape(length, taps, columns, not ahead, ids is not None, weights.shape[0] > 1)
    if method == "auto":
        method = choose(shape)
    if method == "direct":
        return direct.apply(x, weights, ids, ahead)
    if method == "blocked":
        return blocked.apply(x, weights, ids, ahead, block_size(shape), precision)
    if method == "fft" and ids is None:
        return fft.apply(x, weights, ahead)

    # One transform cannot keep packed sequences apart, so there "fft" also works by chunks.
    def smaller(x: Signal, weights: Weights, ids: Ids | None, ahead: int) -> Signal:
        return solve(x, weights, ids, ahead, "auto", precision)

    return chunked.apply(x, weights, ids, ahead, chunk_size(shape), precision, smaller)
