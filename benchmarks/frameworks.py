"""Running one contender: placing its inputs, compiling, waiting for it, and reading its memory."""

import itertools
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from structured_mixers.benchmarks.case import Case, Contender


class Prepared(NamedTuple):
    call: Callable[[], Any]  # Returns once the output, and then any gradients, are ready.
    to_numpy: Callable[[Any], np.ndarray]
    peak_bytes: Callable[[], int]  # Temporaries and results, without the inputs.
    compile_seconds: float | None = None


def prepare(case: Case, contender: Contender, inputs: tuple, dy: np.ndarray | None) -> Prepared:
    """With `dy`, the call also pulls that cotangent back to the differentiable inputs."""
    builders: dict[str, Callable] = {"jax": _jax, "torch": _torch, "numpy": _numpy}
    return builders[contender.framework](case, contender, inputs, dy)


def with_gradients(function: Callable, differentiable: int, dy: Any, *inputs: Any) -> list:
    fixed = inputs[differentiable:]
    y, pull = jax.vjp(lambda *free: function(*free, *fixed), *inputs[:differentiable])
    return [y, *pull(dy.astype(y.dtype))]


def _jax(case: Case, contender: Contender, inputs: tuple, dy: np.ndarray | None) -> Prepared:
    function, start_state = contender.function, contender.start

    def run(inputs: tuple, dy: Any) -> list:
        if dy is None:
            return [function(*inputs)]
        return with_gradients(function, case.differentiable, dy, *inputs)

    given = (start_state(), *inputs) if start_state else (inputs, dy)
    arguments = list(jax.tree.map(jax.numpy.array, given))
    jitted = jax.jit(function, donate_argnums=0) if start_state else jax.jit(run)
    jax.clear_caches()
    start = time.perf_counter()
    compiled = jitted.lower(*arguments).compile()
    seconds = time.perf_counter() - start

    def call() -> Any:
        result = jax.block_until_ready(compiled(*arguments))
        if start_state:
            arguments[0] = result[1]
            return result[:1]
        return result

    def peak_bytes() -> int:
        sizes: Any = compiled.memory_analysis()
        return sizes.temp_size_in_bytes + sizes.output_size_in_bytes

    return Prepared(call, lambda value: np.asarray(value, np.float32), peak_bytes, seconds)


def _torch(case: Case, contender: Contender, inputs: tuple, dy: np.ndarray | None) -> Prepared:
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"

    def place(value: np.ndarray) -> torch.Tensor:
        if value.dtype == jax.numpy.bfloat16:
            return place(value.astype(np.float32)).bfloat16()
        return torch.tensor(value, device=device)

    tensors = [place(value) for value in inputs]
    free = [t.requires_grad_() for t in tensors[: 0 if dy is None else case.differentiable]]
    cotangent = None if dy is None else place(dy)

    def call() -> list:
        y = contender.function(*tensors)
        results = [y, *(torch.autograd.grad(y, free, cotangent) if free else ())]
        if device == "cuda":
            torch.cuda.synchronize()
        return results

    def peak_bytes() -> int:
        with torch.profiler.profile(profile_memory=True) as profile:
            call()
        recorded: Any = profile.profiler
        events = sorted(recorded.kineto_results.events(), key=lambda event: event.start_ns())
        return max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))

    return Prepared(call, lambda tensor: tensor.detach().float().cpu().numpy(), peak_bytes)


def _numpy(case: Case, contender: Contender, inputs: tuple, dy: None) -> Prepared:
    def peak_bytes() -> int:
        tracemalloc.start()
        contender.function(*inputs)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    return Prepared(lambda: [contender.function(*inputs)], np.asarray, peak_bytes)
