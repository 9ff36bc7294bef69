"""The runs of one arm on one task: tuning its learning rate, then one run for each seed."""

import dataclasses
import functools
import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from structured_mixers.train import loop
from structured_mixers.train.config import flatten
from structured_mixers.train.errors import Diverged, unknown
from structured_mixers.train.evaluate import Evaluation, restore
from structured_mixers.train.models import Mixers
from structured_mixers.train.runs import Workdir, to_json, write_whole
from structured_mixers.train.step import Trainer
from structured_mixers.train.studies.matching import Arm
from structured_mixers.train.studies.study import CHANGE, FIRST_TUNING_SEED, Comparison, Study
from structured_mixers.train.tasks import Task

DIVERGED = "diverged.json"

Slot = tuple[int, float | None]  # A seed, and a learning rate if the run is for tuning.


@dataclasses.dataclass
class Runs:
    study: Study
    task_name: str
    arm_name: str
    task: Task
    arm: Arm
    mixers: Mixers
    root: Path
    evaluations: dict[str, Evaluation] = dataclasses.field(default_factory=dict)

    def tuning(self) -> list[Slot]:
        """Empty if there is nothing to choose between."""
        rates, seeds = self.study.learning_rates, range(self.study.tuning_seeds)
        return [(FIRST_TUNING_SEED + s, lr) for lr in rates for s in seeds] * (len(rates) > 1)

    def reported(self) -> list[Slot]:
        return [(seed, None) for seed in range(self.study.seeds)]

    def folder(self, slot: Slot) -> Workdir:
        name = f"seed-{slot[0]}" if slot[1] is None else f"tuning-{slot[1]}-{slot[0]}"
        return Workdir(self.root / self.task_name / self.arm_name / name)

    def diverged(self, slot: Slot) -> bool:
        return (self.folder(slot).path / DIVERGED).exists()

    def finished(self, slot: Slot) -> bool:
        return self.diverged(slot) or all(path.exists() for path in self._outputs(slot))

    def learning_rate(self) -> float | None:
        """The one with the lowest mean validation loss, or None while tuning is unfinished."""
        if not all(map(self.finished, self.tuning())):
            return None

        def loss(slot: Slot) -> float:
            result = self.folder(slot).result()
            return (
                math.inf
                if not result or result["valid"]["loss"] is None
                else result["valid"]["loss"]
            )

        slots = self.tuning()
        return min(
            self.study.learning_rates, key=lambda lr: sum(loss(s) for s in slots if s[1] == lr)
        )

    @functools.cached_property
    def trainer(self) -> Trainer:
        return loop.prepare(self.arm.config, self.task, self.mixers)

    def complete(self, slot: Slot, lr: float) -> None:
        folder, config = (
            self.folder(slot),
            dataclasses.replace(self.arm.config, seed=slot[0], lr=lr),
        )
        # Tuning never sees the test split.
        splits = ("valid", "test") if slot[1] is None else ("valid",)
        try:
            if folder.result() is None:
                loop.fit(self.trainer, config, self.task, folder, splits)
        except Diverged as error:
            write_whole(folder.path / DIVERGED, to_json({"reason": str(error)}))
            return
        for path, overrides in self._outputs(slot).items():
            if not path.exists():
                if path.name not in self.evaluations:
                    self.evaluations[path.name] = Evaluation(self.arm.config, overrides)
                scores = self.evaluations[path.name].score(restore(self.trainer, folder))
                write_whole(path, to_json(scores, indent=2))

    def scores(self, comparison: Comparison) -> np.ndarray:
        """One for each seed. None is worse than the comparison's declared worst."""
        values = np.array([self._score(slot, comparison) for slot in self.reported()])
        return (np.fmin if comparison.better == "lower" else np.fmax)(values, comparison.worst)

    def _score(self, slot: Slot, comparison: Comparison) -> float:
        if self.diverged(slot):
            return math.nan
        metric = comparison.metric.removeprefix(CHANGE)
        before = 0 if metric == comparison.metric else self._read(slot, metric, [])
        return self._read(slot, metric, comparison.evaluate) - before

    def _read(self, slot: Slot, metric: str, overrides: list[str]) -> float:
        found: dict[str, list[Any]] = {}
        for key, value in flatten(json.loads(self._output(slot, overrides).read_text())):
            # A diagnostic is averaged over the layers and heads that report it.
            name = (
                f"diagnostics.{key.rpartition('.')[2]}" if key.startswith("diagnostics.") else key
            )
            found.setdefault(name, []).append(value)
        if metric not in found:
            raise unknown(f"metric of {self.arm_name} on {self.task_name}", metric, found)
        return float(np.mean([np.array(value, float).mean() for value in found[metric]]))

    def _output(self, slot: Slot, overrides: list[str]) -> Path:
        digest = hashlib.sha256(json.dumps(overrides).encode()).hexdigest()[:8]
        return self.folder(slot).path / (
            f"evaluation-{digest}.json" if overrides else "result.json"
        )

    def _outputs(self, slot: Slot) -> dict[Path, list[str]]:
        """The files that the study reads from this run, and the overrides that give each."""
        wanted = [
            c.evaluate
            for c in self.study.comparisons()
            if slot[1] is None and c.task == self.task_name and self.arm_name in (c.arm, c.against)
        ]
        return {self._output(slot, overrides): overrides for overrides in [*wanted, list[str]()]}
