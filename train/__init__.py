"""The trainer: one backbone, any mixer, run folders that resume, and fair comparisons."""

from structured_mixers.train.config import Config, load_config
from structured_mixers.train.errors import RunError
from structured_mixers.train.evaluate import evaluate, load
from structured_mixers.train.loop import run
from structured_mixers.train.sampling import generate
from structured_mixers.train.studies import compare

__all__ = ["Config", "RunError", "compare", "evaluate", "generate", "load", "load_config", "run"]
