"""Flax NNX layers: parameters and initialisers around the pure functions."""

from structured_mixers.layers.bidiagonal import BidiagonalMixer
from structured_mixers.layers.collect import parameter_labels, total_penalty
from structured_mixers.layers.gated import GatedBlock
from structured_mixers.layers.gkp import GKPAttention, GKPMixer, with_rows_built
from structured_mixers.layers.state_space import BidiagonalSSM
from structured_mixers.layers.toeplitz import ToeplitzMixer

__all__ = [
    "BidiagonalMixer",
    "BidiagonalSSM",
    "GKPAttention",
    "GKPMixer",
    "GatedBlock",
    "ToeplitzMixer",
    "parameter_labels",
    "total_penalty",
    "with_rows_built",
]
