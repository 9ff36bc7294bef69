"""The choice of method and chunk size for one head, from static shapes alone.

docs/convolution.md states the rule. On one CPU, "blocked" may run as "filtered", and "auto" may
take "twisted" for an FFT.
"""

import dataclasses
import functools
import math

from jax.typing import DTypeLike

from structured_mixers.conv import across, blocked, chunked, direct, fft, filtered, twisted
from structured_mixers.conv.problem import Ids, Signal, Target, Weights

METHODS = ("auto", "direct", "blocked", "chunked", "fft")

DIRECT_TAPS = direct.ONE_PASS_TAPS
BLOCKED_TAPS = 384
NARROW_COLUMNS = 16
FOLDED_TAPS_PER_ROW = 2
CHANNELS_PER_FOLDED_TAP = 64
LARGE_HEAD_ELEMENTS = 2**17
FFT_CHUNKS = 16
MATMUL_DFT_LENGTH = 2**11
PACKED_MATMUL_DFT_LENGTH = 2**14


@dataclasses.dataclass(frozen=True)
class Shape:
    length: int
    taps: int
    columns: int  # How many signals share one kernel and one set of segment ids.
    causal: bool
    packed: bool
    per_position: bool
    dtype: DTypeLike
    one_cpu: bool  # Elsewhere an FFT would leave matrix units idle, or gather a sharded batch.

    @property
    def narrow(self) -> bool:
        """Too few columns to pay for writing out matrices that only these columns use."""
        return self.columns < NARROW_COLUMNS

    @property
    def plain_on_cpu(self) -> bool:
        return self.one_cpu and not self.packed and not self.per_position

    @property
    def suits_filter(self) -> bool:
        # XLA's fast CPU convolution has no float64, and a short sequence is one dense matrix.
        banded = self.length >= self.taps + 2 * filtered.CHUNK
        return self.plain_on_cpu and banded and self.dtype == "float32"

    @property
    def suits_fft(self) -> bool:
        # The larger a head, the nearer its matrix products come to the processor's peak.
        even = min(max(math.isqrt(self.length * self.columns), DIRECT_TAPS), BLOCKED_TAPS)
        long = min(self.taps, self.length) > (DIRECT_TAPS if self.narrow else even)
        return self.plain_on_cpu and long

    @property
    def chunks_by_fft(self) -> bool:
        longest = PACKED_MATMUL_DFT_LENGTH if self.packed else MATMUL_DFT_LENGTH
        return self.one_cpu and (self.narrow or self.length > longest)


def choose(shape: Shape, method: str = "auto") -> str:
    """What computes the product, or its transpose, when `method` is asked for."""
    if method != "auto":
        return _blocked(shape) if method == "blocked" else method
    if shape.taps <= DIRECT_TAPS:
        return "direct"
    return "twisted" if shape.suits_fft and not shape.causal else _by_matmuls(shape)


def choose_for_weights(shape: Shape, method: str, heads: int, channels: int, folded: int) -> str:
    """The same for the gradient of the weights, which has no order in time to keep."""
    if method not in ("auto", "direct"):
        return choose(shape, method)
    if shape.taps <= folded * _taps_per_folded_row(shape, heads, channels):
        return "direct"
    if not shape.suits_fft:
        return _by_matmuls(shape)
    return "fft" if 2 * shape.taps > shape.length else "twisted"


def _taps_per_folded_row(shape: Shape, heads: int, channels: int) -> float:
    if shape.per_position:
        return min(heads * channels / CHANNELS_PER_FOLDED_TAP, 2 * FOLDED_TAPS_PER_ROW)
    large = channels >= NARROW_COLUMNS and shape.length * shape.columns >= LARGE_HEAD_ELEMENTS
    return 1 if large and shape.suits_filter else FOLDED_TAPS_PER_ROW


def _blocked(shape: Shape) -> str:
    return "filtered" if shape.suits_filter else "blocked"


def _by_matmuls(shape: Shape) -> str:
    short = min(shape.taps, shape.length) <= BLOCKED_TAPS
    return _blocked(shape) if shape.per_position or short else "chunked"


def _power_of_two(size: float) -> int:
    return 2 ** max(0, math.ceil(math.log2(size)))


def block_size(shape: Shape) -> int:
    return min(max(_power_of_two(shape.taps / 2), 16), 64)


def chunk_size(shape: Shape) -> int:
    if shape.chunks_by_fft:
        return max(_power_of_two(shape.taps / FFT_CHUNKS), 32)
    return min(max(_power_of_two(math.sqrt(shape.taps)), 16), 128)


def solve(
    x: Signal,
    weights: Weights,
    ids: Ids | None,
    ahead: int,
    method: str,
    target: Target,
) -> Signal:
    (length, *columns), (rows, taps) = x.shape, weights.shape
    packed, width = ids is not None, math.prod(columns)
    shape = Shape(length, taps, width, not ahead, packed, rows > 1, x.dtype, target.one_cpu)
    if method == "auto":
        # A smaller problem of the chunked method, which is already laid out for matrices.
        method = "direct" if shape.narrow and taps <= DIRECT_TAPS else _by_matmuls(shape)
    if method == "direct":
        y = direct.apply(x.reshape(length, 1, -1), weights[:, None], ids, ahead)
        return y.reshape(x.shape)
    if method == "blocked":
        return blocked.apply(x, weights, ids, ahead, block_size(shape), target)
    if method == "filtered":
        return filtered.apply(x, weights, ahead, target.precision)
    if method == "twisted":
        return twisted.apply(x, weights, ahead)
    if method == "fft" and ids is None:
        return fft.apply(x, weights, ahead)

    # One transform cannot keep packed sequences apart, so there "fft" also works by chunks.
    def smaller(x: Signal, weights: Weights, ids: Ids | None, ahead: int) -> Signal:
        return solve(x, weights, ids, ahead, "auto", target)

    by_matmuls = functools.partial(across.by_matmuls, target=target, solve=smaller)
    join = across.by_fft if shape.chunks_by_fft else by_matmuls
    return chunked.apply(x, weights, ids, ahead, chunk_size(shape), join, smaller)
