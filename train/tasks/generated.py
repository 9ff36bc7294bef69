"""Tasks whose examples are drawn from a seed."""

import math
from collections.abc import Callable

import numpy as np

from structured_mixers.train.config import MAX_TOKENS, DataConfig
from structured_mixers.train.errors import RunError
from structured_mixers.train.tasks.base import SPLITS, Batch, Examples, Generated, Spec, Task

COPY_ITEMS = 10
COPY_SYMBOLS = 8
BLANK, RECALL = 0, COPY_SYMBOLS + 1
CORRELATION_LENGTH = 6


def _splits(
    draw: Callable[[np.random.Generator, int], Batch], data: DataConfig, shortest: int
) -> tuple[Generated, Examples, Examples]:
    """Each split has a random stream of its own, and only the training one depends on the seed."""
    if data.length < shortest:
        raise RunError(f"data.length: this task needs at least {shortest}, got {data.length}")
    if data.length * data.eval_examples > MAX_TOKENS:
        raise RunError(f"data.eval_examples times data.length must be at most {MAX_TOKENS}")
    valid, test = (
        Examples.of(draw(np.random.default_rng([SPLITS.index(name)]), data.eval_examples))
        for name in ("valid", "test")
    )
    return Generated(draw), valid, test


def copy(data: DataConfig) -> Task:
    """Ten symbols, T - 1 blanks and a marker, then ten steps to repeat them in: length T + 20."""

    def draw(rng: np.random.Generator, count: int) -> Batch:
        inputs, targets = np.full((2, count, data.length), BLANK, np.int32)
        symbols = rng.integers(1, RECALL, (count, COPY_ITEMS))
        inputs[:, :COPY_ITEMS] = targets[:, -COPY_ITEMS:] = symbols
        inputs[:, -COPY_ITEMS - 1] = RECALL
        return {"inputs": inputs, "targets": targets, "weights": np.ones_like(inputs, np.float32)}

    spec = Spec(data.length, RECALL + 1, 0, RECALL + 1, "tokens")
    memoryless = COPY_ITEMS * math.log(COPY_SYMBOLS) / data.length
    return Task(spec, *_splits(draw, data, 2 * COPY_ITEMS + 1), memoryless)


def adding(data: DataConfig) -> Task:
    """The sum of two marked uniform numbers, one in each half, read out at the last position."""

    def draw(rng: np.random.Generator, count: int) -> Batch:
        inputs = np.zeros((count, data.length, 2), np.float32)
        inputs[..., 0] = rng.random((count, data.length), np.float32)
        half = data.length // 2
        rows, marked = (
            np.arange(count)[:, None],
            rng.integers([0, half], [half, data.length], (count, 2)),
        )
        inputs[rows, marked, 1] = 1
        totals = inputs[rows, marked, 0].sum(1)
        return {"inputs": inputs, "targets": totals, "weights": np.ones(count, np.float32)}

    return Task(Spec(data.length, 0, 2, 0, "last"), *_splits(draw, data, 2), 1 / 6)


def reconstruct(data: DataConfig) -> Task:
    """A smooth Gaussian signal of variance 1, from a noisy copy with some positions masked."""
    frequencies = 2 * np.pi * np.fft.fftfreq(data.length)
    gain = np.exp(-((frequencies * CORRELATION_LENGTH) ** 2) / 4)
    gain = (gain / np.sqrt(np.mean(gain**2)))[: data.length // 2 + 1]

    def draw(rng: np.random.Generator, count: int) -> Batch:
        white, noise = rng.standard_normal((2, count, data.length), np.float32)
        clean = np.fft.irfft(np.fft.rfft(white) * gain, data.length).astype(np.float32)
        seen = rng.random(clean.shape, np.float32) >= data.masked
        inputs = np.stack([seen * (clean + data.noise * noise), seen], axis=-1)
        return {"inputs": inputs, "targets": clean, "weights": np.ones_like(clean)}

    pointwise = data.masked + (1 - data.masked) * data.noise**2 / (1 + data.noise**2)
    return Task(Spec(data.length, 0, 2, 0, "tokens"), *_splits(draw, data, 2), pointwise)
