"""Images read one pixel at a time: MNIST (LeCun, Cortes and Burges) and CIFAR-10 (Krizhevsky)."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from structured_mixers.train.config import DataConfig
from structured_mixers.train.errors import RunError
from structured_mixers.train.tasks import files, prepared
from structured_mixers.train.tasks.base import Batch, Spec, Task
from structured_mixers.train.tasks.labelled import SOURCES, classification

CLASSES = 10
MNIST_SHAPE, CIFAR_PIXELS = (28, 28), 32 * 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

_MNIST_SHA256 = {
    "train-images-idx3": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
_MNIST_MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist"
MNIST = {
    f"{name}-ubyte.gz": files.Remote(
        f"{_MNIST_MIRROR}/{name}-ubyte.gz", sha256, (f"{name.replace('-idx', '.idx')}-ubyte",)
    )
    for name, sha256 in _MNIST_SHA256.items()
}
CIFAR = {
    "cifar-10-binary.tar.gz": files.Remote(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ("cifar-10-batches-bin/",),
    )
}
CIFAR_BATCHES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}


def _read_idx(path: Path, item: tuple[int, ...]) -> np.ndarray:
    with files.parsing(path):
        content, rank = files.unzipped(path), 1 + len(item)
        magic, count, *shape = np.frombuffer(content, ">u4", 1 + rank).tolist()
        if magic != 0x800 + rank or tuple(shape) != item or not count:
            raise ValueError(f"expected an idx file of bytes with items of shape {item}")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(count, *item)


def _columns(source: str, images: np.ndarray, labels: np.ndarray, path: Path) -> dict:
    if len(images) != len(labels) or labels.max() >= CLASSES:
        raise RunError(f"{path}: expected {len(images)} labels from 0 to {CLASSES - 1}")
    return {f"{source}_images": images, f"{source}_labels": np.ascontiguousarray(labels)}


def _parse_mnist(paths: list[Path]) -> prepared.Columns:
    columns: dict = {}
    for source, images, labels in zip(SOURCES, paths[::2], paths[1::2], strict=True):
        columns |= _columns(source, _read_idx(images, MNIST_SHAPE), _read_idx(labels, ()), labels)
    return columns


def _parse_cifar(paths: list[Path]) -> prepared.Columns:
    (path,) = paths
    columns: dict = {}
    with files.parsing(path):
        found = {Path(name).name: content for name, content in files.members(path)}
        for source, names in CIFAR_BATCHES.items():
            if missing := [name for name in names if not found.get(name)]:
                raise ValueError(f"it lacks {missing[0]}")
            content = b"".join(found[name] for name in names)
            records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * CIFAR_PIXELS)
            grey = np.einsum("c,ncp->np", LUMA, records[:, 1:].reshape(-1, 3, CIFAR_PIXELS))
            columns |= _columns(source, grey.round().astype(np.uint8), records[:, 0], path)
    return columns


def _task(
    remotes: Mapping[str, files.Remote], parse: prepared.Parser, order: np.ndarray, data: DataConfig
) -> Task:
    if data.length != len(order):
        raise RunError(f"data.length: these images have {len(order)} pixels, got {data.length}")
    columns, fingerprint = prepared.load(remotes, parse, data)

    def inputs(source: str, at: np.ndarray) -> Batch:
        pixels = columns[f"{source}_images"].reshape(-1, len(order))[at][:, order, None]
        return {"inputs": pixels / np.float32(127.5) - 1}

    labels = {source: columns[f"{source}_labels"] for source in SOURCES}
    return classification(Spec(len(order), 0, 1, CLASSES, "mean"), labels, inputs, fingerprint)


def smnist(data: DataConfig) -> Task:
    return _task(MNIST, _parse_mnist, np.arange(math.prod(MNIST_SHAPE)), data)


def pmnist(data: DataConfig) -> Task:
    # NumPy promises never to change this generator's stream, and trained models depend on it.
    order = np.random.RandomState(0).permutation(math.prod(MNIST_SHAPE))
    return _task(MNIST, _parse_mnist, order, data)


def lra_image(data: DataConfig) -> Task:
    return _task(CIFAR, _parse_cifar, np.arange(CIFAR_PIXELS), data)
