"""The benchmark's checks and reports. Nothing here depends on how long anything takes."""

import dataclasses
import json

import pytest

from structured_mixers.benchmarks import conv_cases, report
from structured_mixers.benchmarks.case import Contender, Size
from structured_mixers.benchmarks.measure import Disagreement, measure

CASE = conv_cases.conv_case(Size(2, 33, 4, 2), 3, backward_target=2)


def test_a_peer_with_another_answer_is_not_timed():
    wrong = Contender("wrong", lambda x, kernel: x * kernel.sum())
    with pytest.raises(Disagreement, match="wrong differs"):
        measure(dataclasses.replace(CASE, contenders=[CASE.contenders[0], wrong]), 1)


def test_a_missing_peer_is_reported_as_missing(tmp_path):
    missing = Contender("absent", print, requires="no_such_package")
    records = measure(dataclasses.replace(CASE, contenders=[*CASE.contenders[:2], missing]), 1)
    report.write(records, tmp_path)
    stored = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [(r["pass"], r["fastest_peer"]["name"]) for r in stored] == [
        ("forward", "JAX rfft"),
        ("forward+backward", "JAX rfft"),
    ]
    assert "absent is missing" in (tmp_path / "results.md").read_text("utf-8")
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
