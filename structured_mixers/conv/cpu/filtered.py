"""The gradient of a mid-length kernel as a dense convolution over chunks, with dy as its filter.

That gives the gradient of each Toeplitz block at the speed of a matrix product, and unlike the
blocked method it needs no copy of the windows.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from structured_mixers._core import arrays
from structured_mixers.conv.blocked import skew

CHUNK = 16


def filtered_gradient(dy: Array, x: Array, weights: Array, ahead: int) -> Array:
    """For weights like these, which every example and position shares."""
    (length, heads, channels), taps = x.shape[-3:], weights.shape[-1]
    before, after = -(-(taps - 1 - ahead) // CHUNK), -(-ahead // CHUNK)

    def rows(signal: Array) -> Float[Array, "heads chunks columns chunk"]:
        """Time is transposed only within each chunk, which stays in cache."""
        flat = signal.astype(weights.dtype).reshape(-1, length, heads, channels)
        split = arrays.split_time(flat, CHUNK, 1).transpose(3, 1, 0, 4, 2)
        return split.reshape(*split.shape[:2], -1, CHUNK)

    def blocks(kernel: Array) -> Float[Array, "source blocks target"]:
        margins = before * CHUNK - (taps - 1 - ahead), after * CHUNK - ahead
        matrix = skew(jnp.tile(arrays.pad(kernel[::-1], *margins), (CHUNK, 1)))
        return matrix.reshape(CHUNK, -1, CHUNK).T

    def one_head(operands: tuple[Array, Array]) -> Array:
        layout = "NWC", "WIO", "NWC"
        return lax.conv_general_dilated(*operands, (1,), [(before, after)], None, None, layout)

    # Under vmap it would become a grouped convolution, which is several times slower.
    d_blocks = lax.map(one_head, (jnp.moveaxis(rows(x), -1, 1), rows(dy)))
    pull = jax.vjp(jax.vmap(blocks), weights.reshape(heads, taps))[1]
    return pull(d_blocks)[0].reshape(weights.shape)
