"""A training run, from its settings to its result."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from structured_mixers.train import devices, scoring, tasks
from structured_mixers.train.config import Config, Source, load_config
from structured_mixers.train.errors import RunError
from structured_mixers.train.models import Mixers, require_causal
from structured_mixers.train.runs import Workdir, checkpoints, default_path, metrics
from structured_mixers.train.step import Trainer, TrainState
from structured_mixers.train.tasks import Task

# Asking the other hosts whether they were told to stop makes each wait for the rest.
HOSTS_AGREE_EVERY = 10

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
    folder = Workdir(default_path(config, task) if workdir is None else workdir)
    return fit(prepare(config, task, mixers), config, task, folder)


def prepare(config: Config, task: Task, mixers: Mixers) -> Trainer:
    trainer = Trainer(config, task.spec, mixers)
    if task.spec.next_token:
        require_causal(config.model, task.spec.length, mixers)
    return trainer


def fit(
    trainer: Trainer,
    config: Config,
    task: Task,
    folder: Workdir,
    splits: Sequence[str] = ("valid", "test"),
) -> dict[str, Any]:
    with folder.claim(config, task):
        example = next(trainer.devices.training_batches(task.train, config.seed, 0))
        advance, compile_seconds = trainer.compile(example)
        start, state = _starting_point(trainer, config, folder)
        folder.write_config(config)
        if start < config.steps:
            batches = trainer.devices.training_batches(task.train, config.seed, start)
            state = _train(advance, state, batches, start, config, folder)

        model, memory = trainer.evaluation_model(state), advance.memory_analysis()
        result = {split: trainer.scorer.score(model, getattr(task, split)) for split in splits}
        result = (
            result
            | trainer.costs(task.valid, config.batch_size)
            | metrics.summarise(folder.metrics())
        )
        result |= {
            "trivial_loss": task.trivial_loss,
            "steps": config.steps,
            "compile_seconds": compile_seconds,
            "peak_memory_bytes": memory.argument_size_in_bytes + memory.temp_size_in_bytes,
            "device": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
            "diagnostics": scoring.diagnostics(model),
            "workdir": str(folder.path),
        }
        folder.write_result(result)
    return result


def _starting_point(trainer: Trainer, config: Config, folder: Workdir) -> tuple[int, TrainState]:
    if not checkpoints.saved_steps(folder.checkpoints):
        return 0, trainer.initialise(config.seed)
    step, state = checkpoints.restore(folder.checkpoints, trainer.shapes)
    if step > config.steps:
        raise RunError(f"{folder.path} is at step {step}, past steps={config.steps}")
    devices.wait_for_all("restored")
    if devices.is_leader():
        checkpoints.set_aside_after(folder.checkpoints, step)
        logger.warning("resuming %s from step %d", folder.path, step)
    devices.wait_for_all("tidied")
    return step, state


def _train(
    advance: Any, state: TrainState, batches: Iterator, start: int, config: Config, folder: Workdir
) -> TrainState:
    agree_every = HOSTS_AGREE_EVERY if jax.process_count() > 1 else 1
    with (
        _deferred_signals() as signals,
        checkpoints.writer(folder.checkpoints) as checkpointer,
        metrics.Log(folder, start, config.steps) as log,
    ):
        for step in range(start + 1, config.steps + 1):
            asked = time.perf_counter()
            batch = next(batches)
            input_seconds = time.perf_counter() - asked
            state, step_metrics = advance(state, batch, config.lr)
            log.add(step, step_metrics, input_seconds)
            stopping = step % agree_every == 0 and devices.anywhere(bool(signals))
            if stopping or step % config.checkpoint_every == 0 or step == config.steps:
                log.sync()
                checkpoints.save(checkpointer, step, state)
            if stopping:
                break
    if stopping or devices.anywhere(bool(signals)):
        logger.warning("saved step %d in %s; the same command resumes", step, folder.path)
        raise KeyboardInterrupt
    return state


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
