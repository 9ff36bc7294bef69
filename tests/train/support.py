import json
import sys

import jax
import numpy as np
from flax import nnx

from structured_mixers import train

HEADLESS = ["model.features=8", "model.layers=1", "model.mlp=0", "batch_size=4"]
TINY = [*HEADLESS, "model.heads=2"]
SMALL = [*TINY, "model.mixer=banded", "data.eval_examples=4"]
COMMAND = [sys.executable, "-m", "structured_mixers.train"]


def logged(folder, name):
    return [json.loads(line)[name] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def parameters(folder):
    leaves = jax.tree.leaves(nnx.state(train.load(folder), nnx.Param))
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
