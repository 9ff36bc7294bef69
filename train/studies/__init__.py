"""Fair comparisons: matched arms, equal tuning, paired seeds and one verdict for each claim."""

from structured_mixers.train.studies.compare import compare

__all__ = ["compare"]
