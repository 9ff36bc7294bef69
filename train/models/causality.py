"""Checking by experiment that no mixer reads the token it must predict."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from structured_mixers.train.config import ModelConfig
from structured_mixers.train.errors import RunError
from structured_mixers.train.models.registry import Mixers, build_mixer

# Above the rounding that a whole-sequence FFT spreads, and far below any usable signal.
LEAK_TOLERANCE = 1e-4
PARAMETER_NOISE = 0.1


def require_causal(model: ModelConfig, length: int, mixers: Mixers) -> None:
    for name in dict.fromkeys(model.pattern()):
        leak = float(_leak(name, dataclasses.replace(model, dtype="float32"), length, mixers))
        if not np.isfinite(leak):
            raise RunError(f"mixer {name} gives non-finite output, so its causality is unknown")
        if leak > LEAK_TOLERANCE:
            raise RunError(
                f"mixer {name} is not causal: changing later tokens moved earlier outputs by "
                f"{leak:.1e} of their size, so on a next-token task it would read the answer"
            )


def _leak(name: str, model: ModelConfig, length: int, mixers: Mixers) -> Array:
    rng = np.random.default_rng(0)
    mixer = build_mixer(name, model, mixers, length, nnx.Rngs(0))
    mixer.eval()

    # Weights that start at zero could hide a leak until training opens it.
    def jitter(value: np.ndarray) -> np.ndarray:
        return (value + PARAMETER_NOISE * rng.normal(size=value.shape)).astype(value.dtype)

    nnx.update(mixer, jax.tree.map(jitter, jax.device_get(nnx.state(mixer, nnx.Param))))
    cuts = np.array([length, 1, length // 3 | 1, length // 2, length - 1])
    before = (np.arange(length) < cuts[:, None])[..., None]
    original, other = rng.normal(size=(2, length, model.features)).astype(np.float32)

    @nnx.jit
    def measure(mixer: nnx.Module, x: Array) -> Array:
        y = mixer(x)  # type: ignore[operator]
        return jnp.where(before, jnp.abs(y - y[:1]), 0).max() / jnp.maximum(jnp.abs(y).max(), 1e-30)

    return measure(mixer, np.where(before, original, other))
