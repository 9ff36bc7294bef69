"""The floors, against counting in plain Python."""

import collections
import math

import numpy as np
import pytest

from structured_mixers import train
from structured_mixers.train.studies import floors
from structured_mixers.train.tasks import load_task


def load(name, *overrides):
    task = load_task(train.load_config(name, overrides))
    return task, *(split.take(np.arange(split.count)) for split in (task.train, task.valid))


def grams(batch, order):
    for inputs, targets, weights in zip(
        *(batch[k] for k in ("inputs", "targets", "weights")), strict=True
    ):
        for t in np.flatnonzero(weights):
            yield (*inputs[: t + 1].tolist(), int(targets[t]))[-order:]


def kneser_ney(seen, scored, order):
    counts = {order: collections.Counter(g for g in grams(seen, order) if len(g) == order)}
    for n in range(order - 1, 0, -1):
        counts[n] = collections.Counter(gram[1:] for gram in counts[n + 1])

    def share(gram):
        if not gram:
            return 1 / 256
        after = {g[-1]: count for g, count in counts[len(gram)].items() if g[:-1] == gram[:-1]}
        lower = share(gram[1:])
        kept = max(after.get(gram[-1], 0) - 0.75, 0)
        return (kept + 0.75 * len(after) * lower) / sum(after.values()) if after else lower

    return np.mean([-math.log(share(gram)) for gram in grams(scored, order)])


def test_text_has_a_bigram_floor_and_a_longer_reference(wikitext):
    task, seen, scored = load("text", f"data.file={wikitext}/wiki.train.tokens", "data.length=16")
    found = floors.losses(task)
    assert found["bigram"] == pytest.approx(kneser_ney(seen, scored, 2))
    assert found["byte 7-gram"] == pytest.approx(kneser_ney(seen, scored, 7))
    assert found["byte 7-gram"] < found["bigram"] < found["trivial"]
    assert floors.floor(found) == "bigram"


def test_listops_has_a_table_of_its_first_two_tokens():
    sizes = "data.length=32", "data.train_examples=2000", "data.eval_examples=200"
    task, seen, scored = load("listops", *sizes)
    counts = np.ones((task.spec.vocabulary, task.spec.vocabulary, 10))
    np.add.at(counts, (*seen["inputs"][:, :2].T, seen["targets"]), 1)
    shares = (counts / counts.sum(-1, keepdims=True))[*scored["inputs"][:, :2].T, scored["targets"]]
    found = floors.losses(task)
    assert found[floors.floor(found)] == pytest.approx(-np.log(shares).mean())


@pytest.mark.parametrize(
    ("seeds", "beaten"),
    [
        ([0.0002, 0.5198, 0.5201], False),
        ([0.0002, 0.51, 0.5201], True),
        ([0.0002, np.nan, np.nan], False),
        ([0.0002, 0.0002, np.nan], True),
    ],
)
def test_most_seeds_must_clear_the_floor_by_more_than_chance(seeds, beaten):
    assert floors.beaten(0.5199, np.array(seeds)) is beaten
