"""The trainer: one backbone, any mixer, run folders that resume, and fair comparisons."""

from structured_mixers.train.config import Config, load_config
from structured_mixers.train.errors import RunError
from structured_mixers.train.loop import run
from structured_mixers.train.sampling import generate
from structured_mixers.train.studies.compare import compare
from structured_mixers.train.trained import evaluate, load

__all__ = ["Config", "RunError", "compare", "evaluate", "generate", "load", "load_config", "run"]
