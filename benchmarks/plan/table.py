"""A benchmark case in the model: its last pass, for every contender written in JAX."""

import contextlib
import functools
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from structured_mixers.benchmarks.case import Case, Contender
from structured_mixers.benchmarks.frameworks import with_gradients
from structured_mixers.benchmarks.plan.cards import Card, compile_for
from structured_mixers.benchmarks.plan.cost import cost_of

HEADER = (
    "| Case | Ours, µs | Peer, µs | Speed-up | Target | Launches | MB moved | Host waits | MB held "
    "| Compile, s |\n|---|--:|---|--:|--:|--:|--:|--:|--:|--:|"
)


def report(cases: list[Case], card: Card, folder: Path) -> None:
    print(f"Modelled for an NVIDIA {card.name}, with gradients; nothing is timed.\n\n{HEADER}")
    records = []
    for case in cases:
        records.append(_model(case, card))
        print(_table_row(records[-1]), flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plan.json").write_text(json.dumps(records, indent=1))


def _model(case: Case, card: Card) -> dict[str, Any]:
    inputs = case.inputs(np.random.default_rng(0))
    ours, peers = _one(case, case.contenders[0], inputs, card), []
    for contender in case.contenders:
        if contender.framework == "jax" and not contender.ours and not contender.requires:
            with contextlib.suppress(NotImplementedError):
                peers.append(_one(case, contender, inputs, card))
    peer = min(peers, key=lambda row: row["seconds"], default=None)
    target = case.backward_target if case.differentiable else case.forward_target
    return {"case": case.name, "card": card.name, "target": target, "ours": ours, "peer": peer}


def _one(case: Case, contender: Contender, inputs: tuple, card: Card) -> dict[str, Any]:
    function = contender.function
    if contender.start:
        inputs = jax.eval_shape(contender.start), *inputs
    elif case.differentiable:
        inputs = jax.eval_shape(function, *inputs), *inputs
        function = functools.partial(with_gradients, function, case.differentiable)
    start = time.perf_counter()
    compiled = compile_for(card, function, *inputs)
    seconds, memory = time.perf_counter() - start, compiled.memory_analysis()
    return cost_of(compiled, card, case.branch)._asdict() | {
        "name": contender.name,
        "bytes_held": memory.temp_size_in_bytes + memory.output_size_in_bytes,
        "compile_seconds": seconds,
    }


def _table_row(record: dict[str, Any]) -> str:
    ours, peer, target = record["ours"], record["peer"], record["target"]
    speedup = peer and peer["seconds"] / ours["seconds"]
    cells = [
        record["case"],
        f"{ours['seconds'] * 1e6:.0f}",
        f"{peer['seconds'] * 1e6:.0f} {peer['name']}" if peer else "none",
        f"{speedup:.2f}x" if peer else "",
        f"{target:.2g}x{' missed' if speedup < target else ''}" if peer and target else "",
        f"{ours['launches']:.0f}",
        f"{ours['bytes_moved'] / 1e6:.0f}",
        f"{ours['host_waits']:.0f}",
        f"{ours['bytes_held'] / 1e6:.0f}",
        f"{ours['compile_seconds']:.1f}",
    ]
    return f"| {' | '.join(cells)} |"
