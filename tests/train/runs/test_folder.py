"""No result is lost or passed off as another run's, and damage gets one line."""

import json
import shutil
from pathlib import Path

import jax
import pytest
from support import SMALL, contents, logged

from structured_mixers import layers, train
from structured_mixers.train import loop
from structured_mixers.train.cli import main
from structured_mixers.train.models import BUILT_IN, baselines
from structured_mixers.train.runs import Data, Job, Workdir, checkpoints, metrics

SAME = [*SMALL, "steps=8"]


def job(*overrides):
    config = train.load_config("copy", [*SAME, *overrides])
    return Job.of(config, Data.load(config), None)


def stored(folder, name="result.json"):
    return json.loads((folder / name).read_text())


@pytest.mark.parametrize("deleted", [False, True])
def test_a_finished_result_stays_with_or_without_its_checkpoints(folder, deleted):
    if deleted:
        shutil.rmtree(folder / "checkpoints")
        with pytest.raises(train.RunError, match="no checkpoint to go on from"):
            train.run("copy", workdir=folder, overrides=[*SMALL, "steps=9"])
    before = contents(folder)
    with pytest.raises(train.RunError, match="at step 8, past steps=2"):
        train.run("copy", workdir=folder, overrides=[*SMALL, "steps=2"])
    again = train.run(folder / "config.yaml", workdir=folder)
    assert again == stored(folder) | {"workdir": str(folder)}
    assert contents(folder) == before


def test_a_stopped_continuation_keeps_the_old_result_under_its_steps(folder, monkeypatch, caplog):
    before = stored(folder)
    monkeypatch.setattr(loop.devices, "anywhere", lambda flag: True)  # As after Ctrl-C.
    with pytest.raises(KeyboardInterrupt):
        train.run("copy", workdir=folder, overrides=[*SMALL, "steps=99"])
    assert not (folder / "result.json").exists()
    assert stored(folder, "result-8.json") == before
    assert train.evaluate(folder)["steps"] == 9
    assert "is at step 9 of 99" in caplog.text


DAMAGE = {
    "empty": lambda content: b"",
    "cut inside a line": lambda content: content[:-20],
    "cut between lines": lambda content: b"".join(content.splitlines(True)[:-2]),
    "not text": lambda content: b"\xff\x00\xfe" + content,
    "another shape": lambda content: b'{"format_version": 1}\n',
}


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("name", ["run.json", "config.yaml", "result.json", "metrics.jsonl"])
def test_a_damaged_file_is_named(folder, name, how):
    (folder / name).write_bytes(DAMAGE[how]((folder / name).read_bytes()))
    with pytest.raises(train.RunError, match=f"^{folder / name} is damaged"):
        Workdir(folder).result(), Workdir(folder).metrics()


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl"])
def test_a_cut_file_stops_the_command_and_changes_nothing(folder, name, refusal):
    (folder / name).write_bytes(DAMAGE["cut between lines"]((folder / name).read_bytes()))
    before = contents(folder)
    assert f"{name} is damaged" in refusal("train", folder / "config.yaml", "--workdir", folder)
    assert contents(folder) == before


def test_a_run_goes_on_without_its_config_and_log_but_sums_up_no_part_of_it(folder):
    for name in ("config.yaml", "metrics.jsonl"):
        (folder / name).unlink()
    result = train.run("copy", workdir=folder, overrides=[*SMALL, "steps=10"])
    assert logged(folder, "step") == [9, 10]
    assert "mean_train_loss" not in result
    assert train.load_config(folder / "config.yaml").steps == result["steps"] == 10


def test_another_runs_result_is_not_taken_for_this_one(folder):
    (folder / "result.json").write_text(
        json.dumps(stored(folder) | {"run": job("seed=1").digest()})
    )
    with pytest.raises(train.RunError, match="the result of another run"):
        Workdir(folder).result()


def test_a_failed_start_gets_one_line_and_frees_its_folder(finished, monkeypatch, capsys):
    def exhausted(log, step, *arguments, add=metrics.Log.add):
        add(log, step, *arguments)
        if step == 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\nallocating 9 TB")

    with monkeypatch.context() as patch:
        patch.setattr(metrics.Log, "add", exhausted)
        assert main(["train", "copy", *SAME, "seed=1", "--workdir", "run"]) == 1
    announcement, line = capsys.readouterr().err.splitlines()
    assert announcement == "compiling the training step for run"
    assert line.startswith("error: out of memory: lower batch_size")
    assert train.run("copy", workdir="run", overrides=SAME)["valid"] == stored(finished)["valid"]
    assert stored(Path("run"), "abandoned-metrics.jsonl")["step"] == 1


def wrapped(cause):
    """As Orbax reports what TensorStore raises."""
    error = Exception("Encountered error while reading array index")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (wrapped(ValueError("UNAVAILABLE: no answer")), "left as it is: UNAVAILABLE"),
        (PermissionError("denied"), "left as it is: denied"),
    ],
)
def test_trouble_that_can_pass_moves_no_checkpoint(folder, monkeypatch, refusal, error, message):
    def load(path, shapes, real=checkpoints._load):
        if path.name == "8":
            raise error
        return real(path, shapes)

    monkeypatch.setattr(checkpoints, "_load", load)
    before = contents(folder)
    assert message in refusal("train", "copy", *SAME, "--workdir", folder)
    assert message in refusal("evaluate", folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (baselines.Banded, {"num_lower": 3, "num_upper": 0}, "left as it is.*shape"),
        (baselines.SoftmaxLags, {"max_lag": 8}, "does not fit the model at params/"),
    ],
)
def test_a_checkpoint_of_another_model_is_not_damage(folder, layer, options, message):
    def other(features, *, rngs, **stored):
        return layers.GatedBlock(layer(features, heads=2, rngs=rngs, **options), rngs=rngs)

    with pytest.raises(train.RunError, match=message):
        train.load(folder, {"banded": other})


def test_a_changed_default_changes_neither_a_stored_model_nor_its_folder(finished, monkeypatch):
    path = shutil.copytree(finished, Workdir.default(job()).path)
    assert stored(path, "run.json")["defaults"] == {"banded": {"num_lower": 8, "num_upper": 0}}
    monkeypatch.setitem(BUILT_IN["banded"].constant, "num_lower", 3)
    assert train.load(path).blocks[0].mixer.mixer.max_lag == 8
    assert train.run("copy", overrides=SAME) == stored(finished) | {"workdir": str(path)}
    asked = job("model.options.banded.num_lower=3")
    assert Workdir.default(asked).path != path
    with pytest.raises(train.RunError, match="num_lower is 8 there and 3 here"):
        Workdir(path).continuation(asked)


def test_an_option_that_was_given_is_not_taken_for_a_default(tmp_path):
    folder = Workdir(tmp_path)
    folder.register(job("model.options.banded.num_lower=3"))
    (tmp_path / "checkpoints/1").mkdir(parents=True)
    with pytest.raises(train.RunError, match="num_lower is 3 there and 8 here"):
        folder.continuation(job())


def test_a_stored_config_fixes_constants_and_follows_the_length(tmp_path):
    Workdir(tmp_path).register(job("model.mixer=toeplitz"))
    config = train.load_config(tmp_path / "config.yaml", ["data.length=50"])
    assert config.model.options["toeplitz"]["normalize"] is True
    longer = Job.of(config, Data.load(config), None)
    for recipe, max_lag in ((Workdir(tmp_path).recipe(), 29), (longer, 49)):
        assert recipe.resolved().model.options["toeplitz"]["max_lag"] == max_lag
