"""Sequence mixers with guarantees, for JAX.

`layers`, `plot` and `train` load when first imported, so the kernels bring in no Flax.
"""

from structured_mixers import attention, bidiagonal, conv, gkp, toeplitz
from structured_mixers.conv import causal_conv

__all__ = ["attention", "bidiagonal", "causal_conv", "conv", "gkp", "toeplitz"]
