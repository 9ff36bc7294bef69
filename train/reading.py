"""Grain, imported on demand so that all that reads no data works where Grain has no build."""

import importlib
from types import ModuleType

from structured_mixers.train.errors import RunError


def grain() -> ModuleType:
    try:
        return importlib.import_module("grain")
    except ModuleNotFoundError as error:
        raise RunError(
            "the trainer reads data with Grain and ArrayRecord, which have no build for "
            "Python 3.15: install structured_mixers under Python 3.14 or 3.13"
        ) from error
