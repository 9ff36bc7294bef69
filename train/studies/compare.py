"""Running a study from its plan to its verdicts."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from structured_mixers.train import tasks
from structured_mixers.train.config import flatten
from structured_mixers.train.errors import InUse, RunError
from structured_mixers.train.models import Mixers
from structured_mixers.train.runs import differences, identity, to_json, write_whole
from structured_mixers.train.studies import matching, measures, verdicts
from structured_mixers.train.studies.runs import Runs
from structured_mixers.train.studies.study import Comparison, Study, load_study

FORMAT_VERSION = 1

Arms = dict[tuple[str, str], Runs]  # By task and arm.


def compare(
    study: Any,
    mixers: Mixers = None,
    *,
    workdir: str | Path | None = None,
    overrides: Sequence[str] = (),
    part: tuple[int, int] = (1, 1),
) -> dict[str, Any]:
    """Run or resume a study, and return what its `results.json` holds.

    Args:
        study: the name of a built-in study, a YAML file or a mapping.
        mixers: your own factories, by the name that an arm's `model.mixer` uses.
        overrides: `key=value` strings for the study, or for all its runs.
        part: (i, n) does only every n-th run, from the i-th on. While runs remain, the result
            holds only `remaining` and `workdir`.
    """
    if not 1 <= part[0] <= part[1]:
        raise RunError(f"part: expected i/n with i from 1 to n, got {part[0]}/{part[1]}")
    name = Path(study).stem if isinstance(study, str | Path) else "study"
    root = Path(Path("runs") / name if workdir is None else workdir).expanduser()
    study = load_study(study, overrides)
    arms = _plan(study, mixers, root)
    _register(study, arms, root)
    if remaining := _run(arms, part):
        return {"remaining": remaining, "workdir": str(root)}

    from structured_mixers.train.studies import report  # Only this needs Matplotlib.

    results = _analyse(study, arms) | {"remaining": 0, "workdir": str(root)}
    write_whole(root / "results.json", to_json(results, indent=2))
    report.write(results, list(arms.values()), root)
    return results


def _stored_plan(root: Path) -> dict[str, Any]:
    path = root / "plan.json"
    return dict(flatten(json.loads(path.read_text()))) if path.exists() else {}


def _plan(study: Study, mixers: Mixers, root: Path) -> Arms:
    arms, stored = {}, _stored_plan(root)
    for name in filter(study.arms_on, study.tasks):
        configs = {arm: study.config(name, arm) for arm in study.arms_on(name)}
        task = tasks.load_task(next(iter(configs.values())))
        keys = {arm: f"{name}/{arm}.model.mlp" for arm in configs}
        widths = {arm: stored[key] for arm, key in keys.items() if key in stored}
        sized = matching.match(configs, study.match_on(name), task, mixers, widths)
        for arm, matched in sized.items():
            arms[name, arm] = Runs(study, name, arm, task, matched, mixers, root)
    return arms


def _register(study: Study, arms: Arms, root: Path) -> None:
    """Record the claims before the first run, so that they cannot be chosen after the fact."""
    design = ("match", "seeds", "learning_rates", "tuning_seeds")
    plan: dict[str, Any] = {"format_version": FORMAT_VERSION}
    plan |= {key: getattr(study, key) for key in design}
    plan["claims"] = {str(n): dataclasses.asdict(c) for n, c in enumerate(study.claims, 1)}
    for (task, arm), runs in arms.items():
        plan[f"{task}/{arm}"] = identity(runs.arm.config, runs.task) | {
            "steps": runs.arm.config.steps
        }
        if study.match_on(task) != study.match:
            plan[f"{task}/{arm}"]["match"] = study.match_on(task)
    if (root / "plan.json").exists():
        stored = _stored_plan(root)
        # A metric's own direction is not the plan's to choose, whatever a stored one says.
        for n, claim in enumerate(study.claims, 1):
            if measures.scale(claim.metric) and f"claims.{n}.better" in stored:
                stored[f"claims.{n}.better"] = claim.better
        if listed := differences(stored, dict(flatten(plan))):
            raise RunError(f"{root} holds a different study ({listed}): choose another workdir")
        return
    if present := [name for name in ("results.json", "report.md") if (root / name).exists()]:
        raise RunError(f"{root} is not a study folder, yet it holds {present[0]}")
    root.mkdir(parents=True, exist_ok=True)
    write_whole(root / "plan.json", to_json(plan, indent=2))


def _run(arms: Arms, part: tuple[int, int]) -> int:
    """Do this part's unfinished runs, and count what is left in the whole study."""
    every = [(runs, slot) for runs in arms.values() for slot in (*runs.tuning(), *runs.reported())]
    own = [(runs, slot) for runs, slot in every[part[0] - 1 :: part[1]] if not runs.finished(slot)]
    for runs, slot in (progress := tqdm(own, unit="run", disable=None)):
        progress.set_description(f"{runs.task_name}/{runs.arm_name}")
        if (lr := slot[1] or runs.learning_rate()) and not runs.finished(slot):
            with contextlib.suppress(InUse):
                runs.complete(slot, lr)
    return sum(not runs.finished(slot) for runs, slot in every)


def _outcome(comparison: Comparison, arms: Arms) -> verdicts.Outcome:
    pair = [arms[comparison.task, arm] for arm in (comparison.arm, comparison.against)]
    # With no limit, `scores` gives what was measured.
    unlimited = measures.SIGNS[str(comparison.better)] * math.inf
    ours, theirs = (runs.scores(dataclasses.replace(comparison, worst=unlimited)) for runs in pair)
    loss = Comparison(metric="valid.loss", better="lower", worst=math.inf)
    learned = any(np.median(runs.scores(loss)) < runs.task.trivial_loss for runs in pair)
    return verdicts.Outcome(comparison, ours, theirs, learned)


def _analyse(study: Study, arms: Arms) -> dict[str, Any]:
    claims, descriptive = (
        [_outcome(comparison, arms) for comparison in listed]
        for listed in (study.claims, study.descriptive)
    )
    summaries = [
        {"task": task, "arm": arm, "mlp": runs.arm.config.model.mlp, "lr": runs.learning_rate()}
        | {"match": study.match_on(task), "trivial_loss": runs.task.trivial_loss}
        | runs.arm.counts
        | {"diverged": sum(map(runs.diverged, runs.reported()))}
        for (task, arm), runs in arms.items()
    ]
    return {
        "seeds": study.seeds,
        "match": study.match,
        "device": jax.devices()[0].device_kind,
        "arms": summaries,
        "claims": verdicts.judge(claims),
        "descriptive": [outcome.effect() for outcome in descriptive],
    }
