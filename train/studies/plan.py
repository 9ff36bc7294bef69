"""`plan.json`: a study's claims and settings, recorded so that none is chosen after the fact."""

import dataclasses
import json
from typing import Any

from structured_mixers.train import files
from structured_mixers.train.config import flatten, parse_overrides, presets
from structured_mixers.train.errors import RunError
from structured_mixers.train.models import Mixers
from structured_mixers.train.runs import (
    FORMAT_VERSION,
    Data,
    Job,
    Recipe,
    Workdir,
    additions,
    differences,
    migration,
    read_versioned,
    require_read,
)
from structured_mixers.train.studies import matching, measures
from structured_mixers.train.studies.runs import Runs
from structured_mixers.train.studies.study import SET_BY_STUDY, Study
from structured_mixers.train.tasks import Tasks

PLAN, OUTPUTS = "plan.json", ("results.json", "report.md")
DESIGN = ("match", "seeds", "learning_rates", "tuning_seeds", "trials")
REMEDY = f"restore it, or move it away with {' and '.join(OUTPUTS)} to plan anew"

Jobs = dict[tuple[str, str], Job]  # By task and arm.
Arms = dict[tuple[str, str], Runs]


def as_begun(source: Any, root: files.Location) -> Any:
    """A built-in study's name stands for its format 1 file in a folder that began with that."""
    earlier = presets("studies/format_1")
    if not (isinstance(source, str) and source in earlier and (root / PLAN).exists()):
        return source
    searched = read_versioned(root / PLAN, "study", REMEDY).get("trials")
    return source if searched or not _has_begun(root) else str(earlier[source])


def register(study: Study, mixers: Mixers, tasks: Tasks, root: files.Location) -> Arms:
    """Each arm's runs. A study that has begun keeps its plan, with its defaults and widths."""
    jobs = _jobs(study, mixers, tasks)
    _require_read(study, jobs)
    stored = _read(root, study, jobs)
    widths = {}
    if stored is not None and _has_begun(root):
        with files.parsing(root / PLAN, REMEDY):
            known = {
                key: stored["arms"][_name(key)] for key in jobs if _name(key) in stored["arms"]
            }
            jobs |= {key: jobs[key].under(arm["defaults"]) for key, arm in known.items()}
            widths = {key: int(arm["mlp"]) for key, arm in known.items()}
            listed = _differences(stored, _plan(study, jobs, widths), jobs)
        if listed:
            raise RunError(f"{root} holds a different study ({listed}): choose another workdir")

    arms = {}
    for task in filter(study.arms_on, study.tasks):
        configs = {arm: jobs[task, arm].resolved() for arm in study.arms_on(task)}
        data = jobs[task, next(iter(configs))].data.task
        if widths:
            sized = {
                a: matching.sized(c, widths[task, a], data, mixers) for a, c in configs.items()
            }
        else:
            sized = matching.match(configs, study.match_on(task), data, mixers)
        for arm, matched in sized.items():
            arms[task, arm] = Runs(study, task, arm, jobs[task, arm], matched, root)
            arms[task, arm].check()
            if not widths:
                _check_ladders(arms[task, arm])
    if not widths or stored is None or stored["format_version"] != FORMAT_VERSION:
        root.mkdir(parents=True, exist_ok=True)
        plan = _plan(study, jobs, {key: runs.arm.config.model.mlp for key, runs in arms.items()})
        files.write_whole(root / PLAN, json.dumps(plan, indent=2) + "\n")
    return arms


def _check_ladders(runs: Runs) -> None:
    """Before anything trains, each value must build, and keep the size that was matched."""
    measure = runs.study.match_on(runs.task_name)
    for key, values in runs.search.ladders.items():
        for value in values:
            counts = runs.counts({key: value})
            change = counts[measure] / runs.arm.counts[measure] - 1 if measure in counts else 0
            if abs(change) > matching.TOLERANCE:
                raise RunError(
                    f"arm {runs.arm_name}: {key}={value} changes its {measure} by {change:+.0%} "
                    f"on {runs.task_name}, which undoes the match: make that another arm"
                )


def _name(key: tuple[str, str]) -> str:
    return "/".join(key)


def _jobs(study: Study, mixers: Mixers, tasks: Tasks = None) -> Jobs:
    jobs: Jobs = {}
    for task in filter(study.arms_on, study.tasks):
        configs = {arm: study.config(task, arm) for arm in study.arms_on(task)}
        data = Data.load(next(iter(configs.values())), tasks)
        jobs |= {(task, arm): Job.of(config, data, mixers) for arm, config in configs.items()}
    return jobs


def _require_read(study: Study, jobs: Jobs) -> None:
    require_read(study.settings, list(jobs.values()))
    for task in filter(study.arms_on, study.tasks):
        own = [jobs[task, arm] for arm in study.arms_on(task)]
        # Like a preset, a task may hold options for mixers that are not compared on it.
        settings = flatten(study.tasks[task])
        require_read({k: v for k, v in settings if not k.startswith("model.options.")}, own)
    for arm in study.arms:
        if own := [job for key, job in jobs.items() if key[1] == arm]:
            require_read(study.fixed(arm), own)
            require_read(study.ladders(arm), own)
    for comparison in study.comparisons():
        require_read(parse_overrides(comparison.evaluate), [jobs[comparison.task, comparison.arm]])


def _read(root: files.Location, study: Study, jobs: Jobs) -> dict[str, Any] | None:
    if not (root / PLAN).exists():
        if present := [name for name in OUTPUTS if (root / name).exists()]:
            raise RunError(f"{root} is not a study folder, yet it holds {present[0]}")
        return None
    stored = read_versioned(root / PLAN, "study", REMEDY)
    if stored["format_version"] == 1:
        directions = {c.metric: c.better for c in study.claims if measures.scale(c.metric)}
        with files.parsing(root / PLAN, REMEDY):
            return migration.plan(stored, {_name(k): job for k, job in jobs.items()}, directions)
    mixers = next(iter(jobs.values())).mixers
    with files.parsing(root / PLAN, REMEDY):
        arms = {name: additions.completed(arm, mixers) for name, arm in stored["arms"].items()}
    return stored | {"arms": arms}


def _has_begun(root: files.Location) -> bool:
    """Until a run leaves something to look at, a plan can be corrected."""
    folders = [root]
    for _ in ("task", "arm", "run"):
        folders = [path for folder in folders for path in folder.iterdir() if path.is_dir()]
    return any((root / name).exists() for name in OUTPUTS) or any(
        Workdir(path).holds_work() for path in folders
    )


def _plan(study: Study, jobs: Jobs, widths: dict[tuple[str, str], int]) -> dict[str, Any]:
    plan: dict[str, Any] = {"format_version": FORMAT_VERSION}
    plan |= {key: getattr(study, key) for key in DESIGN}
    plan["claims"] = {str(n): dataclasses.asdict(c) for n, c in enumerate(study.claims, 1)}
    plan["arms"] = {
        _name(key): job.to_store()
        | {"match": study.match_on(key[0]), "mlp": widths.get(key), "tune": study.ladders(key[1])}
        for key, job in jobs.items()
    }
    return plan


def _differences(stored: dict[str, Any], wanted: dict[str, Any], jobs: Jobs) -> str:
    by_name = {_name(key): job for key, job in jobs.items()}
    spec = next(iter(jobs.values())).spec  # No part of a run's identity.

    def terms(plan: dict[str, Any]) -> dict[str, Any]:
        plan = {"trials": 0} | plan
        found = {key: plan[key] for key in (*DESIGN, "claims")} | {"arms": sorted(plan["arms"])}
        for name in by_name.keys() & stored["arms"].keys():
            recipe = Recipe.stored(plan["arms"][name], spec)
            design = {"steps": recipe.config.steps, "match": plan["arms"][name]["match"]}
            found[name] = recipe.identity() | design | {"tune": plan["arms"][name].get("tune", {})}
        return {key: value for key, value in flatten(found) if value != {}}

    def matters(key: str) -> bool:
        name, _, setting = key.partition(".")
        return name not in by_name or (setting not in SET_BY_STUDY and by_name[name].reads(setting))

    return differences(terms(stored), terms(wanted), matters)
