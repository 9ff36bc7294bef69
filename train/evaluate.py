"""Loading the model that a run left, and scoring it under other conditions."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from structured_mixers.layers.collect import outermost
from structured_mixers.train import tasks
from structured_mixers.train.config import Config, DataConfig, load_config
from structured_mixers.train.devices import Devices
from structured_mixers.train.errors import RunError, unknown
from structured_mixers.train.models import Backbone, Mixers
from structured_mixers.train.runs import Workdir, checkpoints
from structured_mixers.train.scoring import Scorer
from structured_mixers.train.step import Trainer

DATA_KEYS = tuple(f"data.{field.name}" for field in dataclasses.fields(DataConfig))
EVALUATION_KEYS = ("max_lag", "batch_size", *DATA_KEYS)


def load(workdir: str | Path, mixers: Mixers = None) -> Backbone:
    """The model in a run folder's newest readable checkpoint. It needs none of the run's data."""
    folder = Workdir(workdir)
    return restore(Trainer(folder.config(), folder.spec(), mixers), folder)


def restore(trainer: Trainer, folder: Workdir) -> Backbone:
    return trainer.evaluation_model(checkpoints.restore(folder.checkpoints, trainer.shapes)[1])


def check_overrides(overrides: Sequence[str]) -> None:
    for key, _, value in (override.partition("=") for override in overrides):
        if key not in EVALUATION_KEYS:
            raise unknown("key for evaluation", key, EVALUATION_KEYS)
        if key == "max_lag" and not value.isdecimal():
            raise RunError(f"max_lag: expected a whole number, got {value!r}")


def evaluate(
    workdir: str | Path, mixers: Mixers = None, *, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Score a run on its validation and test splits. The run folder is only read.

    `overrides` may change `batch_size` and anything under `data`, such as `data.length`.
    `max_lag=N` first grows every mixer that has a `grow` method.
    """
    return Evaluation(Workdir(workdir).config(), overrides).score(load(workdir, mixers))


class Evaluation:
    """The data and the compiled scorer for some overrides, which a study's seeds share."""

    def __init__(self, trained_with: Config, overrides: Sequence[str]) -> None:
        check_overrides(overrides)
        max_lags = [override for override in overrides if override.startswith("max_lag=")]
        self.max_lag = int(max_lags[-1].partition("=")[2]) if max_lags else None
        settings = [override for override in overrides if override not in max_lags]
        config = load_config(trained_with, ["accumulate=1", *settings])
        self.task, self.scorer = tasks.load_task(config), Scorer(Devices(config))

    def score(self, model: Backbone) -> dict[str, Any]:
        """With a `max_lag`, this grows the model in place."""
        if dataclasses.replace(self.task.spec, length=model.spec.length) != model.spec:
            raise RunError("this data has another vocabulary than the model was trained on")
        splits = {"valid": self.task.valid, "test": self.task.test}
        try:
            if self.max_lag is not None:
                _grow(model, self.max_lag)
            scores = {name: self.scorer.score(model, split) for name, split in splits.items()}
        except ValueError as error:
            raise RunError(f"this model cannot be scored that way: {error}") from error
        return scores | {"trivial_loss": self.task.trivial_loss}


def _grow(model: Backbone, max_lag: int) -> None:
    mixers = outermost(model, "grow").values()
    if not mixers:
        raise ValueError("none of its mixers has a max_lag")
    for mixer in mixers:
        mixer.grow(max_lag)
