"""Sampling text from a trained language model."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array

from structured_mixers.train.config import check_range
from structured_mixers.train.errors import RunError
from structured_mixers.train.models import Backbone
from structured_mixers.train.tasks import decode, encode

MAX_TOKENS = 2**20


def generate(
    model: Backbone, prompt: str = "", *, tokens: int = 256, temperature: float = 0.8, seed: int = 0
) -> str:
    """The next `tokens` bytes or words after `prompt`. Temperature 0 takes the likeliest."""
    if not model.spec.next_token:
        raise RunError("this run is not a language model: train one with wikitext2_bytes")
    if not 1 <= tokens <= MAX_TOKENS:
        raise RunError(f"tokens: expected a value from 1 to {MAX_TOKENS}, got {tokens}")
    if not temperature >= 0:
        raise RunError(f"temperature: expected at least 0, got {temperature}")
    check_range("seed", seed)
    try:
        states = model.init_state(1)
    except ValueError as error:
        raise RunError(str(error)) from error
    context = encode("\n" + prompt, model.spec.words)[None]
    graph, variables = nnx.split(model)
    keys = jax.random.split(jax.random.key(seed), tokens)
    sampled, finite = _decode(graph, variables, states, context, keys, temperature)
    if not finite.all():
        raise RunError(
            f"the model's output is not finite after {context.size + int(finite.argmin())} tokens; "
            'a mixer with gates="position" ends at the training length'
        )
    return decode(sampled[:, 0].tolist(), model.spec.words)


@functools.partial(jax.jit, static_argnums=0)
def _decode(
    graph: Any, variables: Any, states: Any, context: Array, keys: Array, temperature: float
) -> tuple[Array, Array]:
    def read(inputs: Array, states: Any) -> tuple[Array, Any]:
        logits, states = nnx.merge(graph, variables).step(inputs, states)
        return logits[:, -1], states

    def draw(carry: tuple[Array, Any], key: Array) -> tuple[tuple[Array, Any], tuple[Array, Array]]:
        logits, states = carry
        token = jnp.argmax(logits + temperature * jax.random.gumbel(key, logits.shape), axis=-1)
        return read(token[:, None], states), (token, jnp.isfinite(logits).all())

    return lax.scan(draw, read(context, states), keys)[1]
