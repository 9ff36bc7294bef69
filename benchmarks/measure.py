"""Timing one case: check that the contenders agree, then interleave them."""

import dataclasses
import importlib.util
import time
import timeit
from typing import Any

import jax
import numpy as np

from structured_mixers.benchmarks.case import Case, Contender, normal
from structured_mixers.benchmarks.frameworks import Prepared, prepare

ESTIMATE_TOLERANCE = 0.1
SAMPLE_SECONDS = 0.02
MOST_SECONDS = 2.5  # A slow contender gets fewer rounds.
# Lets one framework's worker threads stop spinning before the next is timed.
SETTLE_SECONDS = 0.01
# A contender this far behind, and this slow, cannot change the outcome and is timed only once.
OUTCLASSED_FACTOR = 3
OUTCLASSED_SECONDS = 0.3


class Disagreement(Exception):
    """Two contenders compute different things, so their times cannot be compared."""


@dataclasses.dataclass
class _Entry:
    contender: Contender
    prepared: Prepared
    first_seconds: float
    error: float | None
    samples: list[float] = dataclasses.field(default_factory=list)


def measure(case: Case, rounds: int) -> list[dict[str, Any]]:
    """One record for the forward pass, and one with the backward pass if the case has one."""
    forward = _one_pass(case, case.inputs(np.random.default_rng(0)), None, rounds)
    return [forward, last_pass(case, rounds)] if case.differentiable else [forward]


def last_pass(case: Case, rounds: int) -> dict[str, Any]:
    """The record of the forward and backward passes together."""
    rng = np.random.default_rng(0)
    inputs = case.inputs(rng)
    output = jax.eval_shape(case.contenders[0].function, *inputs)
    return _one_pass(case, inputs, normal(rng, *output.shape).astype(output.dtype), rounds)


def _absence(contender: Contender, backward: bool) -> str | None:
    for module in (contender.framework, contender.requires):
        if module and importlib.util.find_spec(module) is None:
            return f"missing: {module} is not installed"
    return "no gradient" if backward and contender.framework == "numpy" else contender.not_run


def _one_pass(case: Case, inputs: tuple, dy: np.ndarray | None, rounds: int) -> dict[str, Any]:
    entries, absent = [], {}
    expected: list = []
    for contender in case.contenders:
        if reason := _absence(contender, dy is not None):
            absent[contender.name] = reason
            continue
        prepared = prepare(case, contender, inputs, dy)
        start = time.perf_counter()
        results = prepared.call()
        seconds = time.perf_counter() - start
        results = [prepared.to_numpy(value) for value in results]
        expected = expected or results
        error = _error(case, contender, results, expected)
        entries.append(_Entry(contender, prepared, seconds, error))
    _interleave(entries, rounds)
    timed = [_summary(entry) for entry in entries]
    peer = min((row for row in timed if not row["ours"]), key=lambda row: row["ms"], default=None)
    return {
        "case": case.name,
        "pass": case.forward_name if dy is None else "forward+backward",
        "target": case.forward_target if dy is None else case.backward_target,
        "fastest_peer": peer,
        "speedup": peer and peer["ms"] / timed[0]["ms"],
        "over_own_best": timed[0]["ms"] / min(row["ms"] for row in timed if row["ours"]),
        "contenders": timed,
        "absent": absent,
    }


def _error(case: Case, contender: Contender, results: list, expected: list) -> float | None:
    if case.tolerance is None:
        return None
    pairs = list(zip(results, expected, strict=True))[: 1 if contender.estimate else None]
    error = float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))
    if not error <= (ESTIMATE_TOLERANCE if contender.estimate else case.tolerance):
        raise Disagreement(f"{case.name}: {contender.name} differs by {error:.1e}")
    return error


def _interleave(entries: list[_Entry], rounds: int) -> None:
    def outclassed(entry: _Entry) -> bool:
        side = [e.first_seconds for e in entries if e.contender.ours == entry.contender.ours]
        slow = entry.first_seconds > max(OUTCLASSED_SECONDS, OUTCLASSED_FACTOR * min(side))
        return slow and entry is not entries[0]

    for _ in range(rounds):
        for entry in entries:
            if outclassed(entry):
                entry.samples = [entry.first_seconds]
            elif sum(entry.samples) < MOST_SECONDS:
                calls = max(1, int(SAMPLE_SECONDS / min([entry.first_seconds, *entry.samples])))
                time.sleep(SETTLE_SECONDS)
                entry.samples.append(timeit.timeit(entry.prepared.call, number=calls) / calls)


def _summary(entry: _Entry) -> dict[str, Any]:
    low, median, high = 1e3 * np.quantile(entry.samples, [0.25, 0.5, 0.75])
    # Measuring memory can take one more call, which an outclassed contender is spared.
    measured = entry.samples != [entry.first_seconds] or entry.contender.framework == "jax"
    return {
        "name": entry.contender.name,
        "ours": entry.contender.ours,
        "ms": median,
        "quartiles_ms": [low, high],
        "samples": len(entry.samples),
        "compile_seconds": entry.prepared.compile_seconds,
        "peak_mb": entry.prepared.peak_bytes() / 1e6 if measured else None,
        "relative_error": entry.error,
    }
