"""Train the three mixers on the copy task and draw what they learned."""

from pathlib import Path

from matplotlib.figure import Figure

from structured_mixers.train import pictures
from structured_mixers.train.evaluate import load
from structured_mixers.train.loop import run
from structured_mixers.train.runs import Workdir

MIXERS = ("gkp", "toeplitz", "bidiagonal")


def demo(workdir: Path, overrides: list[str]) -> None:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["loss"] * len(MIXERS), list(MIXERS)])  # type: ignore[misc]
    print(f"{'mixer':<12}{'validation loss':>16}{'memoryless':>12}")
    for mixer in MIXERS:
        folder = Workdir(workdir / mixer)
        result = run("copy", workdir=folder.path, overrides=[*overrides, f"model.mixer={mixer}"])
        loss, trivial = result["valid"]["loss"], result["trivial_loss"]
        print(f"{mixer:<12}{loss:>16.4f}{trivial:>12.4f}", flush=True)
        log = folder.metrics()
        axes["loss"].plot([row["step"] for row in log], [row["loss"] for row in log], label=mixer)
        pictures.first_kernel(load(folder.path), mixer, axes[mixer])
    axes["loss"].axhline(trivial, color="black", linestyle="--", label="memoryless")
    axes["loss"].set(xlabel="step", ylabel="training loss (nats)", yscale="log", title="copy task")
    axes["loss"].legend()
    figure.savefig(workdir / "demo.png", dpi=120)
    print(f"figure: {workdir / 'demo.png'}")
