"""The trainer: one backbone, any mixer, and run folders that resume."""

from structured_mixers.train.config import Config, load_config
from structured_mixers.train.errors import RunError
from structured_mixers.train.loop import load, run
from structured_mixers.train.sampling import generate

__all__ = ["Config", "RunError", "generate", "load", "load_config", "run"]
