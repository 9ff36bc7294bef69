"""The training state, and the compiled functions that create, advance and score it."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array

from structured_mixers import layers
from structured_mixers.layers.collect import outermost
from structured_mixers.train.config import Config
from structured_mixers.train.mixers import Mixers
from structured_mixers.train.model import Backbone
from structured_mixers.train.tasks.base import Example, Spec

FINAL_LR_SHARE = 0.02


class TrainState(NamedTuple):
    params: Any
    variables: Any  # Random streams, and whatever else a mixer keeps besides its parameters.
    optimizer: Any


def build_optimizer(config: Config) -> optax.GradientTransformation:
    warmup = min(config.warmup_steps, config.steps // 2)

    def schedule(peak: float) -> optax.Schedule:
        return optax.warmup_cosine_decay_schedule(
            peak / (warmup + 1), peak, warmup, config.steps, FINAL_LR_SHARE * peak
        )

    def matrices(params: Any) -> Any:
        return jax.tree.map(lambda value: value.ndim > 1, params)

    rules: Any = {
        "dense": optax.adamw(
            schedule(config.lr), b2=0.99, weight_decay=config.weight_decay, mask=matrices
        ),
        "structured": optax.adam(schedule(config.lr * config.structured_lr_scale), b2=0.99),
    }
    clip = optax.clip_by_global_norm(config.clip_norm)
    return optax.chain(clip, optax.partition(rules, layers.parameter_labels))


def _totals(model: Backbone, batch: Example) -> dict[str, Array]:
    """Weighted sums over a batch, so that batches of any weight can be added up."""
    outputs, targets, weights = model(batch["inputs"]), batch["targets"], batch["weights"]
    if model.spec.classes:
        scores = {
            "loss": optax.softmax_cross_entropy_with_integer_labels(outputs, targets),
            "accuracy": outputs.argmax(-1) == targets,
        }
    else:
        scores = {"loss": optax.squared_error(outputs[..., 0], targets)}
    return {name: (score * weights).sum() for name, score in (scores | {"targets": 1}).items()}


class Trainer:
    """Pure functions of a `TrainState`, for one model and optimiser."""

    def __init__(self, config: Config, spec: Spec, mixers: Mixers = None) -> None:
        self.spec, self.optimizer = spec, build_optimizer(config)
        self._build = lambda seed: Backbone(
            config.model, spec, mixers, nnx.Rngs(jax.random.key(seed))
        )
        self.graph = nnx.graphdef(nnx.eval_shape(lambda: self._build(0)))
        self.initialise = jax.jit(self._initialise)
        self.step = jax.jit(self._step, donate_argnums=0)
        self._score = jax.jit(lambda state, batch: _totals(self.evaluation_model(state), batch))

    def model(self, params: Any, variables: Any) -> Backbone:
        # Fresh variables, so that the model can update them inside any transformation.
        return nnx.merge(self.graph, *jax.tree.map(lambda value: value, (params, variables)))

    def evaluation_model(self, state: TrainState) -> Backbone:
        model = self.model(state.params, state.variables)
        model.eval()
        return model

    def shapes(self) -> TrainState:
        return jax.eval_shape(self.initialise, 0)

    def _initialise(self, seed: int) -> TrainState:
        params, variables = nnx.state(self._build(seed), nnx.Param, ...)
        return TrainState(params, variables, self.optimizer.init(params))

    def _step(self, state: TrainState, batch: Example) -> tuple[TrainState, dict[str, Array]]:
        @functools.partial(jax.grad, has_aux=True)
        def gradient(params: Any) -> tuple[Array, tuple]:
            model = self.model(params, state.variables)
            totals = _totals(model, batch)
            loss = totals["loss"] / totals["targets"]
            penalty = layers.total_penalty(model, self.spec.length)
            return loss + penalty, (loss, penalty, nnx.state(model, nnx.Not(nnx.Param)))

        gradients, (loss, penalty, variables) = gradient(state.params)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        metrics = {
            "loss": loss,
            "penalty": penalty,
            "gradient_norm": optax.tree.norm(gradients),
            "parameter_norm": optax.tree.norm(params),
        }
        return TrainState(params, variables, optimizer), metrics

    def evaluate(self, state: TrainState, batches: Iterable[Example]) -> dict[str, float]:
        """Means per target, summed in float64."""
        totals = jax.device_get([self._score(state, batch) for batch in batches])
        sums = {name: math.fsum(total[name] for total in totals) for name in totals[0]}
        targets = sums.pop("targets")
        means = {name: value / targets for name, value in sums.items()}
        if self.spec.next_token:
            means["bits_per_byte"] = means["loss"] / math.log(2)
        return means | {"targets": int(targets)}

    def diagnostics(self, state: TrainState) -> dict[str, dict[str, Any]]:
        """Each mixer's own diagnostics, by its path in the model."""
        found = outermost(self.evaluation_model(state), "diagnostics").items()
        reports = {path: mixer.diagnostics(self.spec.length) for path, mixer in found}
        return jax.tree.map(lambda value: jnp.asarray(value).tolist(), reports)
