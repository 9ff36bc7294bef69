"""A model of a compiled program's time: each kernel takes the longest of its launch, its traffic
at full bandwidth and its arithmetic at the peak rate. It counts a library call as one pass."""

import math
import re
from typing import NamedTuple

import jax
import numpy as np

from structured_mixers.benchmarks.plan.cards import Card
from structured_mixers.benchmarks.plan.hlo import Instruction, parse

LAUNCH_SECONDS = 2e-6
NO_KERNEL = re.compile(r"parameter|constant|bitcast|(get-)?tuple.*|after-all|opt-barrier|.*-done")
# Floating-point operations per element.
OPERATIONS = {
    re.compile(r"add|subtract|multiply|m..imum|select|compare|negate|abs|reduce"): 1,
    re.compile(r"divide|exponential.*|log(-plus-one)?|tanh|r?sqrt|power"): 8,
}


class Cost(NamedTuple):
    seconds: float
    launches: float
    bytes_moved: float
    host_waits: float  # A branch, or a loop of unknown length, waits for a flag from the card.


def cost_of(compiled: jax.stages.Compiled, card: Card, branch: int = -1) -> Cost:
    """`branch` indexes a conditional's sorted costs. A loop of unknown length counts once."""

    def total(computation: list[Instruction]) -> np.ndarray:
        return sum(map(one, computation), np.zeros(4))

    def one(instruction: Instruction) -> np.ndarray:
        wait = np.array([0, 0, 0, 1])
        if instruction.opcode == "while":
            turns = re.search(r'known_trip_count":\{"n":"(\d+)', instruction.attributes)
            body = total(instruction.calls[-1])
            return int(turns[1]) * body if turns else body + wait
        if instruction.opcode == "conditional":
            return sorted(map(total, instruction.calls), key=tuple)[branch] + wait
        if instruction.opcode in ("call", "async-start"):
            return total(instruction.calls[0])
        if NO_KERNEL.fullmatch(instruction.opcode):
            return np.zeros(4)
        moved, work = _traffic(instruction), _arithmetic_seconds(instruction, card)
        return np.array(
            [max(LAUNCH_SECONDS, moved / card.gigabytes_per_second / 1e9, work), 1, moved, 0]
        )

    return Cost(*total(parse(compiled.as_text() or "")).tolist())


def _traffic(kernel: Instruction) -> float:
    if kernel.opcode != "fusion":
        return kernel.bytes + sum(operand.bytes for operand in kernel.operands)
    body = kernel.calls[0]
    return _written(body[-1]) + sum(_read(one) for one in body if one.opcode == "parameter")


def _read(value: Instruction) -> float:
    """Less than the whole array, if the kernel takes only slices or updates it in place."""

    def by(user: Instruction) -> float:
        if user.opcode == "bitcast":
            return _read(user)
        if user.opcode == "dynamic-update-slice" and user.operands[0] is value:
            return 0
        return user.bytes if user.opcode in ("slice", "dynamic-slice", "gather") else math.inf

    return min(value.bytes, sum(map(by, value.users))) if value.users else value.bytes


def _written(root: Instruction) -> float:
    if root.opcode in ("tuple", "bitcast"):
        return sum(map(_written, root.operands))
    return (root.operands[1] if root.opcode == "dynamic-update-slice" else root).bytes


def _arithmetic_seconds(instruction: Instruction, card: Card) -> float:
    if instruction.opcode == "fusion":
        return sum(_arithmetic_seconds(inner, card) for inner in instruction.calls[0])
    for pattern, operations in OPERATIONS.items():
        if pattern.fullmatch(instruction.opcode):
            source = instruction.operands[0] if instruction.opcode == "reduce" else instruction
            elements = source.results[0].size * len(instruction.results)
            return (
                operations
                * elements
                * (4 if "c" in source.results[0].dtype else 1)
                / card.float32
                / 1e12
            )
    settings = re.sub(r"metadata=\{.*?\}", "", instruction.attributes).lower()
    if instruction.opcode == "convolution" or "__cudnn$conv" in settings:
        raise NotImplementedError("a library convolution is not modelled")
    summed = re.search(r"lhs_contracting_dim\w+\W+?[\[{](.*?)[\]}]", settings)
    if not summed:
        return 0
    left = instruction.operands[0].results[0]
    terms = math.prod(left.shape[int(axis)] for axis in re.findall(r"\d+", summed[1]))
    rate = card.float32 if "highest" in settings else card.tf32
    rate = card.bfloat16 if left.dtype.endswith("f16") else rate
    return 2 * terms * instruction.results[0].size / rate / 1e12
