"""The log of every step: writing it, reading it, and summing it up."""

import contextlib
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import jax
import numpy as np
from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

from structured_mixers.train import devices, files
from structured_mixers.train.errors import Diverged

LOG, BOARD = "metrics.jsonl", "tensorboard"
SUMMED_UP = ("seconds", "input_seconds", "loss", "gradient_norm", "activation_growth")
LOGGED = ("loss", "accuracy", "bits_per_byte")  # Of the validation scores.
TENSORBOARD_EVERY = 10
LINE_SECONDS = 10  # Between lines of progress, where there is no terminal for a bar.
# A spike is a gradient norm this many times the median of the steps just before it.
SPIKE_FACTOR = 5
SPIKE_WINDOW = 20


class Log(contextlib.ExitStack):
    """Takes each step's metrics one step late, so that the device never waits for the host."""

    def __init__(self, folder: files.Location, earlier: list[dict], start: int, steps: int) -> None:
        """The log is cut back to the `earlier` rows, so that no step is in it twice."""
        super().__init__()
        self.pending: tuple[int, dict] | None = None
        self.file: TextIO | None = None
        self.folder, self.steps, self.writes = folder, steps, devices.is_leader()
        if self.writes:
            # Nothing can be appended to in a bucket, so it gets copies of local files.
            remote = files.is_remote(folder)
            self.local = Path(
                self.enter_context(tempfile.TemporaryDirectory()) if remote else folder
            )
            if earlier:
                files.write_whole(self.local / LOG, "".join(map(files.to_json, earlier)))
            else:
                (self.local / LOG).unlink(missing_ok=True)
            self.callback(self._store)
            bar = tqdm(initial=start, total=steps, unit="step", disable=None, leave=None)
            self.progress = self.enter_context(bar)
            self.recent: list[float] = []
            self.said_at = time.perf_counter()
            self.origin = time.perf_counter() - (earlier[-1]["seconds"] if earlier else 0)

    def add(self, step: int, metrics: dict, input_seconds: float) -> None:
        self._take_pending()
        self.pending = step, metrics | {"input_seconds": input_seconds}

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[dict[str, Any]]:
        """Takes the validation scores of the step just added. Their time is not training time."""
        assert self.pending is not None
        step_metrics = self.pending[1]
        jax.block_until_ready(step_metrics)
        scores: dict[str, Any] = {}
        began = time.perf_counter()
        yield scores
        step_metrics |= {f"valid_{name}": scores[name] for name in LOGGED if name in scores}
        if self.writes:
            self.origin += time.perf_counter() - began
        self._take_pending()

    def sync(self) -> None:
        """Check and store every step so far, which must come before a checkpoint."""
        self._take_pending()
        self._store()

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
        self.file = self.file or self._open(step)
        self.file.write(files.to_json({"step": step} | values))
        valid = {name: value for name, value in values.items() if name.startswith("valid_")}
        if step % TENSORBOARD_EVERY == 0 or step == self.steps or valid:
            for name, value in values.items():
                self.board.add_scalar(name, value, step)
        self.progress.set_postfix(loss=f"{values['loss']:.4f}", refresh=False)
        self.progress.update()
        self.recent.append(values["loss"])
        due = step == self.steps or time.perf_counter() - self.said_at >= LINE_SECONDS
        if valid or (due and self.progress.disable):
            mean = f"loss {np.mean(self.recent):.4f} (mean of the last {len(self.recent)} steps)"
            listed = ", ".join([mean, *(f"{name} {value:.4f}" for name, value in valid.items())])
            tqdm.write(f"step {step}/{self.steps}, {values['seconds']:.0f} s: {listed}", sys.stderr)
            self.recent, self.said_at = [], time.perf_counter()

    def _open(self, step: int) -> TextIO:
        # Purging hides whatever a killed process logged after its last checkpoint.
        self.board = SummaryWriter(
            str(self.local.resolve() / BOARD), purge_step=step, filename_suffix=f".{step:010}"
        )
        return (self.local / LOG).open("a", buffering=1)

    def _store(self) -> None:
        """A mounted drive keeps what is written to a file only once the file is closed."""
        if self.file is None:
            return
        with self.file as file:
            self.file = None
            os.fsync(file.fileno())
        self.board.close()
        if files.is_remote(self.folder):
            (self.folder / BOARD).mkdir(parents=True, exist_ok=True)
            for events in (self.local / BOARD).iterdir():
                (self.folder / BOARD / events.name).write_bytes(events.read_bytes())
                events.unlink()
            (self.folder / LOG).write_bytes((self.local / LOG).read_bytes())


def read(folder: files.Location, step: int) -> list[dict[str, Any]]:
    """The rows up to `step`. A log that was moved away has none, and its successor starts late."""
    path = folder / LOG
    if not (step and path.exists()):
        return []
    rows: list[dict[str, Any]] = []
    with files.parsing(path, "restore it, or move it away to go on without it"):
        for line in path.read_bytes().splitlines():
            row = json.loads(line)
            if row["step"] > step and not rows:
                return []
            if rows and row["step"] != rows[-1]["step"] + 1:
                break
            rows.append(row | {name: float(row[name]) for name in SUMMED_UP})
            if row["step"] == step:
                return rows
        raise ValueError(f"it lacks step {rows[-1]['step'] + 1 if rows else 1} of {step}")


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
