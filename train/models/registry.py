"""The built-in mixers, and finding a mixer by name.

A mixer is any `factory(features, *, causal, length, rngs, **options)` that returns a module.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from flax import nnx

from structured_mixers import layers
from structured_mixers.train.config import ModelConfig
from structured_mixers.train.errors import RunError, unknown
from structured_mixers.train.models import baselines

Factory = Callable[..., Any]
Defaults = Callable[[bool, int], dict]  # From `causal` and `length`.
Mixers = Mapping[str, Factory] | None


def _signature(factory: Any) -> inspect.Signature:
    # The metaclass of an NNX module hides its constructor's arguments.
    return inspect.signature(factory.__init__ if inspect.isclass(factory) else factory)


def _from_layer(layer: type, defaults: Defaults, *, gated: bool = True, **fixed: Any) -> Factory:
    """A factory whose options are the layer's own arguments."""

    def factory(features: int, *, causal: bool, length: int, rngs: nnx.Rngs, **options: Any) -> Any:
        mixer = layer(features, rngs=rngs, **defaults(causal, length) | fixed | options)
        return layers.GatedBlock(mixer, rngs=rngs) if gated else mixer

    factory.__signature__ = _signature(layer)  # type: ignore[attr-defined]
    return factory


def _every_lag(causal: bool, length: int) -> dict:
    return {"max_lag": max(1, length - 1)}


def _toeplitz(causal: bool, length: int) -> dict:
    # A max_lag that spans the sequence drops nothing in training, and lets the model stream.
    return {"modes": 32, "causal": causal, "max_lag": length - 1 if causal else None}


def _free_toeplitz(causal: bool, length: int) -> dict:
    return {"max_lag": length - 1, "ahead": 0 if causal else length - 1}


def _depthwise(causal: bool, length: int) -> dict:
    return {"max_lag": 31 if causal else 15, "ahead": 0 if causal else 15, "depthwise": True}


def _band(causal: bool, length: int) -> dict:
    return {"num_lower": 8, "num_upper": 0 if causal else 8}


def _bidiagonal(causal: bool, length: int) -> dict:
    return _band(causal, length) | {"length": length}


def _whole(causal: bool, length: int) -> dict:
    return {"causal": causal, "length": length}


def _state(causal: bool, length: int) -> dict:
    return {"state_size": 16}


def _banded_state(causal: bool, length: int) -> dict:
    return _state(causal, length) | {"num_lower": 2, "num_upper": 2}


BUILT_IN: dict[str, Factory] = {
    "gkp": _from_layer(layers.GKPMixer, _every_lag),
    "gkp_attention": _from_layer(layers.GKPAttention, _every_lag, gated=False),
    "toeplitz": _from_layer(layers.ToeplitzMixer, _toeplitz),
    "bidiagonal": _from_layer(layers.BidiagonalMixer, _bidiagonal),
    "bidiagonal_ssm": _from_layer(layers.BidiagonalSSM, _banded_state),
    "attention": baselines.Attention,
    "alibi": _from_layer(baselines.ALiBi, _every_lag, gated=False),
    "softmax_lags": _from_layer(baselines.SoftmaxLags, _every_lag),
    "depthwise": _from_layer(baselines.FreeKernel, _depthwise),
    "free_toeplitz": _from_layer(baselines.FreeKernel, _free_toeplitz),
    "banded": _from_layer(baselines.Banded, _band),
    "dense": _from_layer(baselines.Dense, _whole),
    "diagonal_ssm": _from_layer(baselines.DiagonalSSM, _state),
    "banded_ssm": _from_layer(baselines.FreeSSM, _banded_state, dense=False),
    "dense_ssm": _from_layer(baselines.FreeSSM, _banded_state, dense=True),
}


def options_key(name: str) -> str:
    """Where a mixer's options stand under `model.options`; a dotted path cannot be a key."""
    return name.rpartition(":")[2]


def _find(name: str, known: Mapping[str, Factory]) -> Factory:
    if name in known:
        return known[name]
    if ":" not in name:
        raise unknown("model.mixer", name, known)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise RunError(f"model.mixer: cannot import {name!r}: {error}") from error


def build_mixer(name: str, model: ModelConfig, mixers: Mixers, length: int, rngs: nnx.Rngs) -> Any:
    """Call a factory. It also gets `model.heads` and `model.dtype` if it has such arguments."""
    known = BUILT_IN | dict(mixers or {})
    factory, options = _find(name, known), model.options.get(options_key(name), {})
    sections = {*known, *map(options_key, model.pattern())}
    for section in model.options.keys() - sections:
        raise unknown("mixer in model.options", section, sections)
    parameters = _signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for option in options.keys() - parameters.keys():
            raise unknown(f"option of {name}", option, parameters)
    shared = {key: getattr(model, key) for key in ("heads", "dtype") if key in parameters}
    arguments = {"causal": model.causal, "length": length, "rngs": rngs} | shared | options
    try:
        return factory(model.features, **arguments)
    except (ValueError, TypeError) as error:
        raise RunError(f"mixer {name}: {error}") from error
