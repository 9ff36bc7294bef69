"""The tasks by name, and their batches."""

import pkgutil
from collections.abc import Iterator

import grain
import numpy as np

from structured_mixers.train.config import Config
from structured_mixers.train.errors import unknown
from structured_mixers.train.tasks.base import Example, Examples, Task

# Imported on demand, so that generated tasks do not wait for tensorflow-datasets to load.
TASKS = {
    "copy": "generated:copy",
    "adding": "generated:adding",
    "wikitext2_bytes": "wikitext:wikitext2_bytes",
}


def load_task(config: Config) -> Task:
    if config.task not in TASKS:
        raise unknown("task", config.task, TASKS)
    return pkgutil.resolve_name(f"{__name__}.{TASKS[config.task]}")(config.data)


def training_batches(examples: Examples, size: int, seed: int, start: int) -> Iterator[Example]:
    """Batches from number `start` on. Each depends on its number and the seed alone."""
    shuffled = grain.MapDataset.source(examples).shuffle(seed).repeat()
    return _read(shuffled[start * size :].batch(size))


def evaluation_batches(examples: Examples, size: int) -> Iterator[Example]:
    """Every example once. The last batch is filled up at weight 0."""

    def fill(batch: Example) -> Example:
        return {
            name: np.pad(value, [(0, size - len(value))] + [(0, 0)] * (value.ndim - 1))
            for name, value in batch.items()
        }

    return _read(grain.MapDataset.source(examples).batch(size).map(fill))


def _read(batches: grain.MapDataset) -> Iterator[Example]:
    # The loop runs a step ahead of the device, which already hides the time spent here.
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))
