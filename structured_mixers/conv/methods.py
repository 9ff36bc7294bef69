"""The choice of method and chunk size for one head, from static shapes alone.

docs/convolution.md states the rule. Only "auto" on one CPU takes "filtered" and "twisted".
"""

import dataclasses
import functools
import math

from jax.typing import DTypeLike

from structured_mixers.conv import across, blocked, chunked, direct, fft, filtered, twisted
from structured_mixers.conv.problem import Ids, Signal, Target, Weights

METHODS = ("auto", "direct", "blocked", "chunked", "fft")

NARROW_COLUMNS = 16
LARGE_HEAD_ELEMENTS = 2**17

DIRECT_TAPS = direct.ONE_PASS_TAPS
BLOCKED_TAPS = 384
FFT_TAPS = 160
LARGE_HEAD_FFT_TAPS = 288
PACKED_NARROW_TAPS = 2048
PACKED_GRADIENT_TAPS = 64
PER_POSITION_TAPS = 128
FOLDED_TAPS_PER_ROW = 2
CHANNELS_PER_FOLDED_TAP = 64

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
    one_cpu: bool  # Elsewhere an FFT would leave matrix units idle, or gather a sharded batch.

    @property
    def narrow(self) -> bool:
        """Too few columns to pay for writing out matrices that only these columns use."""
        return self.columns < NARROW_COLUMNS

    @property
    def large(self) -> bool:
        return self.length * self.columns >= LARGE_HEAD_ELEMENTS

    @property
    def plain_on_cpu(self) -> bool:
        return self.one_cpu and not self.packed and not self.per_position

    @property
    def chunks_by_fft(self) -> bool:
        longest = PACKED_MATMUL_DFT_LENGTH if self.packed else MATMUL_DFT_LENGTH
        return self.one_cpu and (self.narrow or self.length > longest)


def choose(shape: Shape) -> str:
    """The method that "auto" stands for."""
    if shape.taps <= max(DIRECT_TAPS, _direct_taps_on_cpu(shape) if shape.one_cpu else 0):
        return "direct"
    long = shape.narrow or min(shape.taps, shape.length) > FFT_TAPS
    return "twisted" if long and shape.plain_on_cpu and not shape.causal else _by_matmuls(shape)


def _direct_taps_on_cpu(shape: Shape) -> int:
    if shape.per_position:
        return PER_POSITION_TAPS
    if shape.packed:
        return PACKED_NARROW_TAPS if shape.narrow else BLOCKED_TAPS
    two_way = LARGE_HEAD_FFT_TAPS if shape.large else FFT_TAPS
    most = BLOCKED_TAPS if shape.causal else two_way
    # A short sequence that many columns share is better taken as one dense matrix.
    return most if shape.narrow else min(most, shape.length // 2)


def choose_for_weights(
    shape: Shape, heads: int, channels: int, folded: int, dtype: DTypeLike
) -> str:
    """The same for the gradient of the weights, which has no order in time to keep.

    `folded` is how many rows the direct method adds at once, and 0 where it does not apply.
    """
    # XLA's fast CPU convolution has no float64.
    banded = shape.length >= shape.taps + 2 * filtered.CHUNK
    filters = folded and shape.plain_on_cpu and banded and dtype == "float32"
    if shape.per_position:
        most = folded * min(heads * channels / CHANNELS_PER_FOLDED_TAP, 2 * FOLDED_TAPS_PER_ROW)
    elif shape.packed and folded:
        most = PACKED_NARROW_TAPS if shape.narrow else PACKED_GRADIENT_TAPS
    else:
        sooner = filters and shape.large and channels >= NARROW_COLUMNS
        most = folded * (1 if sooner else FOLDED_TAPS_PER_ROW)
    if shape.taps <= most:
        return "direct"
    # The larger a head, the nearer its matrix products come to the processor's peak.
    even = min(max(math.isqrt(shape.length * shape.columns), DIRECT_TAPS), BLOCKED_TAPS)
    long = min(shape.taps, shape.length) > (DIRECT_TAPS if shape.narrow else even)
    if long and shape.plain_on_cpu:
        return "fft" if 2 * shape.taps > shape.length else "twisted"
    return "filtered" if filters else _by_matmuls(shape)


def _by_matmuls(shape: Shape) -> str:
    short = min(shape.taps, shape.length) <= BLOCKED_TAPS
    return "blocked" if shape.per_position or short else "chunked"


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
    shape = Shape(length, taps, width, not ahead, packed, rows > 1, target.one_cpu)
    if method == "auto":
        # A smaller problem of the chunked method, which is already laid out for matrices.
        method = "direct" if shape.narrow and taps <= DIRECT_TAPS else _by_matmuls(shape)
    if method == "direct":
        y = direct.apply(x.reshape(length, 1, -1), weights[:, None], ids, ahead)
        return y.reshape(x.shape)
    if method == "blocked":
        return blocked.apply(x, weights, ids, ahead, block_size(shape), target)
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
