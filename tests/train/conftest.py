import shutil

import numpy as np
import pytest
from support import SMALL

from structured_mixers import train
from structured_mixers.train.cli import main

WORDS = ["mix", "the", "lag", "kernel", "is", "exact", "and", "fast", "naïve"]


@pytest.fixture(autouse=True)
def in_a_scratch_home(tmp_path, monkeypatch):
    """Runs and caches go to the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def wikitext(tmp_path):
    """A folder in WikiText-2's layout."""
    rng, folder = np.random.default_rng(0), tmp_path / "wikitext"
    folder.mkdir()
    for split, lines in (("train", 200), ("valid", 11), ("test", 7)):
        text = "".join(f" {' '.join(rng.choice(WORDS, 8))} \n" for _ in range(lines))
        (folder / f"wiki.{split}.tokens").write_bytes(text.encode())
    return folder


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A run of 8 steps, with checkpoints at 4 and 8. Tests change only copies of it."""
    folder = tmp_path_factory.mktemp("finished")
    train.run("copy", workdir=folder, overrides=[*SMALL, "steps=8", "checkpoint_every=4"])
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail, and gives the one line that it prints."""

    def refusal(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refusal
