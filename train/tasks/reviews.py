"""The sentiment of IMDb reviews from their bytes (Maas et al., 2011)."""

import re
from pathlib import Path

import numpy as np

from structured_mixers.train.config import DataConfig
from structured_mixers.train.tasks import files, prepared
from structured_mixers.train.tasks.base import Batch, Spec, Task
from structured_mixers.train.tasks.labelled import SOURCES, classification

REMOTES = {
    "aclImdb_v1.tar.gz": files.Remote(
        "http://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
        "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
        ("aclImdb/",),
    )
}
# The first character keeps out the "._" companions that macOS adds to archives.
REVIEW = re.compile(r"(?:^|/)(train|test)/(neg|pos)/[^./][^/]*\.txt$")


def _parse(paths: list[Path]) -> prepared.Columns:
    (path,), columns = paths, {}
    with files.parsing(path):
        found = [(REVIEW.search(name), content) for name, content in sorted(files.members(path))]
        for source in SOURCES:
            reviews = [(m[2] == "pos", content) for m, content in found if m and m[1] == source]
            if not reviews:
                raise ValueError(f"it has no reviews under {source}/pos or {source}/neg")
            labels, texts = zip(*reviews, strict=True)
            columns[f"{source}_labels"] = np.array(labels, np.uint8)
            columns[f"{source}_edges"] = np.cumsum([0, *map(len, texts)], dtype="<i8")
            columns[f"{source}_text"] = np.frombuffer(b"".join(texts), np.uint8)
    return columns


def lra_text(data: DataConfig) -> Task:
    """The first `data.length` bytes of each review, padded at the end."""
    columns, fingerprint = prepared.load(REMOTES, _parse, data)

    def inputs(source: str, at: np.ndarray) -> Batch:
        edges = columns[f"{source}_edges"].view("<i8")
        places = edges[at, None] + np.arange(data.length)
        inside = places < edges[at + 1, None]
        text = columns[f"{source}_text"].take(places, mode="clip")
        return {"inputs": (text * inside).astype(np.int32), "segment_ids": inside}

    labels = {source: columns[f"{source}_labels"] for source in SOURCES}
    spec = Spec(data.length, 256, 0, 2, "mean", padded=True)
    return classification(spec, labels, inputs, fingerprint)
