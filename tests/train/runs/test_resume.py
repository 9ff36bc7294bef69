import fcntl
import shutil
import signal
import subprocess
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import COMMAND, TINY, contents, logged, parameters

from structured_mixers import train

RELEASED = Path(__file__).parents[1] / "run_format_1"
SMALL = [*TINY, "model.mixer=banded", "data.eval_examples=4"]


def kill_when(process, ready, number):
    while not ready():
        assert process.poll() is None, "the run ended before it could be stopped"
        time.sleep(0.002)
    process.send_signal(number)
    return process.wait(120)


def test_signals_and_kills_change_no_bit_of_the_result(tmp_path, wikitext):
    settings = [*SMALL, f"data.file={wikitext}/wiki.train.tokens", "data.length=8", "steps=900"]
    settings += ["model.dropout=0.2", "checkpoint_every=150"]
    folder = tmp_path / "interrupted"

    def start():
        return subprocess.Popen([*COMMAND, "train", "text", "--workdir", folder, *settings])

    def saved():
        return [int(p.name) for p in folder.glob("checkpoints/*") if p.name.isdecimal()]

    def steps():
        log = folder / "metrics.jsonl"
        return log.read_bytes().count(b"\n") if log.exists() else 0

    assert kill_when(start(), lambda: steps() > 20, signal.SIGTERM) == 130
    assert max(saved()) == steps()
    later = max(saved()) + 150

    def saving():
        return steps() >= later and any(folder.glob("checkpoints/*tmp*"))

    assert kill_when(start(), saving, signal.SIGKILL) == -signal.SIGKILL

    for workdir in (folder, tmp_path / "straight"):
        train.run("text", workdir=workdir, overrides=settings)
    assert logged(folder, "step") == list(range(1, 901))
    assert logged(folder, "loss") == logged(tmp_path / "straight", "loss")
    assert parameters(folder).tobytes() == parameters(tmp_path / "straight").tobytes()
    assert b"gradient_norm" in b"".join(contents(folder / "tensorboard").values())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train.run("copy", workdir=folder, overrides=[*SMALL, "steps=8", "checkpoint_every=4"])
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_a_damaged_checkpoint_falls_back_and_says_so(finished, folder, caplog):
    for path, content in contents(folder / "checkpoints/8").items():
        path.write_bytes(content[: len(content) // 2])
    train.run("copy", workdir=folder, overrides=[*SMALL, "steps=8"])
    assert "step 8 cannot be read" in caplog.text
    assert "from step 4" in caplog.text
    assert parameters(folder).tobytes() == parameters(finished).tobytes()
    assert any(folder.glob("damaged-*/8"))


def test_an_array_that_changed_on_disk_is_noticed(folder, monkeypatch, caplog):
    load = train.runs.checkpoints.ocp.load

    def altered(path, expected):
        stored = dict(load(path, expected))
        if path.name == "8":
            stored["params/head/bias"] = stored["params/head/bias"].at[3].add(1e-6)
        return stored

    monkeypatch.setattr(train.runs.checkpoints.ocp, "load", altered)
    train.load(folder)
    assert "do not match their checksum" in caplog.text


def test_another_run_or_process_is_refused_and_nothing_changes(folder, tmp_path):
    before = contents(folder)
    with pytest.raises(train.RunError, match=r"lr is 0.01 there and 0.5 here"):
        train.run("copy", workdir=folder, overrides=[*SMALL, "lr=0.5"])
    with (folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(train.RunError, match="in use by another process"):
            train.run("copy", workdir=folder, overrides=SMALL)
    assert contents(folder) | {folder / ".lock": b""} == before | {folder / ".lock": b""}

    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(train.RunError, match="not a run folder"):
        train.run("copy", workdir=tmp_path, overrides=SMALL)
    assert (tmp_path / "config.yaml").read_text() == "mine"


class Fuse(nnx.Module):
    """Gives NaN from its sixth call on."""

    def __init__(self, features, *, causal, length, rngs):
        self.calls = nnx.Variable(jnp.zeros(()))

    def __call__(self, x):
        self.calls[...] += 1
        return x * jnp.where(self.calls[...] < 6, 1, jnp.nan)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    settings = [*SMALL, "model.mixer=fuse", "checkpoint_every=2"]
    with pytest.raises(train.RunError, match="diverged at step 6"):
        train.run("copy", {"fuse": Fuse}, workdir="run", overrides=settings)
    model = train.load("run", {"fuse": Fuse})
    assert model.blocks[0].mixer.calls[...] == 4
    assert np.isfinite(model.head.kernel[...]).all()
    assert not (tmp_path / "run/result.json").exists()


def test_a_run_folder_of_format_1_opens_and_continues(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "run")
    stored = train.runs.Workdir(folder).result()
    assert train.evaluate(folder)["valid"] == pytest.approx(stored["valid"], rel=1e-4)
    train.run(folder / "config.yaml", workdir=folder, overrides=["steps=32"])
    assert logged(folder, "step") == list(range(1, 33))
    assert logged(folder, "loss")[:30] == logged(RELEASED, "loss")
    assert logged(folder, "loss")[30] == pytest.approx(stored["valid"]["loss"], rel=0.2)


def test_a_new_setting_left_unset_keeps_the_default_folder():
    config = train.load_config(RELEASED / "config.yaml")
    path = train.runs.default_path(config, train.tasks.load_task(config))
    assert path.name == "copy-gkp-toeplitz-bidiagonal-12023ac4"


def test_a_later_format_asks_for_an_upgrade(folder):
    (folder / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(train.RunError, match="upgrade"):
        train.load(folder)
