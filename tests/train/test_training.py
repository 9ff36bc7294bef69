import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import HEADLESS, TINY

from structured_mixers import layers, train
from structured_mixers.train.cli import main
from structured_mixers.train.evaluate import Evaluation
from structured_mixers.train.runs import Workdir


class Shift(nnx.Module):
    """A user's mixer, which reads `lag` tokens back."""

    def __init__(self, features, *, causal, length, rngs, lag=1, fine=0.0):
        self.scale, self.lag, self.fine = nnx.Param(jnp.ones(features)), lag, fine

    def __call__(self, x):
        length = x.shape[-2]
        padded = jnp.pad(x, ((0, 0), (length, length), (0, 0)))
        return self.scale[...] * padded[:, length - self.lag : 2 * length - self.lag]

    def penalty(self, length):
        return self.fine * (self.scale[...] ** 2).sum()


def test_the_demo_beats_the_trivial_loss_with_every_mixer(tmp_path, capsys):
    assert main(["demo", "steps=250", "data.eval_examples=64"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:4]]
    assert [row[0] for row in rows] == ["gkp", "toeplitz_arma", "bidiagonal_queue"]
    for _, loss, trivial in rows:
        assert float(trivial) == pytest.approx(10 * math.log(8) / 30, abs=1e-4)
        assert float(loss) < 0.85 * float(trivial)
    assert (tmp_path / "runs/demo/demo.png").read_bytes().startswith(b"\x89PNG")


def test_a_language_model_trains_loads_and_samples(wikitext, tmp_path, capsys):
    pattern = ["model.layers=3", "model.mixer=gkp,toeplitz,attention"]
    settings = [*TINY, *pattern, f"data.dir={wikitext}", "data.length=16", "steps=60"]
    assert main(["train", "wikitext2_bytes", "--workdir", "run", *settings]) == 0
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["valid"]["targets"] == (wikitext / "wiki.valid.tokens").stat().st_size
    assert result["valid"]["loss"] < math.log(256) - 1

    model = train.load("run")
    assert isinstance(model.blocks[1].mixer.mixer, layers.ToeplitzMixer)
    capsys.readouterr()
    assert main(["generate", "run", "--prompt", " the", "--tokens", "8", "--temperature", "0"]) == 0
    text = np.frombuffer(b"\n" + capsys.readouterr().out[:-1].encode(), np.uint8).astype(int)
    likeliest = nnx.jit(type(model).__call__)(model, text[None, :-1])[0].argmax(-1)
    np.testing.assert_array_equal(likeliest[-8:], text[-8:])


def test_a_mixer_that_reads_the_answer_is_refused_before_training(wikitext, tmp_path):
    settings = [*HEADLESS, f"data.dir={wikitext}", "data.length=16"]
    for leak in (
        ["model.mixer=shift", "model.options.shift.lag=-1"],
        ["model.mixer=bidiagonal", "model.options.bidiagonal.num_upper=1"],
    ):
        with pytest.raises(train.RunError, match="is not causal"):
            train.run("wikitext2_bytes", {"shift": Shift}, overrides=[*settings, *leak])
    assert not (tmp_path / "runs").exists()


def test_a_users_penalty_is_added_to_the_loss():
    def scale_after_training(fine):
        settings = [*HEADLESS, "steps=20", f"model.mixer={__name__}:Shift", "data.eval_examples=4"]
        result = train.run("adding", overrides=[*settings, f"model.options.Shift.fine={fine}"])
        return jax.device_get(train.load(result["workdir"]).blocks[0].mixer.scale[...])

    assert scale_after_training(100).max() < 0.92 < scale_after_training(0).max()


def test_evaluate_at_another_length_and_with_a_larger_max_lag(wikitext, capsys):
    settings = [*TINY, "model.layers=2", "model.mixer=gkp,toeplitz", f"data.dir={wikitext}"]
    result = train.run(
        "wikitext2", workdir="run", overrides=[*settings, "data.length=4", "steps=9"]
    )
    assert train.evaluate("run", overrides=["batch_size=7"])["test"] == pytest.approx(
        result["test"]
    )
    longer, grown = (
        train.evaluate("run", overrides=["data.length=16", *more])["valid"]
        for more in ([], ["max_lag=15"])
    )
    assert longer["targets"] == grown["targets"] == result["valid"]["targets"]
    assert len({result["valid"]["loss"], longer["loss"], grown["loss"]}) == 3
    assert grown["loss"] == pytest.approx(longer["loss"], rel=0.1)

    for override, message in (("max_lag=2", "at least 3"), ("data.lenght=8", "'data.length'")):
        assert main(["evaluate", "run", override]) == 1
        assert message in capsys.readouterr().err
    words = train.generate(train.load("run"), "the lag", tokens=5, temperature=0.5)
    assert len(words.replace("\n", " <eos>").split()) == 5


def test_bf16_follows_float32_and_padding_counts_for_nothing():
    settings = [*TINY, "model.mixer=banded", "model.causal=false", "data.length=32", "steps=5"]
    settings += ["data.train_examples=20"]
    results = [
        train.run("listops", overrides=[*settings, "data.eval_examples=8", f"model.dtype={dtype}"])
        for dtype in ("float32", "bfloat16")
    ]
    assert results[1]["valid"]["loss"] != results[0]["valid"]["loss"]
    assert results[1]["valid"]["loss"] == pytest.approx(results[0]["valid"]["loss"], rel=0.02)
    assert results[0]["parameters"] == {"mixer": 3 * 72 + 2 * 17, "total": 250 + 128 + 16 + 90}

    model, tokens = train.load(results[0]["workdir"]), np.arange(12)[None]
    np.testing.assert_allclose(model(tokens, tokens < 5), model(tokens[:, :5]), atol=1e-5)


def test_evaluate_refuses_a_setting_that_the_task_does_not_read(finished, refusal):
    assert "data.file has no effect on the task copy" in refusal(
        "evaluate", finished, "data.file=x"
    )


def test_other_data_is_announced_and_a_dense_model_does_not_generate(tmp_path, refusal, capsys):
    (tmp_path / "007").write_text("the cat sat on the mat\n" * 9)
    settings = [*TINY, "model.mixer=dense", "data.file=007", "data.length=4", "steps=1"]
    train.run("text", workdir="run", overrides=settings)
    assert "Dense cannot stream" in refusal("generate", "run")
    assert "seed: expected a value from 0" in refusal("generate", "run", "--seed", 2**70)
    assert Evaluation(Workdir("run").recipe(), []).same_files
    (tmp_path / "007").write_text("a dog ran in the park\n" * 9)
    assert main(["evaluate", "run"]) == 0
    assert "other data than the run was trained with: its checksum" in capsys.readouterr().err
