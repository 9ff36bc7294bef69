"""The run folder: what it holds, who may write to it, and which run it belongs to."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import filelock
import jax

from structured_mixers.train.config import Config, flatten, load_config, to_yaml
from structured_mixers.train.errors import RunError
from structured_mixers.train.mixers import options_key
from structured_mixers.train.tasks.base import Spec, Task

FORMAT_VERSION = 1
MAY_CHANGE = ("steps", "checkpoint_every", "data.dir", "data.cache")
CONTENTS = ("config.yaml", "metrics.jsonl", "result.json", "checkpoints")


def _identity(config: Config) -> dict[str, Any]:
    settings = flatten(dataclasses.asdict(config))
    return {key: value for key, value in settings if key not in MAY_CHANGE and value != {}}


def default_path(config: Config) -> Path:
    """A folder of its own for each run, and the same one when the command is repeated."""
    digest = hashlib.sha256(json.dumps(_identity(config), sort_keys=True).encode()).hexdigest()
    names = dict.fromkeys(map(options_key, config.model.pattern()))
    return Path("runs") / "-".join([config.task, *names, digest[:8]])


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, with null for NaN and infinity."""
    finite = jax.tree.map(
        lambda v: None if isinstance(v, float) and not math.isfinite(v) else v, value
    )
    return json.dumps(finite, indent=indent) + "\n"


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"

    def config(self) -> Config:
        self._manifest()
        return load_config(self.path / "config.yaml")

    def spec(self) -> Spec:
        return Spec(**self._manifest()["spec"])

    def metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    @contextlib.contextmanager
    def claim(self, config: Config, task: Task) -> Iterator[None]:
        """Hold the folder for this run. One that holds anything else is refused untouched."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise RunError(f"{self.path} is in use by another process") from error
        with lock:
            present = [name for name in CONTENTS if (self.path / name).exists()]
            if present and not (self.path / "run.json").exists():
                raise RunError(f"{self.path} is not a run folder, yet it holds {present[0]}")
            if present:
                self._require_same_run(config, task)
            else:
                spec = dataclasses.asdict(task.spec)
                manifest = {
                    "format_version": FORMAT_VERSION,
                    "data": task.fingerprint,
                    "spec": spec,
                }
                self._write("run.json", to_json(manifest, indent=2))
            yield

    def write_config(self, config: Config) -> None:
        self._write("config.yaml", to_yaml(config))

    def write_result(self, result: dict[str, Any]) -> None:
        self._write("result.json", to_json(result, indent=2))

    def open_metrics(self, step: int) -> tuple[TextIO, float]:
        """The log, cut back to `step` so that no step is in it twice, and its seconds so far."""
        path, line = self.path / "metrics.jsonl", b""
        with path.open("ab+") as log:
            log.seek(0)
            for line in itertools.islice(log, step):  # noqa: B007
                pass
            log.truncate(log.tell())
        return path.open("a", buffering=1), json.loads(line)["seconds"] if line else 0.0

    def _manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.path / "run.json").read_text())
        except (OSError, ValueError) as error:
            raise RunError(f"{self.path} is not a run folder: {error}") from error
        if (version := manifest.get("format_version")) != FORMAT_VERSION:
            raise RunError(
                f"{self.path} has format version {version} and this release reads "
                f"{FORMAT_VERSION}: upgrade structured_mixers"
            )
        return manifest

    def _require_same_run(self, config: Config, task: Task) -> None:
        stored = _identity(self.config()) | {"the data's checksum": self._manifest()["data"]}
        wanted = _identity(config) | {"the data's checksum": task.fingerprint}
        differences = [
            f"{key} is {stored.get(key)!r} there and {wanted.get(key)!r} here"
            for key in stored | wanted
            if stored.get(key, ...) != wanted.get(key, ...)
        ]
        if differences:
            listed = "; ".join(differences)
            raise RunError(f"{self.path} holds a different run ({listed}): choose another workdir")

    def _write(self, name: str, text: str) -> None:
        """Whole or not at all, whenever the process dies."""
        partial = self.path / f".{name}.partial"
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path / name)
