"""Scoring as training goes, keeping the best model, and stopping early."""

import json
import shutil

import pytest
from flax import nnx
from own_tasks import noise
from support import HEADLESS, TINY, contents, logged, parameters

from structured_mixers import train
from structured_mixers.train.runs import Best, checkpoints

SETTINGS = [*TINY, "model.mixer=banded", "data.length=4", "steps=42", "lr=0.03", "eval_every=5"]
SETTINGS += ["checkpoint_every=20", "warmup_steps=0"]
TASKS = {"noise": noise}


def run(workdir, *overrides):
    return train.run("noise", tasks=TASKS, workdir=workdir, overrides=[*SETTINGS, *overrides])


def scored(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return {row["step"]: row["valid_loss"] for row in rows if "valid_loss" in row}


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overfitted")
    return folder, run(folder)


def test_the_best_model_is_reported_and_used(overfitted):
    folder, result = overfitted
    losses, best = scored(folder), result["best"]
    assert list(losses) == [*range(5, 42, 5), 42]
    assert best["step"] == min(losses, key=losses.get) < 20
    assert best["valid"]["loss"] == losses[best["step"]] < result["valid"]["loss"] == losses[42]
    again = train.evaluate(folder, tasks=TASKS)
    assert (again["steps"], again["test"]) == (best["step"], best["test"])
    assert b"valid_loss" in b"".join(contents(folder / "tensorboard").values())
    assert (folder / "run.png").read_bytes().startswith(b"\x89PNG")


def test_scoring_changes_no_bit_of_training_and_progress_is_plain_lines(
    overfitted, tmp_path, capsys
):
    result = run("plain", "eval_every=0")
    assert logged(tmp_path / "plain", "loss") == logged(overfitted[0], "loss")
    assert "best" not in result
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "compiling" not in line)
    assert line.startswith("step 42/42, ")
    mean = sum(logged(tmp_path / "plain", "loss")) / 42
    assert line.endswith(f"loss {mean:.4f} (mean of the last 42 steps)")


@pytest.mark.parametrize("after_offer", [5, 25])
def test_a_crash_after_any_evaluation_changes_nothing(
    overfitted, tmp_path, monkeypatch, after_offer
):
    def offer(best, step, *rest, offer=Best.offer):
        offer(best, step, *rest)
        if step == after_offer:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Best, "offer", offer)
        run("run")
    with pytest.raises(train.RunError, match="holds a different run"):
        run("run", "seed=1")
    assert run("run")["best"] == overfitted[1]["best"]
    assert scored(tmp_path / "run") == scored(overfitted[0])
    assert parameters("run").tobytes() == parameters(overfitted[0]).tobytes()


def test_a_run_out_of_patience_stops_and_stays_stopped(overfitted, tmp_path):
    result, folder = run("run", "patience=2"), tmp_path / "run"
    assert result["best"] == overfitted[1]["best"]
    assert (result["steps"], result["stopped_early"]) == (result["best"]["step"] + 10, True)
    assert checkpoints.saved_steps(folder / "checkpoints")[0] == result["steps"]
    (folder / "result.json").unlink()
    assert run("run", "patience=2")["valid"] == result["valid"]
    shutil.rmtree(folder / "checkpoints")
    assert run("run", "patience=2", "steps=99")["steps"] == result["steps"]


def test_a_lost_best_model_is_not_passed_over_in_silence(overfitted, tmp_path, caplog):
    folder = shutil.copytree(overfitted[0], tmp_path / "run", ignore=shutil.ignore_patterns("best"))
    assert train.evaluate(folder, tasks=TASKS)["steps"] == 42
    assert "has lost its best model" in caplog.text


def test_a_kernel_that_cannot_be_drawn_costs_the_run_nothing(tmp_path, caplog):
    class Own(nnx.Module):
        def __init__(self, features, **_):
            pass

        def __call__(self, x):
            return x

        def kernel(self):
            return None

    settings = [*HEADLESS, "model.mixer=own", "steps=1", "data.length=4"]
    train.run("noise", {"own": Own}, tasks=TASKS, workdir="run", overrides=settings)
    assert "the kernel of own is not drawn" in caplog.text
    assert (tmp_path / "run/run.png").exists()


def test_patience_needs_evaluations():
    with pytest.raises(train.RunError, match="needs eval_every"):
        run("run", "patience=2", "eval_every=0")
