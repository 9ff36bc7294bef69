"""Settings, and options of the built-in mixers, that some stored runs predate.

Each has the value that gives what the code did before. It must never follow today's default.
"""

from collections.abc import Mapping
from typing import Any

from structured_mixers.train.config import Config, DataConfig, flatten, load_config
from structured_mixers.train.models import Mixers

# Any other key under `data` came later, like these settings, with a default that changes nothing.
FIRST_DATA_KEYS = ("length", "train_examples", "eval_examples", "eval_limit", "masked", "noise")
LATER_SETTINGS = ("eval_every", "patience", "init_from")
_CAUSAL = {"causal": True}
BEFORE: dict[str, dict[str, Any]] = {
    "gkp": _CAUSAL | {"sharpen": False, "depthwise": False},
    "gkp_attention": _CAUSAL | {"sharpen": False},
    "bidiagonal": _CAUSAL,  # Of its implicit factor.
    "bidiagonal_ssm": _CAUSAL,
    "alibi": _CAUSAL | {"steepest": None, "flattest": 2.0**-8},
    "softmax_lags": _CAUSAL,
    "diagonal_ssm": _CAUSAL,
    "banded_ssm": _CAUSAL,
    "dense_ssm": _CAUSAL,
}


def completed(entry: Mapping[str, Any], mixers: Mixers) -> dict[str, Any]:
    """A stored recipe whose `defaults` also have the options that it predates."""
    names = set(load_config(dict(entry["settings"])).model.pattern())
    built_in = {name: BEFORE[name] for name in names & BEFORE.keys() if name not in (mixers or {})}
    defaults = {name: built_in.get(name, {}) | own for name, own in entry["defaults"].items()}
    return {**entry, "defaults": defaults}


def without(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by dotted key, less those that a run could have had before they were options."""
    data = {k: v for k, v in vars(DataConfig()).items() if k not in FIRST_DATA_KEYS}
    before = dict(flatten({"model": {"options": BEFORE}, "data": data}))
    before |= {key: getattr(Config, key) for key in LATER_SETTINGS}
    return {key: value for key, value in settings.items() if before.get(key, ...) != value}
