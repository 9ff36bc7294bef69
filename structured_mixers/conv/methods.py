"""The choice of method and chunk size for one head, from static shapes alone."""

import dataclasses
import math

from structured_mixers.conv import blocked, chunked, direct, fft
from structured_mixers.conv.problem import Ids, Signal, Target, Weights

METHODS = ("auto", "direct", "blocked", "chunked", "fft")

DIRECT_TAPS = direct.ONE_PASS_TAPS
WIDE_HEAD_DIRECT_TAPS = 4 * direct.TAPS_PER_PASS
WIDE_HEAD_CHANNELS = 32
BLOCKED_TAPS = 384
FFT_TAPS = 192
NARROW_FFT_TAPS = 40
FOLDED_TAPS_PER_ROW = 2
NARROW_COLUMNS = 16
NARROW_CHUNKS = 16
MATMUL_DFT_TAPS = 2**14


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
    def suits_fft(self) -> bool:
        long = min(self.taps, self.length) > (NARROW_FFT_TAPS if self.narrow else FFT_TAPS)
        return long and self.one_cpu and not self.packed and not self.per_position


def choose(shape: Shape, channels: int) -> str:
    """The method that "auto" stands for; docs/convolution.md states the rule."""
    wide_heads = shape.one_cpu and channels >= WIDE_HEAD_CHANNELS
    if shape.taps <= (WIDE_HEAD_DIRECT_TAPS if wide_heads else DIRECT_TAPS):
        return "direct"
    return "fft" if shape.suits_fft and not shape.causal else _by_matmuls(shape)


def choose_for_weights(shape: Shape, folded_rows: int) -> str:
    """The same for the gradient of the weights, which has no order in time to keep."""
    if shape.taps <= FOLDED_TAPS_PER_ROW * folded_rows:
        return "direct"
    return "fft" if shape.suits_fft else _by_matmuls(shape)


def _by_matmuls(shape: Shape) -> str:
    short = min(shape.taps, shape.length) <= BLOCKED_TAPS
    return "blocked" if shape.per_position or short else "chunked"


def _power_of_two(size: float) -> int:
    return 2 ** max(0, math.ceil(math.log2(size)))


def block_size(shape: Shape) -> int:
    return min(max(_power_of_two(shape.taps / 2), 16), 64)


def chunk_size(shape: Shape) -> int:
    if shape.one_cpu and (shape.narrow or shape.taps > MATMUL_DFT_TAPS):
        return max(_power_of_two(shape.taps / NARROW_CHUNKS), 16)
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
    shape = Shape(
        length, taps, math.prod(columns), not ahead, ids is not None, rows > 1, target.one_cpu
    )
    if method == "auto":
        # A smaller problem of the chunked method, which is already laid out for matrices.
        method = "direct" if shape.narrow and taps <= DIRECT_TAPS else _by_matmuls(shape)
    if method == "direct":
        y = direct.apply(x.reshape(length, 1, -1), weights[:, None], ids, ahead)
        return y.reshape(x.shape)
    if method == "blocked":
        return blocked.apply(x, weights, ids, ahead, block_size(shape), target)
    if method == "fft" and ids is None:
        return fft.apply(x, weights, ahead)

    # One transform cannot keep packed sequences apart, so there "fft" also works by chunks.
    def smaller(x: Signal, weights: Weights, ids: Ids | None, ahead: int) -> Signal:
        return solve(x, weights, ids, ahead, "auto", target)

    return chunked.apply(x, weights, ids, ahead, chunk_size(shape), target, smaller)
