"""Runs operations on simulated devices, and prints how far each is from its one-device result."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType
from operations import OPERATIONS, C, X, draw, takes_activations

from structured_mixers import toeplitz

# Each device would draw the same numbers, or average over its own rows alone.
NOT_PER_DEVICE = "toeplitz.logdet slq", "toeplitz.sample", "gkp.diagnostics"


def with_gradients(function):
    def total(*arguments):
        y = function(*arguments)
        return sum((jnp.abs(leaf) ** 2).sum() for leaf in jax.tree.leaves(y)), y

    return jax.jit(
        lambda *arguments: jax.grad(total, range(len(arguments)), has_aux=True)(*arguments)
    )


def on_mesh(kind, function, arguments, specs):
    mesh = jax.make_mesh((2,), ("d",), (AxisType.Auto if kind == "auto" else AxisType.Explicit,))
    placed = [
        jax.device_put(v, jax.NamedSharding(mesh, s)) for v, s in zip(arguments, specs, strict=True)
    ]
    if kind == "shard_map":
        function = jax.shard_map(function, mesh=mesh, in_specs=tuple(specs), out_specs=specs[0])
    with jax.set_mesh(mesh):
        return with_gradients(function)(*placed)


def errors(function, shapes, specs, kinds):
    arguments = draw(shapes)
    expected = jax.tree.leaves(jax.device_get(with_gradients(function)(*arguments)))
    for kind in kinds:
        try:
            found = jax.tree.leaves(jax.device_get(on_mesh(kind, function, arguments, specs)))
            pairs = zip(found, expected, strict=True)
            yield (
                kind,
                float(np.max([np.abs(a - b).max() / (1e-3 + np.abs(b).max()) for a, b in pairs])),
            )
        except Exception as error:
            yield kind, f"{type(error).__name__}: {error}"[:400]


def cases():
    """Activations are split by example, and operations on parameters alone by head."""
    for name, (function, *shapes) in OPERATIONS.items():
        split = [s == shapes[0] if takes_activations(shapes) else s[0] == 2 for s in shapes]
        kinds = ["auto", "explicit"] + ["shard_map"] * (name not in NOT_PER_DEVICE)
        yield name, function, shapes, [jax.P("d") if s else jax.P() for s in split], kinds
    for causal in (True, False):

        def apply(x, c, causal=causal):
            return toeplitz.apply(x, jnp.zeros(2), c, causal=causal, max_lag=20)

        specs = [jax.P(None, "d"), jax.P(None, "d")]
        yield f"by length and by mode, {causal=}", apply, [X, C], specs, ["auto", "explicit"]
    for name in ("causal_conv fft", "causal_conv depthwise", "causal_conv 600"):
        function, *shapes = OPERATIONS[name]
        for axis, spec in (("length", jax.P(None, "d")), ("channel", jax.P(None, None, "d"))):
            yield f"{name} by {axis}", function, shapes, [spec, jax.P()], ["explicit"]


if __name__ == "__main__":
    part, parts = map(int, sys.argv[1:3])
    chosen = list(cases())[part::parts]
    print(json.dumps({f"{name}, {k}": e for name, *rest in chosen for k, e in errors(*rest)}))
