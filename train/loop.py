"""A training run from its settings to its result, and loading the model that it leaves."""

import contextlib
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import jax
import optax
from tqdm.auto import tqdm

from structured_mixers.train import checkpoints, tasks
from structured_mixers.train.causality import require_causal
from structured_mixers.train.config import Config, Source, load_config
from structured_mixers.train.errors import RunError
from structured_mixers.train.mixers import Mixers
from structured_mixers.train.model import Backbone
from structured_mixers.train.steps import Trainer, TrainState
from structured_mixers.train.tasks.base import Task
from structured_mixers.train.workdir import Workdir, default_path, to_json

logger = logging.getLogger(__name__)


def run(
    config: Source,
    mixers: Mixers = None,
    *,
    workdir: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """Train, or resume the same run, and return what `result.json` holds.

    Args:
        config: a preset's name, a YAML file, a mapping or a `Config`.
        mixers: your own factories, by the name that `model.mixer` uses.
        workdir: the run folder; by default one under `runs/` that is named after the settings.
        overrides: `key=value` strings.
    """
    config = load_config(config, overrides)
    task = tasks.load_task(config)
    trainer = Trainer(config, task.spec, mixers)
    if task.spec.next_token:
        require_causal(config.model, task.spec.length, mixers)
    folder = Workdir(default_path(config) if workdir is None else workdir)
    with folder.claim(config, task):
        start, state = _starting_point(trainer, config, folder)
        folder.write_config(config)
        state, seconds = _train(trainer, state, start, config, task, folder)
        result: dict[str, Any] = {
            split: trainer.evaluate(state, tasks.evaluation_batches(examples, config.batch_size))
            for split, examples in task.splits.items()
            if split != "train"
        }
        result |= {
            "steps": config.steps,
            "trivial_loss": task.trivial_loss,
            "parameters": optax.tree.size(state.params),
            "train_seconds": seconds,
            "device": jax.devices()[0].device_kind,
            "diagnostics": trainer.diagnostics(state),
            "workdir": str(folder.path),
        }
        folder.write_result(result)
    return result


def load(workdir: str | Path, mixers: Mixers = None) -> Backbone:
    """The model in a run folder's newest readable checkpoint. It needs none of the run's data."""
    folder = Workdir(workdir)
    trainer = Trainer(folder.config(), folder.spec(), mixers)
    return trainer.evaluation_model(checkpoints.restore(folder.checkpoints, trainer.shapes())[1])


def _starting_point(trainer: Trainer, config: Config, folder: Workdir) -> tuple[int, TrainState]:
    if not checkpoints.saved_steps(folder.checkpoints):
        return 0, trainer.initialise(config.seed)
    step, state = checkpoints.restore(folder.checkpoints, trainer.shapes())
    if step > config.steps:
        raise RunError(f"{folder.path} is at step {step}, past steps={config.steps}")
    checkpoints.set_aside_after(folder.checkpoints, step)
    logger.warning("resuming %s from step %d", folder.path, step)
    return step, state


def _train(
    trainer: Trainer, state: TrainState, start: int, config: Config, task: Task, folder: Workdir
) -> tuple[TrainState, float]:
    """The state after the last step, and the seconds spent on all steps, compiling apart."""
    file, seconds = folder.open_metrics(start)
    if start == config.steps:
        file.close()
        return state, seconds
    batches = tasks.training_batches(task.splits["train"], config.batch_size, config.seed, start)
    batch = next(batches)
    advance = trainer.step.lower(state, batch).compile()
    with (
        file,
        checkpoints.writer(folder.checkpoints) as checkpointer,
        tqdm(initial=start, total=config.steps, unit="step", disable=None) as progress,
        _deferred_signals() as signals,
    ):
        log = _Log(file, progress, seconds)
        for step in range(start + 1, config.steps + 1):
            state, metrics = advance(state, batch)
            batch = next(batches)
            log.add(step, metrics)
            stopping = bool(signals)
            if stopping or step % config.checkpoint_every == 0 or step == config.steps:
                log.sync()
                checkpoints.save(checkpointer, step, state)
            if stopping:
                logger.warning("saved step %d in %s; the same command resumes", step, folder.path)
                break
    if signals:
        raise KeyboardInterrupt
    return state, log.seconds


class _Log:
    """Writes each step's metrics one step late, so that the device never waits for the host."""

    def __init__(self, file: TextIO, progress: tqdm, seconds: float) -> None:
        self.file, self.progress, self.seconds = file, progress, seconds
        self.origin = time.perf_counter() - seconds
        self.pending: tuple[int, dict] | None = None

    def add(self, step: int, metrics: dict) -> None:
        self._write_pending()
        self.pending = step, metrics

    def sync(self) -> None:
        """Check and store every step so far, which must come before a checkpoint."""
        self._write_pending()
        os.fsync(self.file.fileno())

    def _write_pending(self) -> None:
        if self.pending is None:
            return
        (step, metrics), self.pending = self.pending, None
        values = {name: float(value) for name, value in jax.device_get(metrics).items()}
        self.seconds = time.perf_counter() - self.origin
        self.file.write(to_json({"step": step, "seconds": self.seconds} | values))
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise RunError(
                f"training diverged at step {step} ({', '.join(broken)} not finite); "
                "earlier checkpoints are kept; try a smaller lr"
            )
        self.progress.set_postfix(loss=f"{values['loss']:.4f}", refresh=False)
        self.progress.update()


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can save before it stops."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread else ():
            previous = signal.signal(number, lambda number, _: received.append(number))
            stack.callback(signal.signal, number, previous)
        yield received
