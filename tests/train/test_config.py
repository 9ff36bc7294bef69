import pytest

from structured_mixers import train
from structured_mixers.train.cli import main
from structured_mixers.train.config import presets


@pytest.mark.parametrize("name", presets())
def test_every_preset_loads(name):
    assert name.startswith(train.load_config(name).task)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_config_as_editors_save_it(tmp_path, encoding, line_end):
    lines = ["task: copy  # naïve", "lr: 1e-3", "model:", "  heads: 2"]
    (tmp_path / "my.yaml").write_bytes(line_end.join(lines).encode(encoding))
    config = train.load_config("my.yaml", ["seed=3"])
    assert (config.task, config.lr, config.model.heads, config.seed) == ("copy", 0.001, 2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cpoy", "did you mean 'copy'"),
        ("copy model.haeds=2", "did you mean 'model.heads'"),
        ("copy model.mixer=teoplitz", "did you mean 'toeplitz'"),
        ("copy model.options.gkp.maxlag=4", "did you mean 'max_lag'"),
        ("copy model.mixer=nowhere:mixer", "cannot import 'nowhere:mixer'"),
        ("copy steps=many", "steps: Value 'many'"),
        ("copy steps", "key=value"),
        ("copy model.heads=5", "divisor of features=32"),
        ("copy data.length=99999999", "data.length: expected a value from 1 to"),
        ("copy data.length=20", "at least 21"),
        ("copy data.length=1000000 batch_size=1000", "batch_size times data.length"),
        ("copy accumulate=33", "at most batch_size"),
        ("copy model.mixer=dense data.length=9000 data.eval_examples=1", "at most 8192"),
        ("smnist data.length=100", "784 pixels"),
        ("text", "needs a file"),
        ("wikitext2_bytes data.dir=.", "wiki.train.tokens is missing"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(arguments, message, capsys, tmp_path):
    assert main(["train", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()
