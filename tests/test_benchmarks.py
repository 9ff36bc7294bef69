"""The benchmark's checks and reports. Nothing here depends on how long anything takes."""

import dataclasses
import json
from unittest import mock

import pytest

from structured_mixers.benchmarks import conv_cases, plan, report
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


PROGRAM = """
%double (p: f32[1000,1000]) -> f32[500,1000] {
  %p = f32[1000,1000]{1,0} parameter(0)
  %half = f32[500,1000]{1,0} slice(%p), slice={[0:500], [0:1000]}
  ROOT %sum = f32[500,1000]{1,0} add(%half, %half)
}
%body (q: f32[1000,1000]) -> f32[500,1000] {
  %q = f32[1000,1000]{1,0} parameter(0)
  ROOT %fused = f32[500,1000]{1,0} fusion(%q), kind=kLoop, calls=%double
}
%test (r: f32[1000,1000]) -> pred[] {
  ROOT %always = pred[] constant(true)
}
ENTRY %main (x: f32[1000,1000]) -> bf16[9000,9000] {
  %x = f32[1000,1000]{1,0} parameter(0)
  %a = bf16[9000,9000]{1,0} parameter(1)
  %loop = f32[9] while(%x), condition=%test, body=%body, c={"known_trip_count":{"n":"7"}}
  %branch = f32[9] conditional(%x, %x), branch_computations={%test, %body}
  ROOT %product = bf16[9000,9000]{1,0} dot(%a, %a), lhs_contracting_dims={1}
}
"""


@pytest.mark.parametrize(("branch", "kernels"), [(-1, 8), (0, 7)])
def test_the_model_of_a_card_on_a_known_program(branch, kernels):
    cost = plan.cost_of(mock.Mock(as_text=lambda: PROGRAM), plan.CARDS["H100"], branch)
    seconds = kernels * 2e-6 + 2 * 9000**3 / 989e12
    assert cost == pytest.approx((seconds, kernels + 1, kernels * 4e6 + 6 * 9000**2, 1))


def test_the_model_refuses_a_convolution_rather_than_take_it_as_free():
    program = mock.Mock(as_text=lambda: PROGRAM.replace(" add(", " convolution("))
    with pytest.raises(NotImplementedError, match="convolution is not modelled"):
        plan.cost_of(program, plan.CARDS["H100"])
