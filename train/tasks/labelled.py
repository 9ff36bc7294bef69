"""Classification from a training and a test set, with validation examples taken from the first."""

from collections.abc import Callable

import numpy as np

from structured_mixers.train.errors import RunError
from structured_mixers.train.tasks.base import Batch, Examples, Spec, Task, prior_loss

SOURCES = ("train", "test")
# One training example in 11. The stride is odd so that it never follows data that alternates.
VALIDATION_SHARE = 11


def classification(
    spec: Spec,
    labels: dict[str, np.ndarray],
    inputs: Callable[[str, np.ndarray], Batch],
    fingerprint: str,
) -> Task:
    """`labels` and `inputs(source, indices)` cover both SOURCES."""

    def examples(source: str, members: np.ndarray) -> Examples:
        def take(at: np.ndarray) -> Batch:
            targets, weights = labels[source][members[at]], np.ones(len(at), np.float32)
            return inputs(source, members[at]) | {
                "targets": targets.astype(np.int32),
                "weights": weights,
            }

        return Examples(len(members), take)

    known = labels["train"]
    if len(known) < VALIDATION_SHARE:
        raise RunError(f"the data has {len(known)} training examples; it needs {VALIDATION_SHARE}")
    # Evenly spaced, because some files are sorted by label.
    held_out = np.arange(len(known)) % VALIDATION_SHARE == VALIDATION_SHARE - 1
    return Task(
        spec,
        examples("train", np.flatnonzero(~held_out)),
        examples("train", np.flatnonzero(held_out)),
        examples("test", np.arange(len(labels["test"]))),
        prior_loss(known[~held_out], known[held_out], spec.classes),
        fingerprint,
    )
