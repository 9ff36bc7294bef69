"""Finding a data set's raw files: in the user's folder, or downloaded once and checksummed."""

import contextlib
import gzip
import hashlib
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pooch

from structured_mixers.train.config import DataConfig
from structured_mixers.train.errors import RunError


class Remote(NamedTuple):
    url: str
    sha256: str


def locate(remotes: Mapping[str, Remote], data: DataConfig) -> list[Path]:
    """The path of each named file. With `data.dir` the network is never used."""
    if data.dir is None:
        folder = Path(data.cache).expanduser() / "downloads"
        return [_download(name, remote, folder) for name, remote in remotes.items()]
    paths = [Path(data.dir).expanduser() / name for name in remotes]
    for path in paths:
        if not path.is_file():
            raise RunError(f"data.dir: {path} is missing; the folder needs {', '.join(remotes)}")
    return paths


def _download(name: str, remote: Remote, folder: Path) -> Path:
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(remote.url, f"sha256:{remote.sha256}", name, folder))
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise RunError(
            f"cannot download {remote.url}: {reason}; or set data.dir to a folder with {name}"
        ) from error


def read_text(path: Path) -> bytes:
    """UTF-8 text with plain line ends and no byte-order mark, however it was saved."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RunError(f"{path} is cut off or is not UTF-8 text: {error}") from error
    if not text.strip():
        raise RunError(f"{path} is empty")
    return text.encode()


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is unpacked."""
    try:
        yield
    except (EOFError, OSError, ValueError, tarfile.TarError, zlib.error) as error:
        reason = " ".join(str(error).split())
        raise RunError(f"{path} is empty, cut off or not the expected file: {reason}") from error


def members(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file in a gzipped archive. Nothing is written to disk."""
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if content := archive.extractfile(member) if member.isfile() else None:
                yield member.name, content.read()
        stream.read()  # The checksum stands at the very end.


def fingerprint(contents: Iterable[bytes | memoryview]) -> str:
    digests = b"".join(hashlib.sha256(content).digest() for content in contents)
    return hashlib.sha256(digests).hexdigest()[:16]
