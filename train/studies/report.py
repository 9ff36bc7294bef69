"""A study's results as a Markdown page with figures."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter1d

from structured_mixers.train import files, pictures
from structured_mixers.train.evaluate import restore
from structured_mixers.train.studies import statistics
from structured_mixers.train.studies.runs import Runs

SMOOTHING_SHARE = 50
KERNELS_PER_ROW = 4
COLOURS, LINE_STYLES = 10, ("-", "--", "-.")  # Matplotlib repeats its colours after ten.
ARM_COLUMNS = ("task", "arm", "match", "parameters", "multiply_adds", "mlp", "diverged")
EFFECT_HEADER = ("Claim", "Task", "Metric", "Arm", "Against", "Gain", "95% interval", "Gain / sd")


def _text(value: object) -> str:
    """The user's words stay words, whatever Markdown or HTML they look like."""
    return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_text, line))} |" for line in lines)


def _mean(arm: str, scores: list[float], worst: float) -> str:
    clipped = scores.count(worst)
    return f"{arm}: {np.mean(scores):.4g}" + (f" ({clipped} at worst)" if clipped else "")


def _claim(row: dict[str, Any]) -> list[str]:
    reason = f": {row['reason']}" if "reason" in row else ""
    return [
        *_effect(row),
        f"{row['corrected_p']:.4f}",
        row["verdict"] + reason,
        "; ".join(row["flags"]),
    ]


def _effect(row: dict[str, Any]) -> list[str]:
    margin = "" if row["margin"] is None else f" (within {row['margin']:g})"
    return [
        row["claim"] + margin,
        " ".join([row["task"], *row["evaluate"]]),
        row["metric"],
        _mean(row["arm"], row["scores"], row["worst"]),
        _mean(row["against"], row["scores_against"], row["worst"]),
        f"{row['gain']:.3g}",
        "{:.3g} to {:.3g}".format(*row["interval"]),
        "" if row["standardised_gain"] is None else f"{row['standardised_gain']:.2f}",
    ]


def _figure(arms: list[Runs], task: dict[str, Any]) -> Figure:
    folders = {
        runs.arm_name: [runs.folder(slot) for slot in runs.reported() if not runs.diverged(slot)]
        for runs in arms
    }
    arms, models = [runs for runs in arms if folders[runs.arm_name]], {}
    for runs in arms:
        chosen: Any = runs.search.best(runs.loss)
        model = restore(runs.trainer(chosen), folders[runs.arm_name][0])
        if pictures.with_kernel(model, 0) is not None:
            models[runs.arm_name] = model
    columns, rows = min(len(models), KERNELS_PER_ROW), -(-len(models) // KERNELS_PER_ROW)
    figure = Figure(figsize=(12, 4 + 2.5 * rows), layout="constrained")
    heights = [4, 2.5 * rows] if rows else [4]
    curves, *kernels = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for index, (name, model) in enumerate(models.items(), 1):
        pictures.layer_kernel(model, 0, name, kernels[0].add_subplot(rows, columns, index))
    by_step, by_time = curves.subplots(1, 2, sharey=True)
    for index, runs in enumerate(arms):
        style = LINE_STYLES[index // COLOURS % len(LINE_STYLES)]
        logs = [[(r["loss"], r["seconds"]) for r in f.metrics()] for f in folders[runs.arm_name]]
        loss, seconds = np.median(logs, axis=0).T
        loss = uniform_filter1d(loss, max(1, len(loss) // SMOOTHING_SHARE))
        by_step.plot(np.arange(1, len(loss) + 1), loss, style, label=runs.arm_name)
        by_time.plot(seconds, loss, style)
    for ax in (by_step, by_time):
        ax.axhline(task["floor"], color="grey", linestyle=":", label="floor")
    by_step.set(xlabel="step", ylabel="training loss (median of seeds)", yscale="log")
    by_time.set(xlabel="seconds, without compiling")
    curves.legend(*by_step.get_legend_handles_labels(), loc="outside right upper")
    return figure


def _arm(arm: dict[str, Any]) -> list[object]:
    chosen = {"lr": arm["lr"]} | arm["tuned"]
    tuned = (f"{key}={value}{' (edge)' * (key in arm['at_edge'])}" for key, value in chosen.items())
    seconds = "" if arm["train_seconds"] is None else f"{arm['train_seconds']:.3g}"
    return [*(arm[key] for key in ARM_COLUMNS), seconds, ", ".join(tuned)]


def _floor(name: str, task: dict[str, Any]) -> list[str]:
    others = (
        f"{k}: {v:.4g}" for k, v in task["predictors"].items() if k != task["floor_predictor"]
    )
    return [name, f"{task['floor_predictor']}: {task['floor']:.4g}", ", ".join(others)]


def _page(results: dict[str, Any]) -> str:
    verdicts = [_claim(row) for row in results["claims"]]
    sections = [
        "# Study report",
        f"{results['seeds']} paired seeds on {_text(results['device'])}. A positive gain favours "
        "the arm. p is from the exact paired permutation test, with Holm's correction over the "
        "claims.",
        "## Claims",
        _table([*EFFECT_HEADER, "p", "Verdict", "Flags"], verdicts),
    ]
    if len(verdicts) > statistics.most_claims(results["seeds"]):
        sections.append("There are too few seeds for any of these claims to reach a verdict.")
    if results["descriptive"]:
        rows = ([*_effect(row), "; ".join(row["flags"])] for row in results["descriptive"])
        sections += ["## Descriptive", _table([*EFFECT_HEADER, "Flags"], rows)]
    floors = (_floor(*task) for task in results["tasks"].items())
    sections += [
        "## Floors",
        _table(("Task", "Validation loss to beat", "Other predictors"), floors),
    ]
    sections += ["## Arms", _table([*ARM_COLUMNS, "seconds", "tuned"], map(_arm, results["arms"]))]
    for task in dict.fromkeys(arm["task"] for arm in results["arms"]):
        sections += [f"## {_text(task)}", f"![Losses and learned kernels]({task}/curves.png)"]
    return "\n\n".join(sections) + "\n"


def write(results: dict[str, Any], arms: list[Runs], root: files.Location) -> None:
    for task in dict.fromkeys(runs.task_name for runs in arms):
        figure = _figure([r for r in arms if r.task_name == task], results["tasks"][task])
        pictures.save(figure, root / task / "curves.png", dpi=110)
    files.write_whole(root / "report.md", _page(results))
