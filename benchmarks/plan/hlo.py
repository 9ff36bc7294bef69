"""Reading the text of a compiled XLA program."""

import dataclasses
import math
import re
from typing import NamedTuple

NAME = r"%([\w.-]+)"
INSTRUCTION = re.compile(rf"\s+(?:ROOT )?{NAME} = (.+?) ([a-z][a-z\d-]*)\((.*?)\)(.*)")
COMPUTATION = re.compile(rf"(ENTRY )?{NAME} \(.*\{{")


class Buffer(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> float:
        bits = re.search(r"\d+", self.dtype)
        return self.size * (int(bits[0]) / 8 if bits else 1)


@dataclasses.dataclass(eq=False)
class Instruction:
    opcode: str
    results: list[Buffer]
    operands: list["Instruction"]
    calls: list[list["Instruction"]]
    attributes: str
    users: list["Instruction"] = dataclasses.field(default_factory=list)

    @property
    def bytes(self) -> float:
        # A library call also returns its scratch space.
        results = self.results[:1] if "cublas" in self.attributes else self.results
        return sum(buffer.bytes for buffer in results)


def parse(text: str) -> list[Instruction]:
    """The entry computation. Each one is listed after those that it calls, with its root last."""
    computations: dict[str, list[Instruction]] = {}
    for line in text.splitlines():
        if start := COMPUTATION.fullmatch(line):
            body = computations["ENTRY" if start[1] else start[2]] = []
            defined: dict[str, Instruction] = {}
        elif found := INSTRUCTION.fullmatch(line):
            name, shapes, opcode, operands, attributes = found.groups()
            results = [
                Buffer(dtype, tuple(map(int, re.findall(r"\d+", sizes))))
                for dtype, sizes in re.findall(r"(\w+)\[(.*?)\]", shapes)
            ]
            inputs = [defined[operand] for operand in re.findall(NAME, operands)]
            calls = [computations[n] for n in re.findall(NAME, attributes) if n in computations]
            defined[name] = Instruction(opcode, results, inputs, calls, attributes)
            body.append(defined[name])
            for operand in inputs:
                operand.users.append(defined[name])
    return computations["ENTRY"]
