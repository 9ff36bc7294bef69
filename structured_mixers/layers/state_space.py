"""The state-space layer whose transition is a stochastic bidiagonal product."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from structured_mixers import bidiagonal
from structured_mixers._core import Precision, arrays, checks, streaming
from structured_mixers.layers.base import Activations, Layer, project, value
from structured_mixers.layers.bidiagonal import initial_logits

LEAK_LOGITS = (-1.0, -5.0)  # From about four steps of memory to about 150.


def initial_leaks(heads: int) -> tuple[np.ndarray, np.ndarray]:
    """Each head's leak logit, and the square root of its leak.

    A head that remembers 1/g steps averages its input down to sqrt(g) of its size, and applies T
    1/g times, which evens out its state. So B starts larger by that root, and the gates smaller.
    """
    logits = np.linspace(*LEAK_LOGITS, heads, dtype=np.float32)
    return logits, (1 + np.exp(-logits)) ** -0.5


def amplify(inputs: nnx.Linear, roots: np.ndarray) -> None:
    kernel = inputs.kernel[...]
    gains = np.repeat(1 / roots, kernel.shape[1] // len(roots))
    inputs.kernel[...] = (kernel * gains[None]).astype(kernel.dtype)


class BidiagonalSSM(Layer):
    """y_t = C h_t with h_t = (1 - g) T h_(t-1) + g B x_t. Causal for any gates and boundary.

    Args:
        state_size: the size of each head's state, which T acts on.
        leak: False gives h_t = T h_(t-1) + B x_t, whose state can grow linearly.
        boundary, method: as in `bidiagonal.state_space`.
    """

    def __init__(
        self,
        features: int,
        *,
        heads: int,
        state_size: int,
        num_lower: int,
        num_upper: int,
        rngs: nnx.Rngs,
        leak: bool = True,
        boundary: str = "zero",
        method: str = "auto",
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        precision: Precision = None,
    ) -> None:
        super().__init__(features, heads, dtype, param_dtype, precision)
        checks.count("state_size", state_size)
        checks.count("num_lower", num_lower, 0, bidiagonal.MAX_FACTORS)
        checks.count("num_upper", num_upper, 0, bidiagonal.MAX_FACTORS)
        checks.require(num_lower + num_upper > 0, "num_lower + num_upper", 0, "at least 1")
        checks.option("boundary", boundary, bidiagonal.BOUNDARIES)
        checks.option("method", method, bidiagonal.SCAN_METHODS)
        self.state_size, self.num_lower, self.leak = state_size, num_lower, leak
        self.boundary, self.method = boundary, method
        leak_logits, roots = initial_leaks(heads)
        roots = roots if leak else np.ones_like(roots)
        logits = initial_logits(rngs, (state_size, heads, num_lower + num_upper))
        self.bidiagonal_logits = self._param(
            logits + np.log(roots, dtype=logits.dtype)[None, :, None]
        )
        if leak:
            self.bidiagonal_leak_logits = self._param(jnp.asarray(leak_logits))
        self.inputs = self._linear(features, heads * state_size, rngs, use_bias=False)
        amplify(self.inputs, roots)
        self.output = self._linear(heads * state_size, features, rngs)

    def __call__(self, x: ArrayLike, segment_ids: ArrayLike | None = None) -> Activations:
        x = self._input(x)
        dtype = arrays.working_dtype(x)
        fresh = bidiagonal.init_recurrent_state(x.shape[:-2], self.heads * self.state_size, dtype)
        return self.step(x, fresh, segment_ids)[0]

    def init_state(self, batch: int | tuple[int, ...]) -> streaming.State:
        channels = self.heads * self.state_size
        return bidiagonal.init_recurrent_state(batch, channels, self._state_dtype())

    def step(
        self, x: ArrayLike, state: streaming.State, segment_ids: ArrayLike | None = None
    ) -> tuple[Activations, streaming.State]:
        lower, upper = self._gates()
        h, state = bidiagonal.state_space_step(
            project(self.inputs, self._input(x), segment_ids),
            lower,
            upper,
            state,
            leak=jax.nn.sigmoid(value(self.bidiagonal_leak_logits)) if self.leak else None,
            boundary=self.boundary,
            segment_ids=segment_ids,
            method=self.method,
            precision=self.precision,
        )
        return project(self.output, h, segment_ids), state

    def kernel(self, length: int) -> Float[Array, "heads state state"]:
        """The transition T, which does not depend on the length."""
        lower, upper = self._gates()
        return bidiagonal.to_dense(lower, upper, self.state_size, boundary=self.boundary)

    def diagnostics(self, length: int) -> dict[str, Array]:
        lower, upper = self._gates()
        return bidiagonal.diagnostics(lower, upper, self.state_size, boundary=self.boundary)

    def _gates(self) -> tuple[Array, Array]:
        gates = jax.nn.sigmoid(value(self.bidiagonal_logits))
        return gates[..., : self.num_lower], gates[..., self.num_lower :]
