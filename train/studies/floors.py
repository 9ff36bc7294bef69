"""What a task's validation split gives away to predictors that need next to no mixing."""

import numpy as np

from structured_mixers.train.tasks import Batch, Examples, Task

REFERENCES = ("byte 7-gram",)  # Shown beside the floor, and no part of it.
REFERENCE_ORDER = 7
DISCOUNT = 0.75
CLEARANCE = 0.01  # A model that has learned only the floor lands on either side of it by chance.
MOST_TOKENS = 2**24  # Of each split, so that a large corpus costs no more.
MOST_EXAMPLES = 2**17
PIECE_TOKENS = 2**20


def beaten(floor: float, seeds: np.ndarray) -> bool:
    """By the median of these validation losses, where a diverged run has NaN."""
    return bool(np.median(np.fmin(seeds, np.inf)) < (1 - CLEARANCE) * floor)


def losses(task: Task) -> dict[str, float]:
    """Validation losses by predictor. The floor is the lowest that is no reference."""
    found = {"trivial": task.trivial_loss} | {k: v["loss"] for k, v in task.baselines.items()}
    spec = task.spec
    if not (isinstance(task.train, Examples) and spec.vocabulary and spec.classes):
        return found
    if spec.next_token:
        train, valid = (
            _columns(split, spec.length, spec.length) for split in (task.train, task.valid)
        )
        found["bigram"] = kneser_ney(train, valid, 2, spec.classes)
        if not (spec.words or spec.tokenizer) and spec.classes <= 256:
            found[REFERENCES[0]] = kneser_ney(train, valid, REFERENCE_ORDER, spec.classes)
    elif spec.readout != "tokens":
        train, valid = (_columns(split, spec.length, 2) for split in (task.train, task.valid))
        found["first two tokens"] = _table(train, valid, spec.vocabulary, spec.classes)
    return found


def floor(found: dict[str, float]) -> str:
    """The name of the predictor to beat."""
    return min((name for name in found if name not in REFERENCES), key=found.__getitem__)


def _columns(split: Examples, length: int, kept: int) -> Batch:
    """The first `kept` positions of the inputs, with the targets and their weights."""
    split = split.thinned(min(MOST_EXAMPLES, max(1, MOST_TOKENS // kept)))
    pieces, size = [], max(1, PIECE_TOKENS // length)
    for first in range(0, split.count, size):
        batch = split.take(np.arange(first, min(first + size, split.count)))
        pieces.append(batch | {"inputs": batch["inputs"][:, :kept].copy()})
    return {
        key: np.concatenate([p[key] for p in pieces]) for key in ("inputs", "targets", "weights")
    }


def _counted(keys: np.ndarray, counts: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The count of each asked key among the sorted `keys`, or 0."""
    if not len(keys):
        return np.zeros(asked.shape)
    at = np.minimum(np.searchsorted(keys, asked), len(keys) - 1)
    return np.where(keys[at] == asked, counts[at], 0)


def _loss(shares: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(-np.log(shares), weights=weights.astype(float)))


def _table(train: Batch, valid: Batch, vocabulary: int, classes: int) -> float:
    """Class frequencies, plus one, for each start of a sequence."""
    known, asked = (
        batch["inputs"][:, 0].astype(np.int64) * vocabulary + batch["inputs"][:, -1]
        for batch in (train, valid)
    )
    seen = train["weights"] > 0
    pairs = np.unique((known * classes + train["targets"])[seen], return_counts=True)
    hits = _counted(*pairs, asked * classes + valid["targets"])
    totals = _counted(*np.unique(known[seen], return_counts=True), asked)
    return _loss((hits + 1) / (totals + classes), valid["weights"])


def _grams(batch: Batch, order: int, base: int) -> np.ndarray:
    """Each target and the tokens before it as one number, or -1 too near its window's start."""
    inputs, codes = batch["inputs"], batch["targets"].astype(np.int64)
    for back in range(min(order - 1, inputs.shape[1])):
        codes[:, back:] += inputs[:, : inputs.shape[1] - back].astype(np.int64) * base ** (back + 1)
    codes[:, : max(0, order - 2)] = -1
    return codes


def kneser_ney(train: Batch, valid: Batch, order: int, base: int) -> float:
    """The loss of the interpolated Kneser-Ney model, which sees one window as the mixers do."""
    codes = _grams(train, order, base)[train["weights"] > 0]
    tables = [np.unique(codes[codes >= 0], return_counts=True)]
    # A shorter gram counts the different tokens that it follows.
    for n in range(order - 1, 0, -1):
        tables.insert(0, np.unique(tables[0][0] % base**n, return_counts=True))
    shares = np.full(valid["targets"].shape, 1 / base)
    for n, (keys, counts) in enumerate(tables, 1):
        asked = _grams(valid, n, base)
        contexts, index, kinds = np.unique(keys // base, return_inverse=True, return_counts=True)
        totals = _counted(contexts, np.bincount(index, counts), asked // base)
        kept = np.maximum(_counted(keys, counts, asked) - DISCOUNT, 0)
        mixed = kept + DISCOUNT * _counted(contexts, kinds, asked // base) * shares
        shares = np.where(totals > 0, mixed / np.maximum(totals, 1), shares)
    return _loss(shares, valid["weights"])
