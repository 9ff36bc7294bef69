"""Tasks whose examples are drawn from a seed."""

import math
from collections.abc import Callable

import numpy as np

from structured_mixers.train.config import DataConfig
from structured_mixers.train.errors import RunError
from structured_mixers.train.tasks.base import SPLITS, Example, Examples, Spec, Task

TRAIN_EXAMPLES = 2**30
COPY_ITEMS = 10
COPY_SYMBOLS = 8
BLANK, RECALL = 0, COPY_SYMBOLS + 1


def _splits(
    draw: Callable[[np.random.Generator], Example], data: DataConfig, shortest: int
) -> dict[str, Examples]:
    if data.length < shortest:
        raise RunError(f"data.length: this task needs at least {shortest}, got {data.length}")

    def examples(split: int, count: int) -> Examples:
        return Examples(count, lambda index: draw(np.random.default_rng([split, index])))

    counts = TRAIN_EXAMPLES, data.eval_examples, data.eval_examples
    return {name: examples(split, counts[split]) for split, name in enumerate(SPLITS)}


def copy(data: DataConfig) -> Task:
    """Ten symbols, T - 1 blanks and a marker, then ten steps to repeat them in: length T + 20."""

    def draw(rng: np.random.Generator) -> Example:
        inputs, targets = np.full((2, data.length), BLANK, np.int32)
        inputs[:COPY_ITEMS] = targets[-COPY_ITEMS:] = rng.integers(1, RECALL, COPY_ITEMS)
        inputs[-COPY_ITEMS - 1] = RECALL
        return {"inputs": inputs, "targets": targets, "weights": np.ones(data.length, np.float32)}

    spec = Spec(data.length, RECALL + 1, 0, RECALL + 1, "tokens")
    memoryless = COPY_ITEMS * math.log(COPY_SYMBOLS) / data.length
    return Task(spec, _splits(draw, data, 2 * COPY_ITEMS + 1), memoryless)


def adding(data: DataConfig) -> Task:
    """The sum of two marked uniform numbers, one in each half, read out at the last position."""

    def draw(rng: np.random.Generator) -> Example:
        inputs = np.zeros((data.length, 2), np.float32)
        inputs[:, 0] = rng.random(data.length)
        half = data.length // 2
        marked = rng.integers([0, half], [half, data.length])
        inputs[marked, 1] = 1
        total = np.asarray(inputs[marked, 0].sum())
        return {"inputs": inputs, "targets": total, "weights": np.ones((), np.float32)}

    return Task(Spec(data.length, 0, 2, 0, "last"), _splits(draw, data, 2), 1 / 6)
