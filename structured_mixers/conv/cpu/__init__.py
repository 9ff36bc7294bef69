"""What pays only on a single CPU device, where time goes to arithmetic and to the cache."""

from structured_mixers.conv.cpu.filtered import filtered_gradient
from structured_mixers.conv.cpu.folded import weights_gradient
from structured_mixers.conv.cpu.preferences import preferred_method, prefers_fft
from structured_mixers.conv.cpu.tiles import by_tiles
from structured_mixers.conv.cpu.vectors import apply_directly

__all__ = [
    "apply_directly",
    "by_tiles",
    "filtered_gradient",
    "preferred_method",
    "prefers_fft",
    "weights_gradient",
]
