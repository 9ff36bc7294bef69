"""What every family shares: checks, precision, packing, streaming, and where a program runs."""

from structured_mixers._core.arrays import Precision

__all__ = ["Precision"]
