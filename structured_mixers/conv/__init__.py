"""The convolution engine that all three families share."""

from structured_mixers.conv.api import banded_product, causal_conv, convolve
from structured_mixers.conv.blocked import dense, skew, windows
from structured_mixers.conv.select import METHODS
from structured_mixers.conv.stream import SHORT_CHUNK, init_state, step

__all__ = [
    "METHODS",
    "SHORT_CHUNK",
    "banded_product",
    "causal_conv",
    "convolve",
    "dense",
    "init_state",
    "skew",
    "step",
    "windows",
]
