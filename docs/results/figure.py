"""Draws headline.png from the results of the three studies, which lie beside this file."""

import json
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

HERE = Path(__file__).parent
PANELS = (
    ("gkp", "text", "test.loss", "GKP: WikiText-2 bytes", "test loss (lower is better)"),
    ("toeplitz", "copy_512", "test.loss", "Toeplitz: copy at 512", "test loss (lower is better)"),
    ("bidiagonal", "smnist", "test.accuracy", "Bidiagonal: sequential MNIST", "test accuracy"),
)
NAMES = {
    "gkp": "GKP mixer",
    "gkp_attention": "GKP attention",
    "k32": "Toeplitz, 32 modes",
    "k512_flat": "Toeplitz, 512 modes",
    "layer": "bidiagonal layer",
    "input_gates": "input gates",
    "ssm": "bidiagonal SSM",
}
# ALiBi is left out: its slopes did not suit the length.
BASELINES = {
    "softmax_lags": "softmax lags",
    "depthwise": "depthwise",
    "attention": "attention",
    "free": "free Toeplitz",
    "banded": "free band",
    "banded_ssm": "banded SSM",
    "dense_ssm": "dense SSM",
    "diagonal_ssm": "diagonal SSM",
}


def draw(ax: Axes, study: str, task: str, metric: str, title: str, label: str) -> None:
    results, scores = json.loads((HERE / study / "results.json").read_text()), {}
    for row in results["claims"] + results["descriptive"]:
        if (row["task"], row["metric"], row["evaluate"]) == (task, metric, []):
            scores |= {row["arm"]: row["scores"], row["against"]: row["scores_against"]}
    for arm, name in (NAMES | BASELINES).items():
        if arm in scores:
            colour = "C0" if arm in NAMES else "grey"
            ax.plot(scores[arm], [name] * len(scores[arm]), "o", color=colour, alpha=0.5)
            ax.plot(np.mean(scores[arm]), [name], "k|", markersize=16)
    ax.invert_yaxis()
    ax.set(title=title, xlabel=label, ymargin=0.12)


figure = Figure(figsize=(12, 3.2), layout="constrained")
for ax, panel in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
    draw(ax, *panel)
figure.savefig(HERE / "headline.png", dpi=110)
