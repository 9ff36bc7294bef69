"""What reaches the compiler for accelerators. No test of values on a CPU can notice these."""

import functools
import re

import jax
import jax.numpy as jnp
import jaxtyping
import pytest
from jax import export
from operations import OPERATIONS, draw, takes_activations
from reference import assert_close

from structured_mixers import causal_conv

pytestmark = pytest.mark.usefixtures("strict")
OF_ACTIVATIONS = [name for name, (_, *shapes) in OPERATIONS.items() if takes_activations(shapes)]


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


@pytest.mark.parametrize("name", OF_ACTIVATIONS)
def test_one_export_serves_every_batch_size(name, monkeypatch):
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)  # It needs numbers.
    function, *shapes = OPERATIONS[name]
    (batch,) = export.symbolic_shape("batch")
    symbolic = [(batch, *shape[1:]) if shape == shapes[0] else shape for shape in shapes]
    exported = export.export(jax.jit(function))(*(jax.ShapeDtypeStruct(s, "f") for s in symbolic))
    assert_close(exported.call(*draw(shapes)), jax.jit(function)(*draw(shapes)), 1e-4)


def product_operands(function, *shapes):
    """The dtypes that a TPU multiplies in the value and the gradients, for bfloat16 activations."""
    dtypes = [jnp.bfloat16 if shape == shapes[0] else jnp.float32 for shape in shapes]

    def both(*arguments):
        y, pull = jax.vjp(function, *arguments)
        return y, pull(y)

    lowered = jax.jit(both).trace(*map(jax.ShapeDtypeStruct, shapes, dtypes))
    text = lowered.lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(
        r"stablehlo.dot_general.*: \(tensor<\S*?(b?f\d+)>, tensor<\S*?(b?f\d+)>", text
    )
    return {dtype for pair in products for dtype in pair}


@pytest.mark.parametrize("name", ["causal_conv 100", "local_attention", "GKPAttention"])
def test_bfloat16_activations_are_multiplied_as_they_are(name):
    assert product_operands(*OPERATIONS[name]) == {"bf16"}


@pytest.mark.parametrize("name", ["toeplitz.solve", "state_space associative_scan"])
def test_solves_and_carried_states_stay_in_float32(name):
    assert product_operands(*OPERATIONS[name]) == {"f32"}


def test_the_highest_precision_widens_bfloat16():
    widest = functools.partial(causal_conv, precision="highest")
    assert product_operands(widest, (2, 600, 32), (2, 100)) == {"f32"}


@pytest.mark.parametrize("name", OF_ACTIVATIONS)
def test_bfloat16_needs_no_implicit_promotion(name):
    function, *shapes = OPERATIONS[name]
    dtypes = [jnp.bfloat16 if shape == shapes[0] else jnp.float32 for shape in shapes]
    y = jax.eval_shape(function, *map(jax.ShapeDtypeStruct, shapes, dtypes))
    widened = {"toeplitz.log_likelihood": jnp.float32, "toeplitz.apply complex": jnp.complex64}
    assert y.dtype == widened.get(name, jnp.bfloat16)
