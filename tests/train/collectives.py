"""Prints the largest float array in each kind of exchange of each mixer, on simulated devices."""

import json
import math
import re

import jax
import jax.numpy as jnp
from flax import nnx

from structured_mixers.train.config import ModelConfig
from structured_mixers.train.models import BUILT_IN, build_mixer

SHAPE = (8, 1024, 32)
BANDED = {
    "gkp": {"max_lag": 48},
    "toeplitz": {"max_lag": 20},
    "bidiagonal": {"gates": "input", "num_lower": 3, "num_upper": 2},
    "gkp_attention": {"max_lag": 16},
    "depthwise": {},
    "banded": {},
}
EXCHANGE = r"= (.*?) (all-gather|all-to-all|collective-permute|all-reduce)(?:-start)?\("


def exchanges(function, parameters, spec):
    mesh = jax.make_mesh((8,), ("d",), axis_types=(jax.sharding.AxisType.Auto,))
    split, whole = jax.NamedSharding(mesh, spec), jax.NamedSharding(mesh, jax.P())
    gradient = jax.grad(lambda *arguments: (function(*arguments) ** 2).sum(), (0, 1))
    jitted = jax.jit(gradient, in_shardings=(whole, split), out_shardings=(whole, split))
    text = jitted.lower(parameters, jax.ShapeDtypeStruct(SHAPE, jnp.float32)).compile().as_text()
    largest = {}
    for shapes, kind in re.findall(EXCHANGE, text):
        for sizes in re.findall(r"[fc]\d+\[([\d,]+)\]", shapes):
            largest[kind] = max(largest.get(kind, 0), math.prod(map(int, sizes.split(","))))
    return largest


def of_mixer(name, options, spec):
    model = ModelConfig(features=SHAPE[2], heads=2, options={name: options})
    graph, state = nnx.split(
        nnx.eval_shape(lambda: build_mixer(name, model, None, SHAPE[1], nnx.Rngs(0)))
    )
    return exchanges(lambda state, x: nnx.merge(graph, state)(x), state, spec)


if __name__ == "__main__":
    plain_fft = exchanges(
        lambda w, x: jnp.fft.irfft(jnp.fft.rfft(w * x, axis=1), axis=1), 1.0, jax.P("d")
    )
    batch = {name: of_mixer(name, {}, jax.P("d")) for name in BUILT_IN}
    length = {name: of_mixer(name, options, jax.P(None, "d")) for name, options in BANDED.items()}
    print(json.dumps({"plain_fft": plain_fft, "batch": batch, "length": length}))
