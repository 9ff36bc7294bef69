"""`python -m structured_mixers.benchmarks [--only REGEX]`."""

import argparse
import itertools
import os
import re
from pathlib import Path

# JAX would otherwise take most of a GPU's memory and leave none for PyTorch.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Quiets PyTorch's memory profiler.

from structured_mixers.benchmarks import (
    bidiagonal_cases,
    conv_cases,
    growth_cases,
    kernel_cases,
    model_cases,
    random_cases,
    report,
)
from structured_mixers.benchmarks.measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m structured_mixers.benchmarks", description="Time ours and peers."
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose name matches")
    parser.add_argument("--suite", choices=("all", "table", "random"), default="all")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()

    fixed = conv_cases, kernel_cases, bidiagonal_cases, model_cases, growth_cases
    table = [group.cases() for group in fixed]
    random = [random_cases.cases(arguments.seed)]
    groups = {"all": table + random, "table": table, "random": random}[arguments.suite]
    cases = [case for case in itertools.chain(*groups) if re.search(arguments.only, case.name)]
    if not cases:
        parser.error(f"no case matches {arguments.only!r}")
    print(report.HEADER)
    records = []
    for case in cases:
        measured = measure(case, arguments.rounds)
        if case.extra and not measured[0]["absent"]:
            measured[0]["extra"] = case.extra()
        print(*map(report.table_row, measured), sep="\n", flush=True)
        records += measured
    report.write(records, arguments.out)
    print(f"results.json, results.md and results.png are in {arguments.out}")


main()
