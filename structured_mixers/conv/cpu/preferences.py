"""Where a CPU departs from the general rule: it has no matrix units, and a quick FFT."""

from structured_mixers.conv.problem import Problem

DIRECT_TAPS = 160
LONGEST_DIRECT_TAPS = 384
FOLDED_TAPS = 36
PER_POSITION_FOLDED_TAPS = 12
MATRIX_DFT_LENGTH = 2**11


def preferred_method(problem: Problem) -> str | None:
    if problem.inner:
        return None
    plain = not problem.packed and not problem.per_position
    if problem.gradient and plain and problem.taps > FOLDED_TAPS:
        if problem.narrow or problem.reach > DIRECT_TAPS:
            return "fft"
        # A short sequence is better taken as one dense matrix.
        return "blocked" if problem.per_example or problem.length < 2 * problem.taps else "filtered"
    if problem.gradient and problem.per_example and problem.reach <= LONGEST_DIRECT_TAPS:
        return "blocked"
    most = PER_POSITION_FOLDED_TAPS if problem.per_position else FOLDED_TAPS
    if problem.gradient and not problem.narrow and problem.taps > most:
        return "blocked" if problem.reach <= LONGEST_DIRECT_TAPS else None
    if problem.gradient and problem.taps <= most:
        return "direct"
    if plain and not problem.causal and problem.reach > DIRECT_TAPS:
        return "fft"
    if problem.narrow or problem.packed:
        return "direct" if problem.taps <= LONGEST_DIRECT_TAPS else None
    # A short sequence that many columns share is better taken as one dense matrix.
    return "direct" if problem.taps <= min(DIRECT_TAPS, problem.length // 2) else None


def prefers_fft(problem: Problem) -> bool:
    """For transforming chunks."""
    return problem.length > MATRIX_DFT_LENGTH * (8 if problem.packed else 1)
