"""What a benchmark case is."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

DEFAULT = "structured_mixers"
MEAN_PACKED_LENGTH = 100


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    function: Callable[..., Any]
    framework: str = "jax"  # Or "torch", or "numpy", which has no gradient.
    requires: str | None = None  # A further module, without which it is reported as missing.
    ours: bool = False
    estimate: bool = False  # Stochastic, so only its value is checked, and roughly.
    not_run: str | None = None  # The reason.
    # Makes a state, which the function then takes first and returns after its output.
    start: Callable[[], Any] | None = None


@dataclasses.dataclass(frozen=True)
class Case:
    """The first contender is the library's default. The others must agree with it."""

    name: str
    inputs: Callable[[np.random.Generator], tuple[Any, ...]]
    contenders: Sequence[Contender]
    differentiable: int  # How many leading inputs get a gradient. With 0, one pass is timed.
    tolerance: float | None = 1e-4  # Relative to the largest value. None compares different models.
    forward_name: str = "forward"
    forward_target: float | None = None
    backward_target: float | None = None
    branch: int = -1  # Which side of a conditional the model counts, from the cheapest.
    extra: Callable[[], dict[str, float]] | None = None  # Measures other than time and memory.


@dataclasses.dataclass(frozen=True)
class Size:
    """The activations of a case."""

    batch: int
    length: int
    channels: int
    heads: int
    dtype: str = "float32"
    packed: bool = False
    mapped: bool = False  # Ours is called on one example, under `vmap`.

    def __str__(self) -> str:
        flags = [self.dtype] * (self.dtype != "float32") + ["packed"] * self.packed
        flags += ["vmap"] * self.mapped
        return ", ".join([f"{self.batch}x{self.length}x{self.channels}/{self.heads}", *flags])

    @property
    def elements(self) -> int:
        return self.batch * self.length * self.channels

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.dtype == "float32" else 5e-2

    def x(self, rng: np.random.Generator) -> np.ndarray:
        x = normal(rng, self.batch, self.length, self.channels)
        return x.astype(jax.numpy.dtype(self.dtype))

    def ids(self, rng: np.random.Generator) -> list[np.ndarray]:
        starts = rng.random((self.batch, self.length)) < 1 / MEAN_PACKED_LENGTH
        return [1 + starts.cumsum(-1, np.int32)] * self.packed


TABLE_SIZES = [Size(8, length, 256, 8) for length in (1024, 4096)]


def ours(function: Callable[..., Any], methods: Sequence[str], size: Size) -> list[Contender]:
    """`function(method, x, ...)` by the default method, then by each of `methods`."""

    def call(method: str, x: Any, *rest: Any) -> Any:
        def of_x(x: Any) -> Any:
            return function(method, x, *rest)

        return jax.vmap(of_x)(x) if size.mapped else of_x(x)

    names = {"auto": DEFAULT} | {method: f"method={method}" for method in methods}
    return [Contender(n, functools.partial(call, m), ours=True) for m, n in names.items()]


def too_slow(work: float, limit: float) -> str | None:
    """Why a peer that is already far behind at smaller sizes is left out on CPU."""
    slow = work > limit and jax.default_backend() == "cpu"
    return "not run: far behind at smaller sizes on CPU" if slow else None


def normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)
