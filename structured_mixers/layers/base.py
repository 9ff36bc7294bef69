"""What every layer shares: its width, its dtypes and the check of its input."""

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from structured_mixers import checks, segments
from structured_mixers.conv.problem import Precision

Activations = Float[Array, "*batch length features"]


class Layer(nnx.Module):
    """`dtype` is that of the activations, and None keeps the input's. Kernels are always built in
    at least float32, whatever `dtype` and `param_dtype` are."""

    def __init__(
        self,
        features: int,
        heads: int,
        dtype: DTypeLike | None,
        param_dtype: DTypeLike,
        precision: Precision,
    ) -> None:
        checks.count("features", features)
        checks.count("heads", heads)
        checks.require(features % heads == 0, "heads", heads, f"a divisor of features={features}")
        for name, value in (("dtype", dtype), ("param_dtype", param_dtype)):
            floating = value is None or jnp.issubdtype(value, jnp.floating)
            checks.require(floating, name, value, "a floating dtype")
        self.features, self.heads = features, heads
        self.dtype, self.param_dtype, self.precision = dtype, param_dtype, precision

    def penalty(self, length: int) -> Float[Array, ""]:
        """The term to add to the loss, already weighted."""
        return jnp.zeros(())

    def _input(self, value: ArrayLike) -> Activations:
        x = checks.activations("x", value)
        expected = f"shape [..., length, {self.features}]"
        checks.require(x.shape[-1] == self.features, "x", f"shape {x.shape}", expected)
        checks.require(not jnp.iscomplexobj(x), "x", x.dtype, "a real dtype")
        return x if self.dtype is None else x.astype(self.dtype)

    def _param(self, value: Array) -> nnx.Param:
        return nnx.Param(value.astype(self.param_dtype))

    def _linear(self, inputs: int, outputs: int, rngs: nnx.Rngs, **options: object) -> nnx.Linear:
        return nnx.Linear(
            inputs,
            outputs,
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            precision=self.precision,  # type: ignore[arg-type]
            rngs=rngs,
            **options,  # type: ignore[arg-type]
        )

    def _state_dtype(self) -> DTypeLike:
        return jnp.promote_types(jnp.float32, self.dtype or self.param_dtype)


def project(linear: nnx.Linear, x: Activations, segment_ids: ArrayLike | None) -> Activations:
    """`linear(x)` in the dtype of x, with padding kept out of the result and of every gradient."""
    ids = segments.check(segment_ids, x)
    return segments.clear_padding(linear(segments.clear_padding(x, ids)), ids).astype(x.dtype)


def value(param: nnx.Param) -> Array:
    """A parameter in at least float32."""
    return checks.parameter("parameter", param[...])
