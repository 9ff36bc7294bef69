"""WikiText-2 (Merity, Xiong, Bradbury and Socher, 2016; text by Wikipedia's editors)."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds

from structured_mixers.train.config import DataConfig
from structured_mixers.train.tasks import files
from structured_mixers.train.tasks.base import SPLITS, START_BYTE, Example, Examples, Spec, Task

_MIRROR = (
    "https://raw.githubusercontent.com/pytorch/examples/"
    "d5678bc8ac0cdd79dbd5e44d4130271018bcec4e/word_language_model/data/wikitext-2"
)
_SHA256 = {
    "train": "9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f",
    "valid": "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
    "test": "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
}
REMOTES = {
    f"wiki.{split}.tokens": files.Remote(f"{_MIRROR}/{split}.txt", _SHA256[split])
    for split in SPLITS
}
BYTES = 256
PIECE_BYTES = 2**16


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look this data set up in cloud storage."""


class Wikitext2(tfds.core.GeneratorBasedBuilder):
    """Each split's text as consecutive pieces of bytes. It needs no TensorFlow."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, texts: Mapping[str, bytes], data_dir: Path) -> None:
        self._texts = texts
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        piece = tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes")
        features = tfds.features.FeaturesDict({"bytes": piece})
        return _LocalInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        return {split: self._generate_examples(text) for split, text in self._texts.items()}

    def _generate_examples(self, text: bytes) -> Iterator[tuple[int, Example]]:
        for index, start in enumerate(range(0, len(text), PIECE_BYTES)):
            yield index, {"bytes": np.frombuffer(text[start : start + PIECE_BYTES], np.uint8)}


def _windows(tokens: np.ndarray, length: int) -> Examples:
    """Windows in which every token is a target exactly once. The last is padded at weight 0."""
    count = -(-len(tokens) // length)
    padded = np.pad(tokens, (1, count * length - len(tokens)), constant_values=START_BYTE)

    def make(index: int) -> Example:
        start = index * length
        window = padded[start : start + length + 1].astype(np.int32)
        weights = (np.arange(start, start + length) < len(tokens)).astype(np.float32)
        return {"inputs": window[:-1], "targets": window[1:], "weights": weights}

    return Examples(count, make)


def wikitext2_bytes(data: DataConfig) -> Task:
    """Next-byte prediction."""
    texts = [files.read_text(path) for path in files.locate(REMOTES, data)]
    fingerprint = files.fingerprint(texts)
    # Prepared data is filed under its content, so edited files are never served stale.
    folder = Path(data.cache).expanduser() / "prepared" / fingerprint
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "lock"), contextlib.redirect_stdout(sys.stderr):
        builder = Wikitext2(texts=dict(zip(SPLITS, texts, strict=True)), data_dir=folder)
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=offline)
    tokens = {
        split: np.concatenate([piece["bytes"] for piece in builder.as_data_source(split)])
        for split in SPLITS
    }
    counts = np.bincount(tokens["train"], minlength=BYTES) + 1
    unigram = float(-np.log(counts / counts.sum())[tokens["valid"]].mean())
    splits = {split: _windows(values, data.length) for split, values in tokens.items()}
    spec = Spec(data.length, BYTES, 0, BYTES, "tokens", next_token=True)
    return Task(spec, splits, unigram, fingerprint)
