"""Typed run settings, filled from a YAML preset or file and `key=value` overrides."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from structured_mixers.train.errors import RunError, unknown


@dataclasses.dataclass
class DataConfig:
    length: int = 256
    dir: str | None = None
    file: str | None = None
    cache: str = "~/.cache/structured_mixers"
    train_examples: int = 96_000
    eval_examples: int = 1024
    eval_limit: int | None = None
    masked: float = 0.5
    noise: float = 0.2


@dataclasses.dataclass
class ModelConfig:
    mixer: Any = "gkp"
    features: int = 64
    layers: int = 4
    heads: int = 8
    mlp: int = 128
    causal: bool = True
    dropout: float = 0.0
    dtype: str = "float32"
    options: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def pattern(self) -> list[str]:
        """The mixer of each layer: one name, or several that repeat through the layers."""
        names = self.mixer if isinstance(self.mixer, list) else str(self.mixer).split(",")
        if not 1 <= len(names) <= self.layers:
            raise RunError(f"model.mixer names {len(names)} mixers for {self.layers} layers")
        return [str(names[layer % len(names)]).strip() for layer in range(self.layers)]


@dataclasses.dataclass
class Config:
    task: str = MISSING
    seed: int = 0
    steps: int = 1000
    batch_size: int = 16
    accumulate: int = 1
    shard_parameters: bool = False
    lr: float = 3e-3
    structured_lr_scale: float = 5.0
    warmup_steps: int = 50
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    checkpoint_every: int = 500
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)


RANGES = {
    "seed": (0, 2**31 - 1),
    "steps": (1, 10**9),
    "batch_size": (1, 2**16),
    "accumulate": (1, 2**16),
    "lr": (0, math.inf),
    "structured_lr_scale": (0, math.inf),
    "warmup_steps": (0, 10**9),
    "weight_decay": (0, math.inf),
    "clip_norm": (1e-9, math.inf),
    "checkpoint_every": (1, 10**9),
    "data.length": (1, 2**20),
    "data.train_examples": (1, 10**7),
    "data.eval_examples": (1, 10**7),
    "data.eval_limit": (1, math.inf),
    "data.masked": (0, 1),
    "data.noise": (0, 1000),
    "model.dropout": (0, 0.99),
    "model.features": (1, 2**15),
    "model.layers": (1, 2**10),
    "model.heads": (1, 2**15),
    "model.mlp": (0, 2**17),
}
MAX_TOKENS = 2**28  # In one batch, or in one generated split.
DTYPES = ("float32", "bfloat16")

Source = str | Path | Mapping[str, Any] | Config


def presets(folder: str = ".") -> dict[str, Any]:
    files = resources.files("structured_mixers.configs").joinpath(folder).iterdir()
    return {file.name.removesuffix(".yaml"): file for file in files if file.name.endswith(".yaml")}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted key."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def load_config(source: Source, overrides: Sequence[str] = ()) -> Config:
    """Settings from a preset's name, a YAML file, a mapping or a Config, then the overrides."""
    config = fill(Config, source, overrides, presets())
    _check_values(config)
    return config


def fill(schema: type, source: Any, overrides: Sequence[str], named: Mapping[str, Any]) -> Any:
    """An instance of the dataclass `schema`. A source that is a key of `named` is that file."""
    for override in overrides:
        if "=" not in override:
            raise RunError(f"expected an override of the form key=value, got {override!r}")
    try:
        given = [_read(source, named), OmegaConf.from_dotlist(list(overrides))]
        for settings in given:
            _check_keys(OmegaConf.to_container(settings), schema)
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), *given))
    except OmegaConfBaseException as error:
        raise RunError(f"{error.full_key or source}: {str(error).splitlines()[0]}") from error
    except (yaml.YAMLError, OSError, TypeError) as error:
        raise RunError(f"cannot read the settings: {' '.join(str(error).split())}") from error


def to_yaml(settings: Any) -> str:
    return OmegaConf.to_yaml(OmegaConf.structured(settings))


def _read(source: Any, named: Mapping[str, Any]) -> Any:
    if dataclasses.is_dataclass(source) and not isinstance(source, type):
        return OmegaConf.create(dataclasses.asdict(source))
    if isinstance(source, Mapping):
        return OmegaConf.create(dict(source))
    file = named.get(str(source), Path(source).expanduser())
    if not file.is_file():
        raise unknown("preset or file", str(source), named)
    # Given bytes, the YAML reader deals with byte-order marks and UTF-16 itself.
    with file.open("rb") as stream:
        return OmegaConf.load(stream)


def _check_keys(settings: Any, schema: type) -> None:
    if not isinstance(settings, Mapping):
        raise RunError("expected the settings to be a mapping of keys to values, got a list")
    valid = dict(flatten(dataclasses.asdict(schema())))
    open_sections = tuple(f"{key}." for key, default in valid.items() if default == {})
    for key, value in flatten(settings):
        is_section = any(name.startswith(f"{key}.") for name in valid)
        if is_section and value != {}:
            raise RunError(f"{key}: expected a section of settings, got {value!r}")
        if not (key in valid or is_section or key.startswith(open_sections)):
            raise unknown("key", key, valid)


def _check_values(config: Config) -> None:
    for key, (low, high) in RANGES.items():
        value: Any = functools.reduce(getattr, key.split("."), config)
        if value is not None and not low <= value <= high:
            raise RunError(f"{key}: expected a value from {low} to {high}, got {value}")
    if config.batch_size * config.data.length > MAX_TOKENS:
        raise RunError(f"batch_size times data.length must be at most {MAX_TOKENS}")
    if config.accumulate > config.batch_size:
        raise RunError(f"accumulate: expected at most batch_size, got {config.accumulate}")
    if config.model.dtype not in DTYPES:
        raise unknown("model.dtype", config.model.dtype, DTYPES)
    config.model.pattern()
