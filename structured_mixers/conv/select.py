"""The choice of method and chunk size, from static shapes and the platform alone."""

import math
from typing import NamedTuple

from structured_mixers.conv import cpu, direct
from structured_mixers.conv.problem import Problem

METHODS = ("auto", "direct", "blocked", "chunked", "fft")

FEW_TAPS = 8
BLOCKED_TAPS = 384
BFLOAT16_BLOCKED_TAPS = 1088
LARGEST_CHUNK = 512
SHIFTED_CHUNKS = 16


class Choice(NamedTuple):
    method: str
    chunk: int = 0
    by_shifts: bool = False  # Chunks are joined by multiply-adds, not by a matrix.
    by_fft: bool = False  # Chunks are transformed by an FFT, not by a matrix.


def choose(problem: Problem, method: str = "auto") -> Choice:
    """docs/convolution.md explains the rule."""
    method = _automatic(problem) if method == "auto" else method
    if method == "blocked":
        return Choice(method, _block_size(problem))
    # One transform cannot keep packed sequences apart, so there "fft" also works by chunks.
    if method == "chunked" or (method == "fft" and problem.packed):
        return _chunked(problem)
    return Choice(method)


def _automatic(problem: Problem) -> str:
    if problem.target.one_cpu and (method := cpu.preferred_method(problem)):
        return method
    own_matrices = problem.packed or problem.per_position
    matrix_units = problem.target.bfloat16 and not problem.narrow
    blocks_pay_early = (problem.gradient or matrix_units) and not own_matrices
    few = FEW_TAPS if blocks_pay_early else direct.ONE_PASS_TAPS
    if problem.taps <= few and (problem.narrow or not problem.inner):
        return "direct"
    if problem.per_position and problem.narrow:
        return "direct"
    if own_matrices and problem.narrow:
        return "chunked"
    if problem.per_position or problem.reach <= BLOCKED_TAPS:
        return "blocked"
    if matrix_units and not problem.packed and problem.reach <= BFLOAT16_BLOCKED_TAPS:
        return "blocked"
    unordered = problem.gradient or not problem.causal
    if unordered and problem.target.one_device and not problem.packed and not matrix_units:
        return "fft"
    return "chunked"


def _power_of_two(size: float, least: int, most: float) -> int:
    """The first one that is at least `size`, within the limits."""
    return max(least, 2 ** math.ceil(math.log2(max(1, min(size, most)))))


def _block_size(problem: Problem) -> int:
    """A larger block has more zeros to multiply; a smaller one repeats more of the signal."""
    if not problem.target.bfloat16 or problem.packed or problem.per_position:
        return _power_of_two(problem.taps - 1, 16, 64)
    # Beyond this the block would outgrow the signal.
    balanced = math.sqrt(problem.length * problem.columns) / 2
    return _power_of_two(min(problem.taps - 1, balanced), 128, LARGEST_CHUNK)


def _chunked(problem: Problem) -> Choice:
    target, root = problem.target, math.sqrt(problem.reach)
    chunk = _power_of_two(2 * root if target.bfloat16 else root, 16, LARGEST_CHUNK)
    # The matrix that joins the chunks should not outgrow the signal.
    affordable = not problem.narrow and problem.length <= 2 * chunk * problem.columns
    if affordable and not (target.one_cpu and cpu.prefers_fft(problem)):
        return Choice("chunked", chunk)
    most = math.inf if target.one_device else 2 * LARGEST_CHUNK
    chunk = _power_of_two(problem.taps / SHIFTED_CHUNKS, 16, most)
    by_fft = target.one_cpu or (target.one_device and chunk > LARGEST_CHUNK)
    return Choice("chunked", chunk, by_shifts=True, by_fft=by_fft)
