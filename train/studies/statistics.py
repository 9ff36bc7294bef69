"""From paired scores to effects, p-values and verdicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

ALPHA = 0.05


def most_claims(seeds: int) -> int:
    """The smallest two-sided p is 2 / 2^seeds, and Holm's correction multiplies it by this many."""
    return int(ALPHA * 2 ** (seeds - 1))


def effect(gains: np.ndarray) -> dict[str, Any]:
    """`gains` is how much better the arm did on each seed."""
    mean, spread = float(gains.mean()), float(gains.std(ddof=1))
    radius = float(stats.t.ppf(1 - ALPHA / 2, len(gains) - 1) * stats.sem(gains))
    return {
        "gain": mean,
        "interval": [mean - radius, mean + radius],
        "standardised_gain": mean / spread if spread else None,
    }


def p_value(gains: np.ndarray) -> float:
    """Exact and two-sided. A gain of 0 counts for neither side."""
    test = stats.permutation_test((gains,), np.mean, permutation_type="samples", n_resamples=np.inf)
    return float(test.pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def verdict(effect: dict[str, Any], corrected_p: float, margin: float | None) -> str:
    low, high = (effect["gain"],) * 2 if margin is None else np.add(effect["interval"], margin)
    if corrected_p <= ALPHA and (low > 0 or high < 0):
        return "supported" if low > 0 else "refuted"
    return "inconclusive"
