"""Reading and writing small files, on this machine or in a bucket."""

import contextlib
import itertools
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from etils import epath

from structured_mixers.train.errors import RunError

type Location = Path | epath.Path
# Orbax would take any other address for a local path.
BUCKET = "gs://"
# `pathlib.Path` leaves one slash of the two.
ADDRESS = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)


def locate(path: str | os.PathLike) -> Location:
    text = os.fspath(path)
    if text.startswith(BUCKET) and text.removeprefix(BUCKET).strip("/"):
        return epath.Path(text)
    if ADDRESS.match(text) or not text:
        raise RunError(f"expected a local path, or {BUCKET}BUCKET/FOLDER as a string, got {text!r}")
    return Path(os.path.expanduser(text))


def local(key: str, path: str | os.PathLike) -> Path:
    text = os.fspath(path)
    if ADDRESS.match(text) or not text.strip():
        raise RunError(f"{key}: expected a local path, got {text!r}")
    return Path(os.path.expanduser(text))


def is_remote(path: Location) -> bool:
    return isinstance(path, epath.Path)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, with null for NaN and infinity."""
    finite = jax.tree.map(
        lambda v: None if isinstance(v, float) and not math.isfinite(v) else v, value
    )
    return json.dumps(finite, indent=indent) + "\n"


def write_whole(path: Location, text: str) -> None:
    """Whole or not at all, whenever the process dies. Of several hosts, only the first writes."""
    if jax.process_index():
        return
    if is_remote(path):  # An object appears only once it is complete.
        path.write_bytes(text.encode())
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with partial.open("wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def set_aside(path: Location, folder: Location, name: str) -> None:
    """Move `path` to `name` in `folder`, with a number added if that is taken."""
    stem, suffix = os.path.splitext(name)
    names = itertools.chain([name], (f"{stem}-{n}{suffix}" for n in itertools.count(2)))
    path.rename(next(folder / name for name in names if not (folder / name).exists()))


@contextlib.contextmanager
def parsing(path: Location, remedy: str) -> Iterator[None]:
    """Whatever is wrong with the content of a file that we wrote becomes one line."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise RunError(f"{path} is damaged ({reason}): {remedy}") from error
