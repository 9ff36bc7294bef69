"""Verdicts on synthetic scores, with no training."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from structured_mixers.train.studies import floors, statistics
from structured_mixers.train.studies.study import Comparison, load_study
from structured_mixers.train.studies.verdicts import Outcome, judge

RESULTS = Path(__file__).parents[2] / "docs/results"
SPREAD, DIVERGED = np.linspace(-1, 1, 8), np.full(8, np.nan)
FLAT = np.ones(8)


def verdict(ours, theirs, worst, margin=None, better="lower", learned=True, metric="test.loss"):
    claim = Comparison(worst=worst, margin=margin, better=better, metric=metric)
    return judge([Outcome(claim, ours, theirs, learned)])[0]["verdict"]


def test_the_statistics_on_known_values():
    gains = np.arange(1.0, 9)
    assert statistics.p_value(gains) == 2 / 256
    np.testing.assert_allclose(statistics.effect(gains)["interval"], [2.45218, 6.54782], 1e-5)
    assert statistics.p_value(np.zeros(8)) == 1
    np.testing.assert_allclose(statistics.holm([0.04, 0.01, 0.03]), [0.06, 0.03, 0.06])
    assert statistics.most_claims(8) == 6


@pytest.mark.parametrize(
    ("gain", "margin", "expected"),
    [
        (2, None, "supported"),
        (-2, None, "refuted"),
        (0, None, "inconclusive"),
        (0, 2, "supported"),
        (0, 0.2, "inconclusive"),
        (-4, 2, "refuted"),
    ],
)
def test_verdicts(gain, margin, expected):
    assert verdict(5 * FLAT, 5 + gain + SPREAD, 99, margin) == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "worst", "margin", "expected"),
    [
        pytest.param(1.09 * FLAT, 0.21 * FLAT, 0.01, 0.05, "no verdict", id="all clipped"),
        pytest.param(1.09 * FLAT, 0.21 * FLAT, 0.01, None, "no verdict", id="with no margin"),
        pytest.param(DIVERGED, DIVERGED, 9, 0.05, "no verdict", id="all diverged"),
        pytest.param(DIVERGED, 0.98 * FLAT, 1, 0.05, "no verdict", id="diverged into the margin"),
        pytest.param(5 * FLAT, 0.98 * FLAT, 1, 0.05, "no verdict", id="clipped into the margin"),
        pytest.param(*[np.r_[1, 1, DIVERGED[2:]]] * 2, 9, 0.05, "inconclusive", id="two are left"),
        pytest.param(np.r_[FLAT, 99], np.r_[FLAT + 1, 2], 2.1, None, "no verdict", id="outlier"),
        pytest.param(DIVERGED, FLAT, 9, 0.05, "refuted", id="only the arm diverged"),
        pytest.param(FLAT, DIVERGED, 9, None, "supported", id="only the other diverged"),
        pytest.param(FLAT, FLAT, 9, 0.05, "supported", id="a real tie"),
    ],
)
def test_clipped_scores_and_diverged_runs(ours, theirs, worst, margin, expected):
    assert verdict(ours, theirs, worst, margin) == expected


def test_arms_that_learned_nothing_get_no_verdict_on_their_loss():
    assert verdict(FLAT, 2 * FLAT, 9, learned=False) == "no verdict"
    assert verdict(FLAT, FLAT, 9, 0.05, learned=False) == "no verdict"
    assert verdict(FLAT, FLAT, 9, 0.05, learned=False, metric="peak_memory_bytes") == "supported"


def test_a_task_that_no_arm_learned_refutes_nothing():
    outcome = Outcome(Comparison(worst=9, better="lower"), 2 * FLAT, FLAT, False, False)
    assert judge([outcome])[0]["reason"] == "no arm beats the task's floor"


def test_no_verdict_points_against_random_scores():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(250):
        centres, noise = rng.uniform(0, 2, (2, 1)), rng.choice([0, 0.03, 0.3])
        scores = centres + noise * rng.standard_normal((2, 7))
        scores[rng.random(scores.shape) < rng.choice([0, 0.1])] *= 100
        scores[rng.random(scores.shape) < rng.choice([0, 0, 0, 0.1, 0.9], (2, 1))] = np.nan
        worst, margin = rng.uniform(0, 3), rng.choice([None, 0.05, 0.5])
        seen.add(found := verdict(*scores, worst, margin))

        order = rng.permutation(7)
        assert verdict(*-scores[:, order], -worst, margin, "higher") == found
        swapped = verdict(*scores[::-1], worst, margin)
        if margin is None:
            assert (found == "supported") == (swapped == "refuted")
            assert (found == "refuted") == (swapped == "supported")
        else:
            assert (found, swapped) != ("refuted", "refuted")
        if not (scores < worst).any():
            assert found == "no verdict"
        if found == "supported":
            assert (scores[0] < worst).sum() >= 6  # Fewer cannot give p <= 0.05.
        if found in ("supported", "refuted") and np.isfinite(scores).all():
            assert (scores[0].mean() < scores[1].mean() + (margin or 0)) == (found == "supported")
    assert seen == {"supported", "refuted", "inconclusive", "no verdict"}


@pytest.mark.parametrize("name", ["rivals", "queue", "gkp", "toeplitz", "bidiagonal"])
def test_the_published_verdicts_follow_from_their_scores(name):
    results, outcomes = json.loads((RESULTS / name / "results.json").read_text()), []
    for claim, row in zip(load_study(name).claims, results["claims"], strict=True):
        assert dataclasses.asdict(claim).items() <= row.items()
        scores = np.array([row["scores"], row["scores_against"]])
        # Validation losses are not published, so the test losses stand in for them.
        floor = results["tasks"][claim.task]["floor"]
        learned = claim.metric != "test.loss" or any(floors.beaten(floor, arm) for arm in scores)
        outcomes.append(Outcome(claim, *scores, learned, learned))
    for found, row in zip(judge(outcomes), results["claims"], strict=True):
        assert (found["corrected_p"], found["verdict"]) == (row["corrected_p"], row["verdict"])
