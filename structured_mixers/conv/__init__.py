"""The convolution engine that all three families share."""

from structured_mixers.conv.api import causal_conv, convolve
from structured_mixers.conv.stream import init_state, step

__all__ = ["causal_conv", "convolve", "init_state", "step"]
