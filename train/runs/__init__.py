"""Run folders: their settings, checkpoints, logs and results."""

from structured_mixers.train.runs import checkpoints, metrics
from structured_mixers.train.runs.folder import (
    Workdir,
    default_path,
    differences,
    identity,
    to_json,
    write_whole,
)

__all__ = [
    "Workdir",
    "checkpoints",
    "default_path",
    "differences",
    "identity",
    "metrics",
    "to_json",
    "write_whole",
]
