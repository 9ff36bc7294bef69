"""Pictures of kernels. Each function draws on `ax`, or on a new figure, and returns the axes."""

import numpy as np
from jaxtyping import ArrayLike
from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.ticker import MaxNLocator

from structured_mixers import toeplitz
from structured_mixers._core import checks

MOST_LEGEND_ENTRIES = 8
LINE_STYLES = ("-", "--", ":", "-.")  # Heads often coincide, and one would hide the other.
SPECTRUM_POINTS = 1024


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _by_head(ax: Axes | None, x: np.ndarray, curves: np.ndarray, **labels: str) -> Axes:
    ax = _axes(ax)
    # A legend of many heads would be unreadable, and the usual colours would repeat.
    many = len(curves) > MOST_LEGEND_ENTRIES
    scale = ScalarMappable(Normalize(0, len(curves) - 1), colormaps["viridis"])
    shades = scale.to_rgba(np.arange(len(curves)))
    for head, curve in enumerate(curves):
        style = {"color": shades[head]} if many else {"ls": LINE_STYLES[head % len(LINE_STYLES)]}
        ax.plot(x, curve, label=f"head {head}", **style)
    ax.set(**labels)
    if many:
        ax.figure.colorbar(scale, ax=ax, label="head", ticks=MaxNLocator(integer=True))
    elif len(curves) > 1:
        ax.legend(fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def lag_kernels(kernel: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw each head's weight against the lag: as curves, or past eight heads as an image.

    The key lies beside the axes, so give a figure of your own `layout="constrained"`.

    Args:
        kernel: `[heads, lags]`. If it is complex, its modulus is drawn.
        ax: Where to draw. None makes a new figure.

    Returns:
        The Matplotlib axes.
    """
    curves = np.atleast_2d(np.asarray(kernel))
    checks.require(curves.ndim == 2, "kernel", f"shape {curves.shape}", "shape [heads, lags]")
    is_complex = np.iscomplexobj(curves)
    curves = (np.abs(curves) if is_complex else curves).astype(float)
    label = "|weight|" if is_complex else "weight"
    if len(curves) > MOST_LEGEND_ENTRIES:
        ax = _axes(ax)
        shading: dict = {"cmap": "RdBu_r", "norm": CenteredNorm()} if curves.min() < 0 else {}
        image = ax.imshow(curves, aspect="auto", interpolation="nearest", **shading)
        ax.figure.colorbar(image, ax=ax, label=label)
        ax.set_ylabel("head")
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    else:
        ax = _by_head(ax, np.arange(curves.shape[1]), curves, ylabel=label)
    ax.set_xlabel("lag (tokens)")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return ax


def spectra(f0: ArrayLike, c: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw each head's spectrum e^f from -pi to pi, on a logarithmic scale.

    Args:
        f0, c: As in `toeplitz.apply`.
        ax: As in `lag_kernels`.

    Returns:
        The Matplotlib axes.
    """
    f = np.asarray(toeplitz.log_spectrum(f0, c, SPECTRUM_POINTS), float)
    curves = np.exp(np.fft.fftshift(f.reshape(-1, SPECTRUM_POINTS), axes=-1))
    angles = 2 * np.pi * np.fft.fftshift(np.fft.fftfreq(SPECTRUM_POINTS))
    labels = {"xlabel": "frequency (radians per token)", "ylabel": "spectrum exp(f)"}
    return _by_head(ax, angles, curves, yscale="log", **labels)


def transition_band(matrix: ArrayLike, ax: Axes | None = None, *, head: int = 0) -> Axes:
    """Draw matrix[t, t - lag] against the position t and the lag.

    Args:
        matrix: `[heads, length, length]`, as `bidiagonal.to_dense` gives it.
        ax: As in `lag_kernels`.
        head: The one to draw.

    Returns:
        The Matplotlib axes.
    """
    stack = np.asarray(matrix, float)
    square = stack.ndim in (2, 3) and stack.shape[-1] == stack.shape[-2]
    checks.require(square, "matrix", f"shape {stack.shape}", "shape [heads, length, length]")
    stack = stack.reshape(-1, *stack.shape[-2:])
    checks.count("head", head, 0, len(stack) - 1)
    rows, columns = np.nonzero(stack[head])
    lags = rows - columns
    first, last, length = lags.min(initial=0), lags.max(initial=0), stack.shape[-1]
    band = np.zeros((length, last - first + 1))
    band[rows, lags - first] = stack[head, rows, columns]
    ax = _axes(ax)
    extent = (first - 0.5, last + 0.5, length - 0.5, -0.5)
    image = ax.imshow(band, aspect="auto", extent=extent, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="weight")
    ax.set(xlabel="lag (tokens)", ylabel="position")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return ax
