"""The log of every step: writing it, and summing it up."""

import contextlib
import math
import os
import time
from typing import Any

import jax
import numpy as np
from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

from structured_mixers.train import devices
from structured_mixers.train.errors import Diverged
from structured_mixers.train.runs.folder import Workdir, to_json

TENSORBOARD_EVERY = 10
# A spike is a gradient norm this many times the median of the steps just before it.
SPIKE_FACTOR = 5
SPIKE_WINDOW = 20


class Log(contextlib.ExitStack):
    """Takes each step's metrics one step late, so that the device never waits for the host."""

    def __init__(self, folder: Workdir, start: int, steps: int) -> None:
        super().__init__()
        self.pending: tuple[int, dict] | None = None
        self.steps, self.writes = steps, devices.is_leader()
        if self.writes:
            file, seconds = folder.open_metrics(start)
            self.file = self.enter_context(file)
            # Purging hides whatever a killed process logged after its last checkpoint.
            board = SummaryWriter(str(folder.path.resolve() / "tensorboard"), purge_step=start + 1)
            self.board = self.enter_context(board)
            bar = tqdm(initial=start, total=steps, unit="step", disable=None, leave=None)
            self.progress = self.enter_context(bar)
            self.origin = time.perf_counter() - seconds

    def add(self, step: int, metrics: dict, input_seconds: float) -> None:
        self._take_pending()
        self.pending = step, metrics | {"input_seconds": input_seconds}

    def sync(self) -> None:
        """Check and store every step so far, which must come before a checkpoint."""
        self._take_pending()
        if self.writes:
            os.fsync(self.file.fileno())

    def _take_pending(self) -> None:
        if self.pending is None:
            return
        (step, metrics), self.pending = self.pending, None
        values = {name: float(value) for name, value in jax.device_get(metrics).items()}
        if self.writes:
            self._write(step, {"seconds": time.perf_counter() - self.origin} | values)
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise Diverged(
                f"training diverged at step {step} ({', '.join(broken)} not finite); "
                "earlier checkpoints are kept; try a smaller lr"
            )

    def _write(self, step: int, values: dict[str, float]) -> None:
        self.file.write(to_json({"step": step} | values))
        if step % TENSORBOARD_EVERY == 0 or step == self.steps:
            for name, value in values.items():
                self.board.add_scalar(name, value, step)
        self.progress.set_postfix(loss=f"{values['loss']:.4f}", refresh=False)
        self.progress.update()


def summarise(rows: list[dict[str, Any]]) -> dict[str, float]:
    norms = np.array([row["gradient_norm"] for row in rows])
    spikes = 0
    if len(norms) > SPIKE_WINDOW:
        before = np.lib.stride_tricks.sliding_window_view(norms[:-1], SPIKE_WINDOW)
        spikes = int((norms[SPIKE_WINDOW:] > SPIKE_FACTOR * np.median(before, axis=1)).sum())
    return {
        "train_seconds": rows[-1]["seconds"],
        "input_seconds": math.fsum(row["input_seconds"] for row in rows),
        "mean_train_loss": float(np.mean([row["loss"] for row in rows])),
        "largest_gradient_norm": float(norms.max()),
        "gradient_spikes": spikes,
        "largest_activation_growth": max(row["activation_growth"] for row in rows),
    }
