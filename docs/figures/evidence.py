"""Draw the figures of the results and performance pages, from what those pages report."""

import json
import re
from pathlib import Path

import numpy as np
from draw import save
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

HERE = Path(__file__).parent
PANELS = (
    ("rivals", "text", "Text"),
    ("rivals", "pmnist", "Permuted MNIST"),
    ("rivals", "copy", "Copy at 128"),
    ("rivals", "selective_copy", "Selective copy at 128"),
    ("queue", "selective_copy", "Selective copy at 64"),
    ("rivals", "associative_recall", "Associative recall"),
)
OURS = {"gkp": "C0", "toeplitz_arma": "C9", "bidiagonal_queue": "C2"}
RIVALS = {"hyena": "C1", "s4d": "C3", "mamba2": "C4", "attention": "C5"}
# The last three columns of the performance table.
SOURCES = (
    ("H100, measured", "o", "C0"),
    ("H100, modelled", "x", "C7"),
    ("CPU, measured", "s", "C1"),
)


def style(arm: str) -> dict:
    return {"color": (OURS | RIVALS)[arm], "marker": "o" if arm in OURS else "^", "linestyle": ""}


def loss_against_time(ax: Axes, study: str, task: str, title: str) -> None:
    results = json.loads((HERE.parent / "results" / study / "results.json").read_text())
    scores = {}
    for row in results["claims"] + results["descriptive"]:
        if row["task"] == task:
            scores |= {row["arm"]: row["scores"], row["against"]: row["scores_against"]}
    for arm in results["arms"]:
        if arm["task"] == task:
            losses = scores[arm["arm"]]
            ax.plot([arm["train_seconds"]] * len(losses), losses, alpha=0.6, **style(arm["arm"]))
    ax.set(title=title, xlabel="median training seconds", ylabel="test loss of each seed")
    ax.set(yscale="log" if task == "copy" else "linear", xlim=(0, 1.1 * ax.get_xlim()[1]))


def draw_results() -> None:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for ax, panel in zip(figure.subplots(2, 3).flat, PANELS, strict=True):
        loss_against_time(ax, *panel)
    keys = [Line2D([], [], label=arm, **style(arm)) for arm in OURS | RIVALS]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    save(figure, "results")


def draw_performance() -> None:
    blocks = (HERE.parent / "performance.md").read_text("utf-8").split("\n\n")
    table = next(block for block in blocks if block.startswith("|"))
    rows = [line[1:-1].split("|") for line in table.splitlines()[2:]]
    names = [row[0].strip().replace("`", "") for row in rows]
    figure = Figure(figsize=(9, 5), layout="constrained")
    ax = figure.subplots()
    for column, (label, marker, colour) in enumerate(SOURCES, -len(SOURCES)):
        found = (re.search(r"([\d.]+)x", row[column]) for row in rows)
        ratios = [float(match[1]) if match else np.nan for match in found]
        ax.plot(ratios, names, marker, color=colour, label=label)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.axvline(2, color="black", linestyle=":", label="the aim")
    ax.set(xscale="log", xlabel="speed-up over the fastest peer, with gradients")
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
    ax.grid(axis="y", alpha=0.3)
    ax.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    save(figure, "performance")


if __name__ == "__main__":
    draw_results()
    draw_performance()
