"""What reaches the compiler for accelerators. No test of values on a CPU can notice these."""

import re

import jax
import jax.numpy as jnp
import pytest
from flax import nnx
from jax import export

from structured_mixers import attention, bidiagonal, causal_conv, conv, gkp, layers, toeplitz

LENGTH = 600
X, F0, C, PARAMS, GATES = (2, LENGTH, 32), (2,), (2, 8), (2, 6), (LENGTH, 2, 3)
IDS = jnp.arange(LENGTH) // 250


def key():
    return jax.random.key(0)


def streamed(function, init_state, *sizes):
    return lambda x, *rest: function(x, *rest, init_state(2, 32, *sizes))[0]


def layer(build):
    def apply(x):
        module = layers.GatedBlock(build(nnx.Rngs(0)), rngs=nnx.Rngs(1))
        return module(x, IDS) + module.penalty(LENGTH)

    return apply, X


OPERATIONS = {
    **{f"causal_conv {taps}": (causal_conv, X, (2, taps)) for taps in (4, 100, LENGTH)},
    "causal_conv depthwise": (causal_conv, X, (32, LENGTH)),
    "causal_conv packed": (lambda x, k: causal_conv(x, k, segment_ids=IDS), X, (2, LENGTH)),
    "causal_conv fft": (lambda x, k: causal_conv(x, k, method="fft"), X, (2, 9)),
    "convolve": (lambda x, k: conv.convolve(x, k, ahead=200), X, (2, 401)),
    "conv.step token": (streamed(conv.step, conv.init_state, 9), (2, 1, 32), (2, 9)),
    "conv.step chunk": (streamed(conv.step, conv.init_state, 9), X, (2, 9)),
    "local_attention": (attention.local_attention, X, X, X, (2, 9)),
    "attention.step": (streamed(attention.step, attention.init_state, 9), X, X, X, (2, 9)),
    "gkp.row": (lambda p: gkp.floor(gkp.row(p, 64), 1e-6), PARAMS),
    "gkp.log_row": (lambda p: gkp.log_row(p, 64), PARAMS),
    "gkp.mixture": (gkp.mixture, PARAMS, (2, 16)),
    "gkp.grow": (lambda lags: gkp.grow(gkp.near_binomial(lags, 8), 8, 16), F0),
    "gkp.diagnostics": (gkp.diagnostics, (2, 16)),
    "toeplitz.column": (lambda f0, u: toeplitz.column(f0, toeplitz.coefficients(u), 32), F0, C),
    "toeplitz.causal_kernel": (lambda f0, c: toeplitz.causal_kernel(f0, c, 32), F0, C),
    "toeplitz.apply causal": (lambda *a: toeplitz.apply(*a, causal=True), X, F0, C),
    "toeplitz.apply complex": (
        lambda x, f, c: toeplitz.apply(x, f, 1j * c, causal=False),
        X,
        F0,
        C,
    ),
    "toeplitz.solve": (lambda *a: toeplitz.solve(*a, causal=False), X, F0, C),
    **{
        f"toeplitz.logdet {m}": (
            lambda *a, m=m: toeplitz.logdet(*a, 32, method=m, key=key()),
            F0,
            C,
        )
        for m in ("auto", "cholesky", "slq")
    },
    "toeplitz.penalty": (lambda *a: toeplitz.penalty(*a, 32, kind="residual"), F0, C),
    "toeplitz.log_likelihood": (toeplitz.log_likelihood, (2, 32, 2), F0, C),
    "toeplitz.sample": (lambda f0, c: toeplitz.sample(key(), f0, c, (32, 2)), F0, C),
    "toeplitz.diagnostics": (lambda *a: toeplitz.diagnostics(*a, 32), F0, C),
    **{
        f"bidiagonal.apply {m}": (lambda *a, m=m: bidiagonal.apply(*a, method=m), X, GATES, GATES)
        for m in ("auto", "associative_scan", "sweep")
    },
    "bidiagonal.to_dense": (lambda g: bidiagonal.to_dense(g, g, 8, boundary="reflect"), (1, 2, 3)),
    "bidiagonal.band": (lambda g: bidiagonal.band(g, g, 8, boundary="periodic"), (1, 2, 3)),
    "bidiagonal.diagnostics": (lambda g: bidiagonal.diagnostics(g, g, 8), (1, 2, 3)),
    "bidiagonal.step": (streamed(bidiagonal.step, bidiagonal.init_state, 3), X, GATES),
    "bidiagonal.implicit": (bidiagonal.implicit, X, F0),
    **{
        f"state_space {m}": (
            lambda u, g, m=m: bidiagonal.state_space(u, g, g, method=m),
            X,
            (16, 2, 2),
        )
        for m in ("scan", "associative_scan")
    },
    "GKPAttention": layer(lambda rngs: layers.GKPAttention(32, heads=2, max_lag=8, rngs=rngs)),
    "BidiagonalMixer": layer(
        lambda rngs: layers.BidiagonalMixer(
            32, heads=2, num_lower=2, num_upper=0, gates="input", rngs=rngs
        )
    ),
}


def faults(function, *shapes):
    """Exporting itself refuses host callbacks."""

    def value_and_gradients(*arguments):
        def total(*arguments):
            leaves = jax.tree.leaves(function(*arguments))
            return sum((jnp.abs(leaf) ** 2).sum(dtype=jnp.float32) for leaf in leaves)

        return jax.value_and_grad(total, range(len(shapes)))(*arguments)

    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    exporter = export.export(jax.jit(value_and_gradients), platforms=("tpu", "cuda"))
    lines = exporter(*arguments).mlir_module().splitlines()
    code = [line for line in lines if not line.startswith("#loc")]
    products = [line for line in code if re.search(r"stablehlo\.(dot|convolution)", line)]
    found = {
        "float64": any(re.search(r"[x<]f64>", line) for line in code),
        "default precision": any(line.count("HIGHEST") != 2 for line in products),
    }
    return [name for name, present in found.items() if present]


@pytest.mark.parametrize("name", OPERATIONS)
def test_lowers_for_tpu_and_cuda(name):
    assert faults(*OPERATIONS[name]) == []


def test_the_checks_can_fail(x64):
    assert faults(lambda a: a @ a, (4, 4)) == ["default precision"]
    assert faults(lambda a: a.astype(jnp.float64), (4,)) == ["float64"]
    with pytest.raises(NotImplementedError, match="host_callbacks"):
        export.export(jax.jit(lambda a: jax.pure_callback(abs, a, a)))(jnp.ones(4))
