"""The log-determinant of the symmetric T, exact or estimated."""

from structured_mixers.toeplitz.logdet.api import METHODS, logdet, penalty, residual
from structured_mixers.toeplitz.logdet.lanczos import tridiagonalise
from structured_mixers.toeplitz.logdet.szego import packed_volume

__all__ = ["METHODS", "logdet", "packed_volume", "penalty", "residual", "tridiagonalise"]
