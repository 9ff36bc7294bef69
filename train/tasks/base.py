"""What the trainer needs to know about a task."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

# "inputs", "targets" and "weights". A target of weight 0 counts for nothing.
Example = dict[str, np.ndarray]
SPLITS = ("train", "valid", "test")
START_BYTE = ord("\n")  # What the first byte of a text is predicted from.


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shape of a task. A run folder stores it, so a model loads without its data."""

    length: int
    vocabulary: int  # 0 when the inputs are real vectors of `input_features`.
    input_features: int
    classes: int  # 0 for regression on one number.
    readout: str  # "tokens" predicts at every position, "last" only at the last.
    next_token: bool = False


@dataclasses.dataclass(frozen=True)
class Examples:
    """A random-access source, as Grain takes it."""

    count: int
    make: Callable[[int], Example]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Example:
        return self.make(index)


@dataclasses.dataclass(frozen=True)
class Task:
    spec: Spec
    splits: Mapping[str, Examples]
    trivial_loss: float  # Of the best predictor that remembers nothing.
    fingerprint: str = ""  # Of the data files, so that a run never resumes on other data.
