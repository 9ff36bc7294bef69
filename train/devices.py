"""One mesh over every device: where arrays lie, and which rows of a batch this process reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding

from structured_mixers.train.config import Config
from structured_mixers.train.reading import grain
from structured_mixers.train.tasks import Batch, Examples, Generated

AXIS = "data"


def is_leader() -> bool:
    """Whether this process is the one that writes files and reports."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def anywhere(flag: bool) -> bool:
    """Whether any process has raised the flag. All must ask at the same point."""
    several = jax.process_count() > 1
    return bool(multihost_utils.process_allgather(np.array(flag)).any()) if several else flag


class Devices:
    """A batch that does not divide evenly is filled up with rows of weight 0."""

    def __init__(self, config: Config, devices: Sequence[jax.Device] = ()) -> None:
        devices = devices or jax.devices()
        self.count, self.size = len(devices), config.batch_size
        self.shard_parameters = config.shard_parameters
        self.mesh = jax.sharding.Mesh(devices, (AXIS,), axis_types=(AxisType.Auto,))
        self.replicated = NamedSharding(self.mesh, jax.P())
        self.by_rows = NamedSharding(self.mesh, jax.P(AXIS))
        self.padded_size = self.size + -self.size % (self.count * config.accumulate)
        shares = self.by_rows.addressable_devices_indices_map((self.padded_size,)).values()
        self.rows = np.sort(np.r_[*(np.arange(self.padded_size)[share] for share in shares)])

    def of_state(self, array: Any) -> NamedSharding:
        """Matrices are split along their longest axis that divides, if parameters are sharded."""
        axes = [axis for axis, size in enumerate(array.shape) if size % self.count == 0]
        if not (self.shard_parameters and array.ndim > 1 and axes):
            return self.replicated
        longest = max(axes, key=lambda axis: array.shape[axis])
        return NamedSharding(self.mesh, jax.P(*[None] * longest, AXIS))

    def training_batches(self, split: Examples | Generated, seed: int, start: int) -> Iterator[Any]:
        """Batches from number `start` on."""
        batches = split.batches(self.size, seed, self.rows % self.size)[start:]
        return _read(batches.map(lambda batch: self._place(batch, self.rows < self.size)))

    def evaluation_batches(self, split: Examples) -> Iterator[Any]:
        """Every example once."""

        def batch(first: int) -> Any:
            indices = first + self.rows
            return self._place(split.take(indices % split.count), indices < split.count)

        return _read(grain().MapDataset.range(0, split.count, self.padded_size).map(batch))

    def _place(self, batch: Batch, real: np.ndarray) -> Any:
        batch = batch | {"weights": (batch["weights"].T * real).T}
        if jax.process_count() == 1:
            return batch
        return jax.make_array_from_process_local_data(self.by_rows, batch)


def _read(batches: Any) -> Iterator[Any]:
    # The loop runs a step ahead of the device, which already hides the time spent here.
    return iter(batches.to_iter_dataset(grain().ReadOptions(num_threads=0, prefetch_buffer_size=0)))
