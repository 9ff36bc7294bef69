import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from reference import assert_close, normal
from scipy.linalg import toeplitz
from scipy.special import expit

from structured_mixers import bidiagonal, causal_conv, layers
from structured_mixers.train.config import ModelConfig
from structured_mixers.train.models import BUILT_IN, baselines, build_mixer, costs
from structured_mixers.train.runs import metrics

BASELINES = [name for name in BUILT_IN if not name.startswith(("gkp", "toeplitz", "bidiagonal"))]


def build(name, causal=True):
    return build_mixer(name, ModelConfig(features=8, heads=2, causal=causal), None, 12, nnx.Rngs(0))


@pytest.mark.parametrize("name", BASELINES)
def test_causal_padded_and_streamed(rng, name):
    x = normal(rng, 2, 12, 8)

    @nnx.jit
    def run(mixer, x):
        padded = mixer(x.at[:, 7:].set(jnp.nan), segment_ids=np.arange(12) < 7)
        if name == "dense":
            return mixer(x), padded, mixer(x)
        start, state = mixer.step(x[:, :11], mixer.init_state(2))
        return mixer(x), padded, jnp.concatenate([start, mixer.step(x[:, 11:], state)[0]], 1)

    y, padded, streamed = run(build(name), jnp.asarray(x))
    assert_close(padded, np.where(np.arange(12)[:, None] < 7, y, 0))
    assert_close(streamed, y)


@pytest.mark.parametrize("name", ["attention", "depthwise", "free_toeplitz", "banded", "dense"])
def test_two_way_baselines_read_ahead(rng, name):
    mixer, x = build(name, causal=False), normal(rng, 1, 12, 8)
    assert jax.jit(jax.grad(lambda x: mixer(x)[0, 3].sum()))(x)[0, 5].any()


@pytest.mark.parametrize(
    "name", ["toeplitz", "softmax_lags", "alibi", "diagonal_ssm", "banded_ssm"]
)
def test_two_way_mixers_have_a_direction_and_keep_sequences_apart(rng, name):
    mixer, x = build(name, causal=False), normal(rng, 5, 8)
    nnx.update(mixer, jax.tree.map(lambda p: p + normal(rng, *p.shape) / 5, nnx.state(mixer)))
    changed = np.where(np.arange(5)[:, None] == 2, 0, x)
    packed = np.concatenate([x, np.full((1, 8), np.nan), x[::-1], changed, x])
    ids = np.repeat([1, 0, 1, 2, 3], [5, 1, 5, 5, 5])
    y = np.asarray(nnx.jit(lambda mixer: mixer(packed, segment_ids=ids))(mixer))
    assert_close(y[-5:], y[:5])
    assert np.abs(y[6:11][::-1] - y[:5]).max() > 1e-2
    assert (np.abs(y[11:16] - y[:5]).max(1) > 1e-4).all()
    with pytest.raises(ValueError, match="set causal"):
        mixer.init_state(1)


@pytest.mark.parametrize(
    ("options", "slopes"),
    [
        ({}, [1 / 4, 1 / 16, 1 / 64, 1 / 256]),
        ({"steepest": 2, "flattest": 0.25}, [2, 1, 0.5, 0.25]),
    ],
)
def test_alibi_is_softmax_attention_with_linear_penalties(rng, options, slopes):
    layer = baselines.ALiBi(16, heads=4, max_lag=2, rngs=nnx.Rngs(0), **options)
    x, lags = normal(rng, 6, 16), np.subtract.outer(np.arange(6), np.arange(6))
    query, key, value = np.asarray(layer.inputs(x), float).reshape(6, 3, 4, 4).transpose(1, 2, 0, 3)
    weights = np.exp(query @ key.mT / 2 - np.multiply.outer(slopes, lags))
    weights *= (lags >= 0) & (lags <= 2)
    assert_close(layer(x), layer.output(np.hstack(weights / weights.sum(2, keepdims=True) @ value)))


def test_the_diagonal_ssm_is_its_recurrence(rng):
    layer, x = baselines.DiagonalSSM(4, heads=2, state_size=4, rngs=nnx.Rngs(0)), normal(rng, 9, 4)
    rates, angles = np.exp([layer.structured_log_rates[...], layer.structured_log_angles[...]])
    poles, h, states = np.exp(-rates + 1j * angles), 0, []
    for u in np.asarray(layer.inputs(x), float):
        h = poles * h + np.sqrt(1 - np.abs(poles) ** 2) * (u[:4] + 1j * u[4:])
        states.append(np.r_[h.real, h.imag])
    assert_close(layer(x), layer.output(np.array(states)), 1e-4)


def test_free_transitions_start_as_the_bidiagonal_one():
    for dense, entries in ((False, 28), (True, 64)):
        options = {"heads": 2, "state_size": 8, "num_lower": 2, "num_upper": 1}
        ours = layers.BidiagonalSSM(64, rngs=nnx.Rngs(0), **options)
        free = baselines.FreeSSM(64, rngs=nnx.Rngs(0), dense=dense, **options)
        assert free.structured_transition.shape == (2, entries)
        odds = np.sqrt(expit([-1, -5])) / 3
        gates = (odds / (1 + odds))[:, None]
        expected = bidiagonal.to_dense(gates.repeat(2, 1), gates, 8)[:, 3:-3]
        assert_close(free.kernel(1)[:, 3:-3], expected)
        # The layer's own gates also have noise.
        np.testing.assert_allclose(ours.kernel(1)[:, 3:-3], expected, atol=0.05)
        scales = [np.reshape(m.inputs.kernel[...], (64, 2, 8)).std((0, 2)) for m in (ours, free)]
        np.testing.assert_allclose(*scales, rtol=0.15)


def test_gains_are_the_extreme_eigenvalues_of_a_long_matrix():
    options = {"heads": 2, "modes": 2, "rngs": nnx.Rngs(0)}
    for causal in (False, True):
        ours = layers.ToeplitzMixer(2, causal=causal, **options)
        column = np.asarray(ours.kernel(200), float)
        free = baselines.FreeKernel(2, heads=2, max_lag=1, ahead=0, rngs=nnx.Rngs(0))
        free.structured_lag_weights = nnx.Param(
            column if causal else np.c_[column[:, :0:-1], column]
        )
        matrices = [toeplitz(c, 0 * c if causal else c) for c in column]
        singular = np.linalg.svd(matrices, compute_uv=False)
        for found in (ours.diagnostics(200), free.diagnostics(200)):
            np.testing.assert_allclose(found["smallest_gain"], singular[:, -1], 1e-2)
            np.testing.assert_allclose(found["gain_ratio"], singular[:, -1] / singular[:, 0], 1e-2)


@pytest.mark.parametrize(
    ("name", "lags"), [("softmax_lags", 21), ("softmax_lags", 41), ("free_toeplitz", 21)]
)
def test_growing_keeps_the_kernel(name, lags):
    block = build(name, causal=lags == 21)
    before = block.kernel(30)
    block.mixer.grow(20)
    assert block.mixer.weights().shape == (2, lags)
    assert_close(block.kernel(30), before)


def test_multiply_adds_count_every_turn_of_a_loop():
    def repeated(h, matrix):
        return lax.scan(lambda h, _: (jax.jit(jnp.matmul)(h, matrix), None), h, length=7)[0]

    assert costs.multiply_adds(repeated, np.ones((2, 5)), np.ones((5, 5))) == 7 * 2 * 5 * 5
    assert costs.multiply_adds(causal_conv, np.ones((100, 6)), np.ones((2, 3))) == 100 * 6 * 3


def test_a_spike_is_a_jump_above_the_recent_median():
    norms = [9.0, *[1.0] * 30, 6.0, 4.0, 1.0, 50.0]
    row = {"seconds": 1, "input_seconds": 0, "loss": 1, "activation_growth": 1}
    assert metrics.summarise([row | {"gradient_norm": n} for n in norms])["gradient_spikes"] == 2


@pytest.mark.parametrize("name", BUILT_IN)
def test_all_but_projections_train_as_kernels(name):
    params = nnx.state(nnx.eval_shape(lambda: build(name)), nnx.Param)
    for path, label in jax.tree.leaves_with_path(layers.parameter_labels(params)):
        is_projection = bool(
            re.search(r"'(kernel|bias|projection|scale)'", jax.tree_util.keystr(path))
        )
        assert label == ("dense" if is_projection else "structured"), path
