"""Giving every arm on a task the same size, by widening the MLPs of the smaller ones."""

from typing import Any, NamedTuple

from structured_mixers.train.config import Config
from structured_mixers.train.errors import RunError
from structured_mixers.train.models import Mixers
from structured_mixers.train.runs import with_model
from structured_mixers.train.step import Trainer
from structured_mixers.train.tasks import Task

TOLERANCE = 0.05


class Arm(NamedTuple):
    config: Config
    counts: dict[str, int]  # "parameters" and "multiply_adds".


def sized(config: Config, width: int, task: Task, mixers: Mixers) -> Arm:
    config = with_model(config, mlp=width)
    trainer = Trainer(config, task.spec, mixers)
    costs: Any = trainer.costs(task.valid, config.batch_size)
    return Arm(config, costs | {"parameters": costs["parameters"]["total"]})


def match(configs: dict[str, Config], measure: str, task: Task, mixers: Mixers) -> dict[str, Arm]:
    arms = {name: sized(c, c.model.mlp, task, mixers) for name, c in configs.items()}
    if measure == "none":
        return arms
    target = max(arm.counts[measure] for arm in arms.values())
    for name, arm in arms.items():
        if arm.counts[measure] == target:
            continue
        # From a width of 1 on, both counts are linear in it.
        width = max(arm.config.model.mlp, 1)
        start, wider = (sized(arm.config, width + n, task, mixers) for n in (0, 1))
        slope = wider.counts[measure] - start.counts[measure]
        width += max(0, round((target - start.counts[measure]) / slope))
        widened = sized(arm.config, width, task, mixers)
        arms[name] = min(arm, widened, key=lambda option: abs(option.counts[measure] - target))
    counts = {name: arm.counts[measure] for name, arm in arms.items()}
    if max(counts.values()) > (1 + TOLERANCE) * min(counts.values()):
        raise RunError(f"no MLP widths match the {measure} within 5%: {counts}; use a wider model")
    return arms
