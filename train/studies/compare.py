"""Running a study from its plan to its verdicts."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from tqdm.auto import tqdm

from structured_mixers.train import files
from structured_mixers.train.errors import InUse, RunError
from structured_mixers.train.models import Mixers
from structured_mixers.train.studies import flags, floors, verdicts
from structured_mixers.train.studies.plan import Arms, as_begun, register
from structured_mixers.train.studies.runs import Runs, Slot
from structured_mixers.train.studies.study import Comparison, Study, load_study
from structured_mixers.train.tasks import Tasks

logger = logging.getLogger(__name__)


def compare(
    study: Any,
    mixers: Mixers = None,
    *,
    tasks: Tasks = None,
    workdir: str | files.Location | None = None,
    overrides: Sequence[str] = (),
    part: tuple[int, int] = (1, 1),
) -> dict[str, Any]:
    """Run or resume a study, and return what its `results.json` holds.

    Args:
        study: the name of a built-in study, a YAML file or a mapping.
        mixers: your own factories, by the name that an arm's `model.mixer` uses.
        tasks: your own factories, by the name that the study gives the task.
        overrides: `key=value` strings for the study, or for all its runs.
        part: (i, n) does only every n-th run, from the i-th on. While runs remain, the result
            holds only `remaining` and `workdir`.
    """
    if not 1 <= part[0] <= part[1]:
        raise RunError(f"part: expected i/n with i from 1 to n, got {part[0]}/{part[1]}")
    name = Path(study).stem if isinstance(study, str | Path) else "study"
    root = files.locate(Path("runs") / name if workdir is None else workdir)
    study = load_study(as_begun(study, root), overrides)
    arms = register(study, mixers, tasks, root)
    if remaining := _run(arms, part):
        return {"remaining": remaining, "workdir": str(root)}

    from structured_mixers.train.studies import report  # Only this needs Matplotlib.

    results = _analyse(study, arms) | {"remaining": 0, "workdir": str(root)}
    files.write_whole(root / "results.json", files.to_json(results, indent=2))
    report.write(results, list(arms.values()), root)
    return results


def _run(arms: Arms, part: tuple[int, int]) -> int:
    """Do this part's unfinished runs, and count what is left in the whole study."""
    every = [(runs, slot) for runs in arms.values() for slot in (*runs.tuning(), *runs.reported())]

    def turn(index: int, runs: Runs, slot: Slot) -> int:
        """Each trial of a walk waits for the last, so one part does them all."""
        walks = runs.study.trials and slot.trial is not None
        return list(arms).index((runs.task_name, runs.arm_name)) if walks else index

    own = [run for n, run in enumerate(every) if turn(n, *run) % part[1] == part[0] - 1]
    own = [(runs, slot) for runs, slot in own if not runs.finished(slot)]
    progress = tqdm(own, unit="run", disable=None)
    for number, (runs, slot) in enumerate(progress, 1):
        progress.set_description(f"{runs.task_name}/{runs.arm_name}")
        if (setting := runs.setting(slot)) and not runs.finished(slot):
            if progress.disable:
                logger.warning("run %d of %d: %s", number, len(own), runs.folder(slot).path)
            with contextlib.suppress(InUse):
                runs.complete(slot, setting)
    for runs in arms.values():
        runs.check()  # Tuning has chosen by now, and other parts may have added runs.
    return sum(not runs.finished(slot) for runs, slot in every)


def _outcome(comparison: Comparison, arms: Arms, floor: float) -> verdicts.Outcome:
    pair = comparison.arm, comparison.against
    ours, theirs = (arms[comparison.task, arm].scores(comparison) for arm in pair)
    valid = Comparison(metric="best." * comparison.metric.startswith("best.") + "valid.loss")
    learned = {
        arm
        for (task, arm), runs in arms.items()
        if task == comparison.task and floors.beaten(floor, runs.scores(valid))
    }
    return verdicts.Outcome(comparison, ours, theirs, not learned.isdisjoint(pair), bool(learned))


def _analyse(study: Study, arms: Arms) -> dict[str, Any]:
    tasks = {}
    for name, task in {name: runs.task for (name, _), runs in arms.items()}.items():
        losses = floors.losses(task)
        best = floors.floor(losses)
        tasks[name] = {"floor": losses[best], "floor_predictor": best, "predictors": losses}
    claims, descriptive = (
        [_outcome(comparison, arms, tasks[comparison.task]["floor"]) for comparison in listed]
        for listed in (study.claims, study.descriptive)
    )
    summaries = {key: runs.summary() for key, runs in arms.items()}

    def flagged(row: dict[str, Any]) -> dict[str, Any]:
        pair = (summaries[row["task"], row[side]] for side in ("arm", "against"))
        return row | {"flags": flags.between(*pair)}

    return {
        "seeds": study.seeds,
        "match": study.match,
        "device": jax.devices()[0].device_kind,
        "tasks": tasks,
        "arms": list(summaries.values()),
        "claims": list(map(flagged, verdicts.judge(claims))),
        "descriptive": [flagged(outcome.effect()) for outcome in descriptive],
    }
