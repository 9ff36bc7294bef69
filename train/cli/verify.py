"""Checks of the mechanism behind each family, on random parameters and without training."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from structured_mixers import bidiagonal, gkp, toeplitz
from structured_mixers.conv import convolve

ROUNDING = 1e-5


class Check(NamedTuple):
    claim: str
    measured: str
    holds: bool


def _gkp(rng: np.random.Generator) -> Iterator[Check]:
    draws, depth = 2000, 256
    params = np.logaddexp(0, rng.normal(0, 4, (draws, 6)))
    logs = np.asarray(gkp.log_row(params, depth), float)
    # In logarithms, so that the tails count too, where the row itself underflows.
    bends = np.diff(logs, 2) / (1 + np.abs(logs[:, 1:-1]))
    broken = int((~(bends <= ROUNDING)).any(1).sum())
    measured = f"{broken} of {draws} rows of depth {depth} are not"
    yield Check("GKP rows are log-concave, so have one peak", measured, broken == 0)


def _toeplitz(rng: np.random.Generator) -> Iterator[Check]:
    u, lengths = rng.uniform(0.25, 0.45), (16, 64, 256)
    # With K = 2n the residual is not zero, so there is something to stay bounded.
    modes = [toeplitz.coefficients(np.full(2 * length, u)) for length in lengths]
    volumes, budgets = (
        np.array([measure(c, length) for c, length in zip(modes, lengths, strict=True)])
        for measure in (lambda c, length: toeplitz.logdet(0.0, c, length), toeplitz.budget)
    )
    rates = np.diff(volumes) / np.diff(budgets)
    yield Check(
        f"A Toeplitz log-determinant grows like its budget Q, for coefficients {u:.2f} / k",
        f"at lengths {lengths} it is {_listed(volumes)} and Q is {_listed(budgets)}",
        bool(np.all(np.abs(rates - 1) < 0.1)),
    )
    changes = np.abs(np.diff(volumes - budgets))
    measured = f"it is {_listed(volumes - budgets)}"
    yield Check(
        "Their difference R stays bounded as the length grows",
        measured,
        bool(changes[1] < 0.9 * changes[0]),
    )


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.4f}" for value in values)


def _bidiagonal(rng: np.random.Generator) -> Iterator[Check]:
    products, size, factors, steps = 200, 6, 3, 5000
    lower, upper = rng.random((2, size, products, factors))
    matrices = np.asarray(bidiagonal.to_dense(lower, upper, size), float)
    error, smallest = np.abs(matrices.sum(-1) - 1).max(), matrices.min()
    measured = (
        f"in {products} products, rows sum to 1 within {error:.0e}; least entry {smallest:.0e}"
    )
    yield Check("Bidiagonal products are stochastic", measured, error < ROUNDING and smallest >= 0)

    minor = math.inf
    for order in range(1, size + 1):
        picks = np.array(list(itertools.combinations(range(size), order)))
        blocks = matrices[:, picks[:, None, :, None], picks[None, :, None, :]]
        minor = min(minor, np.linalg.det(blocks).min())
    measured = (
        f"the least of all their minors is {minor:.0e}, where rounding allows {-ROUNDING:.0e}"
    )
    yield Check("They are totally nonnegative", measured, minor > -ROUNDING)

    heads, width = 32, 2 * factors + 1
    x, (lower, upper) = rng.normal(size=(64, heads)), rng.random((2, 1, heads, factors))
    # The same band with a little noise, as any unconstrained update would leave it.
    band = bidiagonal.band(lower, upper, width)[factors] + 0.02 * rng.normal(size=(heads, width))

    def growth(step: Callable) -> np.ndarray:
        last = jax.jit(lambda x: lax.fori_loop(0, steps, lambda _, h: step(h), x))(jnp.asarray(x))
        return np.abs(last).max(0) / np.abs(x).max(0)

    ours = growth(lambda h: bidiagonal.apply(h, lower, upper))
    exploded = int((~(growth(lambda h: convolve(h, band, ahead=factors)) < 1e3)).sum())
    yield Check(
        f"They are stable over {steps} steps, where the same bands with a little noise are not",
        f"the largest value changes {ours.max():.2f}x at most; {exploded} of {heads} noisy bands "
        "grow over 1000x",
        bool(ours.max() <= 1 + ROUNDING and exploded > 0),
    )


def verify(seed: int = 0) -> Iterator[Check]:
    rng = np.random.default_rng(seed)
    for family in (_gkp, _toeplitz, _bidiagonal):
        yield from family(rng)
