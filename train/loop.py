"""A training run, from its settings to its result."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from structured_mixers.train import devices, files, scoring, transfer
from structured_mixers.train.config import Config, Overrides, Source, load_config, preset_or_task
from structured_mixers.train.errors import RunError
from structured_mixers.train.models import Backbone, Mixers, require_causal
from structured_mixers.train.runs import (
    PICTURE,
    Best,
    Data,
    Job,
    Workdir,
    checkpoints,
    metrics,
    require_read,
)
from structured_mixers.train.step import Trainer, TrainState
from structured_mixers.train.tasks import Tasks

# Asking the other hosts whether they were told to stop makes each wait for the rest.
HOSTS_AGREE_EVERY = 10

logger = logging.getLogger(__name__)


def run(
    config: Source,
    mixers: Mixers = None,
    *,
    tasks: Tasks = None,
    workdir: str | files.Location | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Train, or resume the same run, and return what `result.json` holds.

    Args:
        config: a preset's name, a task of your own, a YAML file, a mapping or a `Config`.
        mixers: your own factories, by the name that `model.mixer` uses.
        tasks: your own factories, by the name that `task` uses.
        workdir: the run folder, local or `gs://`; by default one under `runs/`.
        overrides: `key=value` strings.
    """
    folder = None if workdir is None else Workdir(workdir, mixers)
    config = load_config(preset_or_task(config, tasks or ()), overrides)
    config = transfer.with_inherited_model(config, overrides, folder, mixers)
    job = Job.of(config, Data.load(config, tasks), mixers)
    require_read(overrides, [job])
    if job.data.task.description and devices.is_leader():
        logger.warning("%s", job.data.task.description)
    folder = folder or Workdir.default(job)
    return train(job, folder, alone=True)


def train(job: Job, folder: Workdir, alone: bool = False) -> dict[str, Any]:
    job = folder.continuation(job)
    return fit(prepare(job), job, folder, alone=alone)


def prepare(job: Job) -> Trainer:
    config = job.resolved()
    trainer = Trainer(config, job.spec, job.mixers)
    if job.spec.next_token:
        require_causal(config.model, job.spec.length, job.mixers)
    return trainer


def fit(
    trainer: Trainer,
    job: Job,
    folder: Workdir,
    splits: Sequence[str] = ("valid", "test"),
    alone: bool = False,
) -> dict[str, Any]:
    """A run that stands `alone`, outside a study or the demo, announces itself and draws."""
    config, task = job.config, job.data.task
    with folder.claim(job):
        finished = folder.result()
        start, state = _starting_point(trainer, job, folder, finished)
        earlier = metrics.read(folder.path, start)
        if finished and state is not None:
            folder.confirm(
                start, lambda: trainer.scorer.score(trainer.evaluation_model(state), task.valid)
            )
        if finished and finished["steps"] == start == _last_step(config, finished):
            _write_first(folder.register, job)
            return finished | {"workdir": str(folder.path)}

        best = trainer.best(folder)
        best.restore()
        if best.step > config.steps:
            raise RunError(f"{folder.path} is at step {best.step}, past steps={config.steps}")
        example = next(trainer.devices.training_batches(task.train, config.seed, 0))
        if alone and devices.is_leader():
            logger.warning("compiling the training step for %s", folder.path)
        advance, compile_seconds = trainer.compile(example)
        _write_first(_make_way, folder, job, start, best.step, finished)
        step = start
        if start < config.steps and not best.has_stalled(start, config):
            step, state = _train(trainer, advance, state, best, earlier, start, job, folder)

        def scores(model: Backbone) -> dict[str, Any]:
            return {split: trainer.scorer.score(model, getattr(task, split)) for split in splits}

        model, memory = trainer.evaluation_model(state), advance.memory_analysis()
        final, shown = scores(model), model
        result = final | trainer.costs(task.valid, config.batch_size)
        if best.step:
            shown = model if best.step == step else trainer.evaluation_model(best.restore())
            result["best"] = {"step": best.step} | (final if shown is model else scores(shown))
            result["stopped_early"] = step < config.steps
        # A summary of part of the log would pass for one of the run.
        if len(rows := metrics.read(folder.path, step)) == step:
            result |= metrics.summarise(rows)
        result |= {"baselines": task.baselines} if task.baselines else {}
        result |= {
            "trivial_loss": task.trivial_loss,
            "steps": step,
            "compile_seconds": compile_seconds,
            "peak_memory_bytes": memory.argument_size_in_bytes + memory.temp_size_in_bytes,
            "device": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
            "diagnostics": scoring.diagnostics(model),
            "workdir": str(folder.path),
        }
        result = folder.write_result(result)
        if alone:
            from structured_mixers.train import pictures  # Only this needs Matplotlib.

            pictures.of_run(shown, config.model.pattern(), rows, result, folder.path / PICTURE)
        return result


def _last_step(config: Config, finished: dict[str, Any] | None) -> int:
    """A run that ran out of patience stays where it stopped."""
    return finished["steps"] if finished and finished.get("stopped_early") else config.steps


def _starting_point(
    trainer: Trainer, job: Job, folder: Workdir, finished: dict[str, Any] | None
) -> tuple[int, Any]:
    """The step reached and the state there. A finished run needs no checkpoint to stay finished."""
    config, step, state = job.config, finished["steps"] if finished else 0, None
    reached = step
    if checkpoints.saved_steps(folder.checkpoints):
        step, state = checkpoints.restore(folder.checkpoints, trainer.shapes)
    elif not finished:
        state = trainer.initialise(config.seed)
        state = state if config.init_from is None else transfer.transferred(state, job)
    if (reached := max(reached, step)) > config.steps:
        raise RunError(f"{folder.path} is at step {reached}, past steps={config.steps}")
    if state is None and step < _last_step(config, finished):
        raise RunError(
            f"{folder.path} finished at step {step}, but has no checkpoint to go on from"
        )
    return step, state


def _write_first(write: Callable[..., None], *arguments: Any) -> None:
    """The first host writes, while no other is reading."""
    devices.wait_for_all("read")
    if devices.is_leader():
        write(*arguments)
    devices.wait_for_all("written")


def _make_way(
    folder: Workdir, job: Job, start: int, best_step: int, finished: dict[str, Any] | None
) -> None:
    if finished:
        folder.retire_result(finished["steps"])
    folder.register(job)
    checkpoints.set_aside_after(folder.best, best_step)
    if start:
        checkpoints.set_aside_after(folder.checkpoints, start)
        logger.warning("resuming %s from step %d", folder.path, start)


def _train(
    trainer: Trainer,
    advance: Any,
    state: TrainState,
    best: Best,
    earlier: list[dict],
    start: int,
    job: Job,
    folder: Workdir,
) -> tuple[int, TrainState]:
    config, task = job.config, job.data.task
    batches = trainer.devices.training_batches(task.train, config.seed, start)
    agree_every = HOSTS_AGREE_EVERY if jax.process_count() > 1 else 1
    with (
        _deferred_signals() as signals,
        checkpoints.writer(folder.checkpoints) as checkpointer,
        metrics.Log(folder.path, earlier, start, config.steps) as log,
    ):
        for step in range(start + 1, config.steps + 1):
            asked = time.perf_counter()
            batch = next(batches)
            input_seconds = time.perf_counter() - asked
            state, step_metrics = advance(state, batch, config.lr)
            log.add(step, step_metrics, input_seconds)
            last = step == config.steps
            if config.eval_every and (step % config.eval_every == 0 or last):
                with log.evaluating() as valid:
                    valid |= trainer.scorer.score(trainer.evaluation_model(state), task.valid)
                    best.offer(step, valid["loss"], state)
                last |= best.has_stalled(step, config)
            stopping = step % agree_every == 0 and devices.anywhere(bool(signals))
            if stopping or last or step % config.checkpoint_every == 0:
                log.sync()
                checkpoints.save(checkpointer, step, state)
            if stopping or last:
                break
    if stopping or devices.anywhere(bool(signals)):
        logger.warning("saved step %d in %s; the same command resumes", step, folder.path)
        raise KeyboardInterrupt
    return step, state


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
