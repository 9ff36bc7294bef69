"""The `structured-mixers` command."""

from structured_mixers.train.cli.commands import main

__all__ = ["main"]
