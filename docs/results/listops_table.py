"""Prints the loss of a table of the first two tokens, on the `toeplitz` study's ListOps data."""

import numpy as np

from structured_mixers.train.studies.study import load_study
from structured_mixers.train.tasks import listops, load_task

task = load_task(load_study("toeplitz").config("listops"))
train, test = (split.take(np.arange(split.count)) for split in (task.train, task.test))
counts = np.ones((len(listops.TOKENS), len(listops.TOKENS), listops.DIGITS))
np.add.at(counts, (*train["inputs"][:, :2].T, train["targets"]), 1)
shares = counts / counts.sum(-1, keepdims=True)
print(f"{-np.log(shares[*test['inputs'][:, :2].T, test['targets']]).mean():.3f}")
