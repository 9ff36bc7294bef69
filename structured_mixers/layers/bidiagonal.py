"""The stochastic bidiagonal diffusion layer."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from structured_mixers import bidiagonal
from structured_mixers._core import Precision, checks, segments, streaming
from structured_mixers.layers.base import Activations, Layer, value

INITIAL_GATE = 0.25
INITIAL_LOGIT = math.log(INITIAL_GATE / (1 - INITIAL_GATE))
# Without a spread, factors with shared gates get equal gradients and never come apart.
INITIAL_NOISE = 0.1
LONGEST_IMPLICIT_LOGIT = 3.0


def initial_logits(rngs: nnx.Rngs, shape: tuple[int, ...]) -> Array:
    return INITIAL_LOGIT + INITIAL_NOISE * jax.random.normal(rngs.params(), shape)


class BidiagonalState(NamedTuple):
    explicit: streaming.State
    implicit: streaming.State | None


class _Gates(NamedTuple):
    lower: Array
    upper: Array
    implicit: Array  # With one factor or none on its last axis.


class BidiagonalMixer(Layer):
    """Multiplies each head by L_1 ... L_p U_q ... U_1. Causal if q = 0 and boundary="zero".

    Args:
        gates: "shared" by all positions; one per "position" of a sequence, up to `length`; or a
            linear function of each token's "input".
        residual_gate: learn g in (1 - g) x + g T x.
        implicit: apply one implicit factor first, which gives unlimited causal reach.
        boundary, method: as in `bidiagonal.apply`.
    """

    def __init__(
        self,
        features: int,
        *,
        heads: int,
        num_lower: int,
        num_upper: int,
        rngs: nnx.Rngs,
        gates: str = "shared",
        length: int | None = None,
        boundary: str = "zero",
        residual_gate: bool = False,
        implicit: bool = False,
        method: str = "auto",
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        precision: Precision = None,
    ) -> None:
        super().__init__(features, heads, dtype, param_dtype, precision)
        checks.count("num_lower", num_lower, 0, bidiagonal.MAX_FACTORS)
        checks.count("num_upper", num_upper, 0, bidiagonal.MAX_FACTORS)
        count = num_lower + num_upper + implicit
        checks.require(count > 0, "num_lower + num_upper", 0, "at least 1, or implicit=True")
        checks.option("gates", gates, ("shared", "position", "input"))
        checks.option("boundary", boundary, bidiagonal.BOUNDARIES)
        checks.option("method", method, bidiagonal.METHODS)
        if gates == "position":
            checks.count('length (for gates="position")', length)
        self.num_lower, self.num_upper, self.implicit = num_lower, num_upper, implicit
        self.gates, self.length, self.boundary, self.method = gates, length, boundary, method
        self.residual_gate = residual_gate

        rows = length if length and gates == "position" else 1
        logits = initial_logits(rngs, (rows, heads, count))
        if implicit:
            memories = jnp.linspace(INITIAL_LOGIT, LONGEST_IMPLICIT_LOGIT, heads)
            logits = logits.at[..., -1].set(memories[None])
        self.bidiagonal_logits = self._param(logits)
        if residual_gate:
            self.bidiagonal_residual_logits = self._param(jnp.zeros(heads))
        if gates == "input":
            small = nnx.initializers.variance_scaling(INITIAL_NOISE**2, "fan_in", "normal")
            self.gate_projection = self._linear(
                features, heads * count, rngs, use_bias=False, kernel_init=small
            )

    def __call__(self, x: ArrayLike, segment_ids: ArrayLike | None = None) -> Activations:
        x = self._input(x)
        ids = segments.check(segment_ids, x)
        gates = self._gates(x, ids, None if ids is None else segments.positions(ids))
        if self.implicit:
            x = bidiagonal.implicit(x, gates.implicit[..., 0], segment_ids=ids)
        return bidiagonal.apply(
            x,
            gates.lower,
            gates.upper,
            boundary=self.boundary,
            residual_gate=self._residual(),
            segment_ids=ids,
            method=self.method,
            precision=self.precision,
        )

    def kernel(self, length: int) -> Float[Array, "heads length length"]:
        """The layer's matrix. Input gates are taken at a zero input."""
        gates = self._resting_gates(length)
        columns = jnp.tile(jnp.eye(length), self.heads)
        if self.implicit:
            columns = bidiagonal.implicit(columns, gates.implicit[..., 0])
        matrix = bidiagonal.apply(
            columns,
            gates.lower,
            gates.upper,
            boundary=self.boundary,
            residual_gate=self._residual(),
        )
        return matrix.reshape(length, self.heads, length).swapaxes(0, 1)

    def diagnostics(self, length: int) -> dict[str, Array]:
        """Of the explicit factors. Input gates are taken at a zero input."""
        gates = self._resting_gates(length)
        return bidiagonal.diagnostics(gates.lower, gates.upper, length, boundary=self.boundary)

    def init_state(self, batch: int | tuple[int, ...]) -> BidiagonalState:
        self._require_causal()
        dtype = self._state_dtype()
        return BidiagonalState(
            bidiagonal.init_state(batch, self.features, self.num_lower, dtype),
            bidiagonal.init_recurrent_state(batch, self.features, dtype) if self.implicit else None,
        )

    def step(
        self, x: ArrayLike, state: BidiagonalState, segment_ids: ArrayLike | None = None
    ) -> tuple[Activations, BidiagonalState]:
        self._require_causal()
        known = isinstance(state, BidiagonalState)
        checks.require(known, "state", type(state), "the result of this layer's init_state")
        x, (explicit, implicit) = self._input(x), state
        streaming.check(explicit, x, (self.num_lower, self.features))
        chunk = streaming.read(explicit.cursor, segment_ids, x)
        gates = self._gates(x, chunk.ids, chunk.positions)
        if implicit is not None:
            x, implicit = bidiagonal.implicit_step(
                x, gates.implicit[..., 0], implicit, segment_ids=segment_ids
            )
        y, explicit = bidiagonal.step(
            x, gates.lower, explicit, residual_gate=self._residual(), segment_ids=segment_ids
        )
        return y, BidiagonalState(explicit, implicit)

    def _require_causal(self) -> None:
        if self.num_upper or self.boundary != "zero":
            raise ValueError(
                "this BidiagonalMixer reads later tokens, so it cannot stream: "
                'set num_upper=0 and boundary="zero"'
            )

    def _residual(self) -> Array | None:
        return (
            jax.nn.sigmoid(value(self.bidiagonal_residual_logits)) if self.residual_gate else None
        )

    def _resting_gates(self, length: int) -> _Gates:
        checks.count("length", length)
        return self._gates(jnp.zeros((length, self.features)), None, None)

    def _gates(self, x: Array, ids: Array | None, positions: Array | None) -> _Gates:
        logits = value(self.bidiagonal_logits)
        if self.gates == "input":
            shifts = self.gate_projection(segments.clear_padding(x, ids)).astype(logits.dtype)
            shifts = shifts.reshape(*x.shape[:-1], *logits.shape[1:])
            logits = shifts + jnp.broadcast_to(logits, shifts.shape)
        elif self.gates == "position":
            expected = f"sequences no longer than length={self.length}"
            if ids is None or positions is None:
                checks.require(x.shape[-2] <= len(logits), "x", f"length {x.shape[-2]}", expected)
                logits = logits[: x.shape[-2]]
            else:
                positions = jnp.where(ids > 0, positions, 0)
                checks.domain(positions < len(logits), "x", expected)
                logits = logits.at[positions].get(mode="fill", fill_value=jnp.nan)
        gates, p, both = jax.nn.sigmoid(logits), self.num_lower, self.num_lower + self.num_upper
        # Under shard_map, JAX 0.7 cannot differentiate a `split` with an unused part.
        return _Gates(gates[..., :p], gates[..., p:both], gates[..., both:])
