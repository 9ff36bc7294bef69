"""Folders that each format's own code wrote. Never regenerate them."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp
from support import contents, logged

from structured_mixers import train
from structured_mixers.train.config import ModelConfig
from structured_mixers.train.models import BUILT_IN, registry
from structured_mixers.train.runs import Data, Job, Workdir, checkpoints, migration
from structured_mixers.train.step import Trainer
from structured_mixers.train.studies.plan import as_begun
from structured_mixers.train.studies.study import load_study

RUN, BASELINES, STUDY = (
    Path(__file__).parents[1] / f"{kind}_format_1" for kind in ("run", "baselines", "study")
)
# What that code scored on seeds 0 and 1, when it ran the whole study.
TOEPLITZ, FREE = [0.9639278054237366, 0.3216322958469391], [0.9895188808441162, 0.4136199355125427]


def test_a_run_opens_scores_the_same_and_continues(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    stored, before = Workdir(folder).result(), contents(folder)
    assert train.evaluate(folder)["valid"] == pytest.approx(stored["valid"], rel=1e-4)
    assert contents(folder) == before

    recipe = Workdir(folder).recipe()
    train.run(folder / "config.yaml", workdir=folder, overrides=["steps=32"])
    assert logged(folder, "step") == list(range(1, 33))
    assert logged(folder, "loss")[:30] == logged(RUN, "loss")
    assert logged(folder, "loss")[30] == pytest.approx(stored["valid"]["loss"], rel=0.2)
    assert json.loads((folder / "run.json").read_text())["format_version"] == 2
    assert Workdir(folder).recipe().identity() == recipe.identity()
    toeplitz = train.load_config(folder / "config.yaml").model.options["toeplitz"]
    assert (toeplitz["normalize"], toeplitz["precision"], toeplitz["modes"]) == (
        False,
        "highest",
        4,
    )


def test_a_run_of_format_2_opens_and_scores_the_same():
    folder = RUN.with_name("run_format_2")
    assert train.evaluate(folder)["test"] == pytest.approx(
        Workdir(folder).result()["test"], rel=1e-4
    )


def test_a_run_from_before_sharpness_and_two_way_forms_keeps_its_mixers(tmp_path):
    source = RUN.with_name("causal_format_2")
    folder = shutil.copytree(source, tmp_path / "run")
    stored, config = Workdir(folder).result(), folder / "config.yaml"
    assert train.evaluate(folder)["test"] == pytest.approx(stored["test"], rel=1e-4)
    with pytest.raises(train.RunError, match="sharpen is False there and True here"):
        train.run(config, workdir=folder, overrides=["model.options.gkp.sharpen=true"])
    # This stores the options that the run lacked, and its result must still be its own.
    train.run(config, workdir=folder, overrides=["model.options.gkp.sharpen=false"])
    assert Workdir(folder).result() == stored
    defaults = json.loads((folder / "run.json").read_text())["defaults"]
    assert all(options["causal"] for options in defaults.values())


def test_the_same_command_finds_its_default_folder():
    path = shutil.copytree(RUN, Path("runs/copy-gkp-toeplitz-bidiagonal-12023ac4"))
    config = train.load_config(RUN / "config.yaml")
    assert Workdir.default(Job.of(config, Data.load(config), None)).path == path


def test_the_baselines_kernels_take_their_moments_to_the_other_group():
    folder = Workdir(BASELINES)
    recipe = folder.recipe()
    state = checkpoints.restore(folder.checkpoints, Trainer(recipe.resolved(), recipe.spec).shapes)[
        1
    ]
    shapes = ocp.metadata(folder.checkpoints / "3").metadata
    place = jax.tree.leaves(state.params)[0].sharding
    wanted = {k: jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=place) for k, v in shapes.items()}
    old, new = ocp.load(folder.checkpoints / "3", wanted), checkpoints.flat(state)
    group = "optimizer/1/inner_states/{}/inner_state/0/{}".format
    assert new[group("structured", "count")] == old[group("dense", "count")] == 3
    for layer, name in enumerate(["lag_weights", "band", "matrix", "transition"]):
        mixer = f"blocks/{layer}/mixer/mixer"
        pairs = [(group("structured", m), group("dense", m)) for m in ("mu", "nu")]
        for now, then in [*pairs, ("params", "params")]:
            expected = old[f"{then}/{mixer}/{name}"]
            assert np.any(expected)
            np.testing.assert_array_equal(new[f"{now}/{mixer}/structured_{name}"], expected)


def test_a_study_keeps_its_defaults_and_widths_and_finishes(tmp_path):
    root = shutil.copytree(STUDY, tmp_path / "study")

    def compare(*overrides, **options):
        return train.compare(root / "study.yaml", workdir=root, overrides=overrides, **options)

    # A known metric's direction is its own, whatever was stored.
    (root / "plan.json").write_text(
        (STUDY / "plan.json").read_text().replace('"lower"', '"higher"')
    )
    for change in ("model.mlp=7", "model.mlp=9", "model.options.toeplitz.normalize=true"):
        with pytest.raises(train.RunError, match="different study"):
            compare(change)
    results = compare()
    assert [arm["mlp"] for arm in results["arms"]] == [8, 40]
    # Toeplitz's seed 1 had not begun, and the free kernel's was halfway.
    assert results["claims"][0]["scores"] == pytest.approx(TOEPLITZ, rel=1e-4)
    assert results["claims"][0]["scores_against"][0] == FREE[0]
    continued = "reconstruct/free/seed-1"
    assert logged(root / continued, "loss")[:3] == pytest.approx(
        logged(STUDY / continued, "loss")[:3], rel=1e-4
    )
    assert json.loads((root / "plan.json").read_text())["format_version"] == 2
    assert compare() == results


@pytest.mark.parametrize(("name", "arms"), [("gkp", 7), ("toeplitz", 13), ("bidiagonal", 8)])
def test_a_built_in_study_goes_on_under_the_plan_that_it_began_with(tmp_path, name, arms):
    root = shutil.copytree(STUDY, tmp_path / "study")
    study = load_study(as_begun(name, root))
    assert (len(study.arms), len(study.claims), study.trials) == (arms, 11, 0)
    assert as_begun(name, tmp_path / "new") == name
    (root / "plan.json").write_text('{"format_version": 2, "trials": 6}')
    assert as_begun(name, root) == name


@pytest.mark.parametrize("name", migration._table(True, 9))
def test_no_option_is_left_to_todays_default(name):
    """A new option needs the value that keeps stored runs, of either format, as they were."""
    assert name in BUILT_IN
    assert (
        migration._table(True, 9)[name].keys()
        == registry.defaults(name, ModelConfig(), None, 9).keys()
    )


def test_a_flag_given_as_text_stays_on_and_a_cut_config_is_reported(tmp_path):
    shutil.copy(RUN / "run.json", tmp_path)
    text = (RUN / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(f"{text}    gkp:\n      mix_rows: nope\n")
    assert Workdir(tmp_path).recipe().resolved().model.options["gkp"]["mix_rows"] is True
    for cut in (text[:-1], text[: text.index("  options:")], ""):
        (tmp_path / "config.yaml").write_text(cut)
        with pytest.raises(train.RunError, match=r"config\.yaml is damaged"):
            Workdir(tmp_path).recipe()


def test_a_lost_option_shows_in_the_score(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    lines = (RUN / "config.yaml").read_text().splitlines(keepends=True)
    (folder / "config.yaml").write_text("".join(line for line in lines if "power" not in line))
    for command in (train.evaluate, lambda path: train.run(path / "config.yaml", workdir=path)):
        with pytest.raises(train.RunError, match=r"config\.yaml is damaged \(the model scores"):
            command(folder)
    for name in ("result.json", "run.json"):
        assert (folder / name).read_bytes() == (RUN / name).read_bytes()
