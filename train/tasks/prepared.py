"""Parsing a data set's raw files once, through a TFDS builder that needs no TensorFlow."""

import contextlib
import io
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds

from structured_mixers.train.config import DataConfig
from structured_mixers.train.tasks import files

# Flat arrays by name. Reading thousands of small records would cost more than parsing them.
Columns = Mapping[str, np.ndarray]
Parser = Callable[[list[Path]], Columns]

PIECE_BYTES = 2**20


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look this data set up in cloud storage."""


class RawFiles(tfds.core.GeneratorBasedBuilder):
    """One TFDS split for each column of bytes, in consecutive pieces."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, parse: Callable[[], Columns], data_dir: Path) -> None:
        self._parse = parse
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        piece = tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes")
        features = tfds.features.FeaturesDict({"bytes": piece})
        return _LocalInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        return {name: self._generate_examples(column) for name, column in self._parse().items()}

    def _generate_examples(self, column: np.ndarray) -> Iterator[tuple[int, Columns]]:
        flat = column.reshape(-1).view(np.uint8)
        for index, start in enumerate(range(0, len(flat), PIECE_BYTES)):
            yield index, {"bytes": flat[start : start + PIECE_BYTES]}


def load(
    remotes: Mapping[str, files.Remote], parse: Parser, data: DataConfig
) -> tuple[Columns, str]:
    """The bytes of each column that `parse` finds in the files, and their fingerprint."""
    paths = files.locate(remotes, data)
    # Prepared data is filed under its content, so edited files are never served stale.
    raw = files.fingerprint(content for path in paths for content in files.contents(path))
    folder = Path(data.cache).expanduser() / "prepared" / raw
    folder.mkdir(parents=True, exist_ok=True)
    tfds.disable_progress_bar()
    with filelock.FileLock(folder / "lock"), contextlib.redirect_stdout(io.StringIO()):
        builder = RawFiles(parse=lambda: parse(paths), data_dir=folder)
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=offline)
    columns = {
        name: np.concatenate([piece["bytes"] for piece in builder.as_data_source(name)])
        for name in sorted(builder.info.splits)
    }
    return columns, files.fingerprint(column.data for column in columns.values())
