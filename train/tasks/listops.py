"""ListOps by the Long Range Arena's rules (Nangia and Bowman, 2018; Tay et al., 2021).

Many trees are grown at once, a level at a time, so that drawing them takes seconds.
"""

from typing import NamedTuple

import numpy as np

from structured_mixers.train.config import MAX_TOKENS, DataConfig
from structured_mixers.train.errors import RunError
from structured_mixers.train.tasks.base import SPLITS, Batch, Examples, Spec, Task, prior_loss

TOKENS = (*"0123456789", "[MIN", "[MAX", "[MED", "[SM", "]", "<pad>")
DIGITS, CLOSE, PADDING = 10, TOKENS.index("]"), TOKENS.index("<pad>")
MAX_DEPTH = 10
MAX_ARGUMENTS = 10
OPERATOR_SHARE = 0.25
SHORTEST, LONGEST = 16, 4096  # Of `data.length`. Longer trees are too rare to draw by rejection.
ROOTS_AT_ONCE = 256
PRIOR_EXAMPLES = 10_000


class _Level(NamedTuple):
    """The nodes at one depth, in the order of their parents."""

    arguments: np.ndarray  # 0 for a digit.
    sizes: np.ndarray  # The tokens of each node's expression.


def _shapes(rng: np.random.Generator, roots: int) -> list[_Level]:
    """A digit is never long enough, so every root is an operator."""
    arguments = [rng.integers(2, MAX_ARGUMENTS + 1, roots)]
    for depth in range(2, MAX_DEPTH + 1):
        nodes = arguments[-1].sum()
        counts = np.zeros(nodes, int)
        if depth < MAX_DEPTH:
            operators = np.flatnonzero(rng.random(nodes, np.float32) < OPERATOR_SHARE)
            counts[operators] = rng.integers(2, MAX_ARGUMENTS + 1, len(operators))
        arguments.append(counts)
    levels, below = [], np.zeros(0, int)
    for counts in reversed(arguments):
        sizes, operators = np.ones_like(counts), np.flatnonzero(counts)
        sizes[operators] = 2 + np.add.reduceat(below, _starts(counts[operators]))
        levels.append(_Level(counts, below := sizes))
    return levels[::-1]


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _fill(
    rng: np.random.Generator,
    levels: list[_Level],
    kept: np.ndarray,
    at: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Write the `kept` nodes of the first level `at` their places in `out`; return their values."""
    (arguments, sizes), *deeper = levels
    values = rng.integers(DIGITS, size=len(at))
    out[at] = values
    counts = arguments[kept]
    operators = np.flatnonzero(counts)
    if not len(operators):
        return values
    counts, kinds, opening = counts[operators], rng.integers(4, size=len(operators)), at[operators]
    out[opening], out[opening + sizes[kept][operators] - 1] = DIGITS + kinds, CLOSE

    children, first = np.repeat(kept, arguments), _starts(counts)
    offsets = _starts(deeper[0].sizes[children])
    places = offsets + np.repeat(opening + 1 - offsets[first], counts)
    operands = _fill(rng, deeper, children, places, out)
    ordered = np.sort(np.repeat(DIGITS * first, counts) + operands) % DIGITS
    median = (ordered[first + (counts - 1) // 2] + ordered[first + counts // 2]) // 2
    total = np.add.reduceat(operands, first) % DIGITS
    values[operators] = np.choose(
        kinds, [ordered[first], ordered[first + counts - 1], median, total]
    )
    return values


def _examples(length: int, split: str, count: int) -> Examples:
    """Expressions of `length // 4` to `length` tokens, padded at the end."""
    if length * count > MAX_TOKENS:
        raise RunError(f"data.length times the {split} examples must be at most {MAX_TOKENS}")
    rng, done = np.random.default_rng([SPLITS.index(split)]), 0
    tokens, targets = np.full((count, length), PADDING, np.uint8), np.zeros(count, np.int32)
    while done < count:
        levels = _shapes(rng, ROOTS_AT_ONCE)
        kept = (levels[0].sizes >= length // 4) & (levels[0].sizes <= length)
        kept &= np.cumsum(kept) <= count - done
        rows = done + np.arange(kept.sum())
        targets[rows] = _fill(rng, levels, kept, rows * length, tokens.reshape(-1))
        done += len(rows)

    def take(at: np.ndarray) -> Batch:
        inputs, weights = tokens[at].astype(np.int32), np.ones(len(at), np.float32)
        ids = inputs != PADDING
        return {"inputs": inputs, "segment_ids": ids, "targets": targets[at], "weights": weights}

    return Examples(count, take)


def listops(data: DataConfig) -> Task:
    if not SHORTEST <= data.length <= LONGEST:
        raise RunError(f"data.length: listops takes {SHORTEST} to {LONGEST}, got {data.length}")
    counts = data.train_examples, data.eval_examples, data.eval_examples
    train, valid, test = (
        _examples(data.length, *pair) for pair in zip(SPLITS, counts, strict=True)
    )
    seen, scored = (
        s.take(np.arange(min(s.count, PRIOR_EXAMPLES)))["targets"] for s in (train, valid)
    )
    spec = Spec(data.length, len(TOKENS), 0, DIGITS, "mean", padded=True)
    return Task(spec, train, valid, test, prior_loss(seen, scored, DIGITS))
