"""Pictures of kernels. Each function draws on `ax`, or on a new figure, and returns the axes."""

import numpy as np
from jaxtyping import ArrayLike
from matplotlib import pyplot
from matplotlib.axes import Axes

from structured_mixers import toeplitz
from structured_mixers._core import checks

MOST_LEGEND_ENTRIES = 8
SPECTRUM_POINTS = 1024


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots()[1] if ax is None else ax


def _by_head(ax: Axes | None, x: np.ndarray, curves: np.ndarray, **labels: str) -> Axes:
    ax = _axes(ax)
    for head, curve in enumerate(curves):
        ax.plot(x, curve, label=f"head {head}")
    ax.set(**labels)
    if 1 < len(curves) <= MOST_LEGEND_ENTRIES:
        ax.legend(fontsize="x-small")
    return ax


def lag_kernels(kernel: ArrayLike, ax: Axes | None = None) -> Axes:
    """One curve per head of `kernel[heads, lags]`; the modulus if it is complex."""
    curves = np.atleast_2d(np.asarray(kernel))
    checks.require(curves.ndim == 2, "kernel", f"shape {curves.shape}", "shape [heads, lags]")
    is_complex = np.iscomplexobj(curves)
    curves = (np.abs(curves) if is_complex else curves).astype(float)
    label = "|weight|" if is_complex else "weight"
    return _by_head(ax, np.arange(curves.shape[1]), curves, xlabel="lag", ylabel=label)


def spectra(f0: ArrayLike, c: ArrayLike, ax: Axes | None = None) -> Axes:
    """e^f from -pi to pi for each head, on a logarithmic scale."""
    f = np.asarray(toeplitz.log_spectrum(f0, c, SPECTRUM_POINTS), float)
    curves = np.exp(np.fft.fftshift(f.reshape(-1, SPECTRUM_POINTS), axes=-1))
    angles = 2 * np.pi * np.fft.fftshift(np.fft.fftfreq(SPECTRUM_POINTS))
    return _by_head(ax, angles, curves, xlabel="frequency", ylabel="exp(f)", yscale="log")


def transition_band(matrix: ArrayLike, ax: Axes | None = None, *, head: int = 0) -> Axes:
    """One head of `matrix[heads, length, length]`, with each row centred on its diagonal entry."""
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
    ax.set(xlabel="lag", ylabel="position")
    return ax
