"""The backbone, the mixers that go in it, and what can be measured of a model without data."""

from structured_mixers.train.models import baselines, costs, registry
from structured_mixers.train.models.backbone import Backbone
from structured_mixers.train.models.causality import require_causal
from structured_mixers.train.models.registry import BUILT_IN, Mixers, build_mixer, options_key

__all__ = [
    "BUILT_IN",
    "Backbone",
    "Mixers",
    "baselines",
    "build_mixer",
    "costs",
    "options_key",
    "registry",
    "require_causal",
]
