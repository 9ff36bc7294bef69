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

from structured_mixers.train import devices
from structured_mixers.train.config import RANGES, Config, flatten, load_config, to_yaml
from structured_mixers.train.errors import InUse, RunError
from structured_mixers.train.models import options_key
from structured_mixers.train.tasks import Spec, Task

FORMAT_VERSION = 1
MAY_CHANGE = (
    "steps",
    "checkpoint_every",
    "shard_parameters",
    "data.dir",
    "data.file",
    "data.cache",
)
CHECKSUM = "the data's checksum"
MOST_DIFFERENCES = 8
CONTENTS = ("config.yaml", "metrics.jsonl", "result.json", "checkpoints", "tensorboard")


def identity(config: Config, task: Task) -> dict[str, Any]:
    """What makes a run the run it is."""
    settings = list(flatten(dataclasses.asdict(config)))
    unset = [key for key, value in settings if value == {} or (value is None and key in RANGES)]
    kept = {key: value for key, value in settings if key not in (*MAY_CHANGE, *unset)}
    return kept | {CHECKSUM: task.fingerprint}


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> str:
    listed = [
        f"{key} is {stored.get(key)!r} there and {wanted.get(key)!r} here"
        for key in stored | wanted
        if stored.get(key, ...) != wanted.get(key, ...)
    ]
    return "; ".join(listed[:MOST_DIFFERENCES] + ["and more"] * (len(listed) > MOST_DIFFERENCES))


def default_path(config: Config, task: Task) -> Path:
    """A folder of its own for each run, and the same one when the command is repeated."""
    digest = hashlib.sha256(json.dumps(identity(config, task), sort_keys=True).encode()).hexdigest()
    names = dict.fromkeys(map(options_key, config.model.pattern()))
    return Path("runs") / "-".join([config.task, *names, digest[:8]])


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, with null for NaN and infinity."""
    finite = jax.tree.map(
        lambda v: None if isinstance(v, float) and not math.isfinite(v) else v, value
    )
    return json.dumps(finite, indent=indent) + "\n"


def write_whole(path: Path, text: str) -> None:
    """Whole or not at all, whenever the process dies. Of several hosts, only the first writes."""
    if devices.is_leader():
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"

    def config(self) -> Config:
        self._manifest()
        return load_config(self.path / "config.yaml")

    def spec(self) -> Spec:
        stored = self._manifest()["spec"]
        return Spec(**stored | {"words": tuple(stored["words"])})

    def result(self) -> dict[str, Any] | None:
        path = self.path / "result.json"
        return json.loads(path.read_text()) if path.exists() else None

    def metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    @contextlib.contextmanager
    def claim(self, config: Config, task: Task) -> Iterator[None]:
        """Hold the folder for this run. One that holds anything else is refused untouched."""
        with contextlib.ExitStack() as stack:
            if devices.is_leader():
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(self._lock())
                self._adopt(config, task)
            devices.wait_for_all("claimed")
            yield

    def _lock(self) -> Any:
        try:
            return filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise InUse(f"{self.path} is in use by another process") from error

    def _adopt(self, config: Config, task: Task) -> None:
        present = [name for name in CONTENTS if (self.path / name).exists()]
        if (self.path / "run.json").exists():
            self._manifest()
        elif present:
            raise RunError(f"{self.path} is not a run folder, yet it holds {present[0]}")
        if present:
            self._require_same_run(config, task)
        else:
            spec = dataclasses.asdict(task.spec)
            manifest = {"format_version": FORMAT_VERSION, "data": task.fingerprint, "spec": spec}
            write_whole(self.path / "run.json", json.dumps(manifest) + "\n")

    def write_config(self, config: Config) -> None:
        write_whole(self.path / "config.yaml", to_yaml(config))

    def write_result(self, result: dict[str, Any]) -> None:
        write_whole(self.path / "result.json", to_json(result, indent=2))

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
        if not isinstance(manifest, dict) or "format_version" not in manifest:
            raise RunError(f"{self.path} is not a run folder: its run.json is another program's")
        if (version := manifest["format_version"]) != FORMAT_VERSION:
            raise RunError(
                f"{self.path} has format version {version} and this release reads "
                f"{FORMAT_VERSION}: upgrade structured_mixers"
            )
        return manifest

    def _require_same_run(self, config: Config, task: Task) -> None:
        stored = identity(self.config(), task) | {CHECKSUM: self._manifest()["data"]}
        if listed := differences(stored, identity(config, task)):
            raise RunError(f"{self.path} holds a different run ({listed}): choose another workdir")
