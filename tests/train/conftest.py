import numpy as np
import pytest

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
