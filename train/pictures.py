"""Drawing what a trained model has learned."""

import io
import logging
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from structured_mixers import plot
from structured_mixers.layers import outermost
from structured_mixers.train import devices, files
from structured_mixers.train.models import Backbone

SHORTEST_DRAWN, LONGEST_DRAWN = 8, 512
NEGLIGIBLE = 1e-3  # Of the largest weight. A long tail of these would squeeze the rest into a line.
MOST_LAYERS = 3

logger = logging.getLogger(__name__)


def save(figure: Figure, path: files.Location, dpi: int) -> None:
    """Matplotlib itself opens only local paths."""
    image = io.BytesIO()
    figure.savefig(image, dpi=dpi, format="png")
    path.write_bytes(image.getvalue())


def with_kernel(model: Backbone, layer: int) -> Any:
    """The module in that layer's mixer that has a kernel, or None."""
    mixer = model.blocks[layer].mixer
    return next(iter(outermost(getattr(mixer, "mixer", mixer), "kernel").values()), None)


def layer_kernel(model: Backbone, layer: int, name: str, ax: Axes) -> None:
    """Nothing is drawn for a mixer that has no kernel."""
    if (mixer := with_kernel(model, layer)) is None:
        ax.set_axis_off()
        return
    kernel = np.asarray(mixer.kernel(min(model.spec.length, LONGEST_DRAWN)))
    # Of a matrix, the last row holds the weight of each lag.
    rows = np.atleast_2d(kernel[:, -1, ::-1] if kernel.ndim == 3 else kernel)
    sizes = np.abs(rows).max(0)
    reach = np.flatnonzero(~(sizes <= NEGLIGIBLE * sizes.max())).max(initial=0)
    plot.lag_kernels(rows[:, : 2 * reach + SHORTEST_DRAWN], ax)
    if kernel.ndim == 3 and hasattr(mixer, "state_size"):
        ax.set_xlabel("distance along the state")
    ax.set_title(f"{name}: layer {layer + 1}", parse_math=False)


def _curves(rows: list[dict], result: dict[str, Any], ax: Axes) -> None:
    for key, label in (("loss", "training"), ("valid_loss", "validation")):
        if points := [(row["step"], row[key]) for row in rows if key in row]:
            ax.plot(*np.transpose(points), label=label, marker="" if key == "loss" else "o")
    ax.axhline(result["trivial_loss"], color="grey", linestyle="--", label="trivial")
    if "best" in result:
        ax.axvline(result["best"]["step"], color="green", linestyle=":", label="best")
    ax.set(xlabel="step", ylabel="loss", yscale="log")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))


def of_run(
    model: Backbone, mixers: list[str], rows: list[dict], result: dict, path: files.Location
) -> None:
    """The loss by step, over the kernels of the first layers that have one."""
    layers = [n for n in range(len(mixers)) if with_kernel(model, n) is not None][:MOST_LAYERS]
    mosaic: Any = [["loss"] * len(layers), layers] if layers else [["loss"]]
    figure = Figure(figsize=(11, 3.25 * len(mosaic)), layout="constrained")
    axes: Any = figure.subplot_mosaic(mosaic)
    _curves(rows, result, axes["loss"])
    for layer in layers:
        try:
            layer_kernel(model, layer, mixers[layer], axes[layer])
        except (TypeError, ValueError, IndexError) as error:  # A user's `kernel` can be anything.
            axes[layer].set_axis_off()
            logger.warning("the kernel of %s is not drawn: %s", mixers[layer], error)
    if devices.is_leader():  # Every host must take part in computing the kernels.
        save(figure, path, dpi=100)
