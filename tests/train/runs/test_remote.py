"""Run folders in a bucket and on a mounted drive. Both are stand-ins, kept in a local folder."""

import json
from pathlib import Path

import pytest
from etils import epath
from support import SMALL, logged

from structured_mixers import train
from structured_mixers.train import files
from structured_mixers.train.runs import checkpoints, metrics

RUN = "gs://bucket/run"
OPERATIONS = (
    "copy exists glob isdir listdir makedirs mkdir open remove rename replace rmtree stat walk"
)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """No address gets past this, to epath's clients or to Orbax's."""

    def behind(path):
        return str(path).replace("gs://", f"{tmp_path}/buckets/")

    def operation(real, *arguments, **options):
        assert not {"a", "ab"} & set(arguments), "a bucket cannot append"
        return real(*map(behind, arguments), **options)

    def for_orbax(path, real=checkpoints._absolute):
        assert str(real(path)).startswith(RUN)
        return Path(behind(path))

    monkeypatch.setattr(epath.gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(checkpoints, "_absolute", for_orbax)
    with epath.testing.mock_epath(**dict.fromkeys(OPERATIONS.split(), operation)):
        yield Path(behind(RUN))


def test_a_run_in_a_bucket_is_stopped_resumed_and_scored(bucket, finished, tmp_path, monkeypatch):
    def save(checkpointer, step, state, real=checkpoints.save):
        assert logged(bucket, "step") == list(range(1, step + 1))
        real(checkpointer, step, state)

    monkeypatch.setattr(checkpoints, "save", save)
    expected = json.loads((finished / "result.json").read_text())["valid"]
    train.run("copy", workdir=RUN, overrides=[*SMALL, "steps=8", "checkpoint_every=4"])
    (bucket / "checkpoints/8/state/_METADATA").write_text("")
    result = train.run(f"{RUN}/config.yaml", workdir=RUN)
    assert result["workdir"] == RUN
    assert result["valid"] == train.evaluate(RUN)["valid"] == expected
    assert logged(bucket, "loss") == logged(finished, "loss")
    assert {"damaged-8", "result-8.json"} <= {path.name for path in bucket.iterdir()}
    assert b"gradient_norm" in max((bucket / "tensorboard").iterdir()).read_bytes()
    assert [path.name for path in tmp_path.iterdir() if not path.name.startswith(".")] == [
        "buckets"
    ]

    (bucket / "checkpoints/9").mkdir()  # A save that was cut off.
    assert checkpoints.saved_steps(files.locate(RUN) / "checkpoints") == [8, 4]


@pytest.mark.parametrize("address", ["store://bucket/run", "gs:/bucket/run", "gs://", ""])
@pytest.mark.parametrize("command", ["train copy", "compare example", "demo"])
def test_any_other_address_is_refused(command, address, refusal, tmp_path):
    assert "expected a local path, or gs://" in refusal(*command.split(), "--workdir", address)
    assert not any(tmp_path.iterdir())


def test_the_log_is_closed_at_each_checkpoint(tmp_path):
    """A mounted drive loses what an open file holds."""
    with metrics.Log(tmp_path, [], 0, 30) as log:
        for step in range(1, 21):
            log.add(step, {"loss": 1.0}, 0.0)
            if step % 10 == 0:
                file, board = log.file, log.board
                log.sync()
                assert file.closed
                assert board.all_writers is None
                assert logged(tmp_path, "step") == list(range(1, step + 1))
    assert [b"loss" in path.read_bytes() for path in tmp_path.glob("tensorboard/*")] == [True] * 2
