"""The gradient of one kernel as a dense convolution over chunks, with dy as its filter.

It gives the gradient of each Toeplitz block. On CPU it runs as fast as a matrix product, and needs
no copy of the windows.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers.conv.blocked import skew
from structured_mixers.conv.direct import Activations
from structured_mixers.conv.problem import Precision

CHUNK = 32
HALF_CHUNK_TAPS = 80


def correlate(
    dy: Activations, x: Activations, taps: int, ahead: int, precision: Precision
) -> Float[Array, "heads taps"]:
    length, heads, channels = x.shape[-3:]
    chunk = CHUNK // 2 if taps <= HALF_CHUNK_TAPS else CHUNK
    before, after = -(-(taps - 1 - ahead) // chunk), -(-ahead // chunk)

    def rows(signal: Activations) -> Float[Array, "heads chunks columns chunk"]:
        """Time is transposed only within each chunk, which stays in cache."""
        flat = signal.reshape(-1, length, heads, channels)
        padded = jnp.pad(flat, ((0, 0), (0, -length % chunk), (0, 0), (0, 0)))
        split = padded.reshape(len(flat), -1, chunk, heads, channels).transpose(3, 1, 0, 4, 2)
        return split.reshape(*split.shape[:2], -1, chunk)

    def blocks(kernel: Float[Array, " taps"]) -> Float[Array, "source blocks target"]:
        margins = before * chunk - (taps - 1 - ahead), after * chunk - ahead
        matrix = skew(jnp.tile(jnp.pad(kernel[::-1], margins), (chunk, 1)))
        return matrix.reshape(chunk, -1, chunk).T

    def one_head(operands: tuple[Array, Array]) -> Array:
        layout = ("NWC", "WIO", "NWC")
        return lax.conv_general_dilated(
            *operands, (1,), [(before, after)], dimension_numbers=layout, precision=precision
        )

    # Under vmap it would become a grouped convolution, which is several times slower.
    d_blocks = lax.map(one_head, (jnp.moveaxis(rows(x), -1, 1), rows(dy)))
    return jax.vjp(jax.vmap(blocks), jnp.zeros((heads, taps), x.dtype))[1](d_blocks)[0]
