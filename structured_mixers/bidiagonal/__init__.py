"""Diffusion by products of stochastic bidiagonal factors."""

from structured_mixers.bidiagonal.product import apply, band, diagnostics, to_dense
from structured_mixers.bidiagonal.recurrent import (
    implicit,
    implicit_step,
    init_recurrent_state,
    state_space,
    state_space_step,
)
from structured_mixers.bidiagonal.stream import init_state, step

__all__ = [
    "apply",
    "band",
    "diagnostics",
    "implicit",
    "implicit_step",
    "init_recurrent_state",
    "init_state",
    "state_space",
    "state_space_step",
    "step",
    "to_dense",
]
