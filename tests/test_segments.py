"""Packed sequences stay apart, whatever their values and ids, and however long a stream runs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_close, normal

from structured_mixers import attention, bidiagonal, causal_conv, conv, toeplitz

pytestmark = pytest.mark.usefixtures("strict")
LENGTH, F0, C = 450, np.zeros(1, np.float32), np.full((1, 2), 0.2, np.float32)
KERNEL = np.full((1, 400), 0.01, np.float32)


def gates(x):
    return jax.nn.sigmoid(x[..., None, :2])


CAUSAL = {
    "two taps": lambda x, **ids: causal_conv(x, KERNEL[:, :2], **ids),
    "chunked": lambda x, **ids: causal_conv(x, KERNEL, **ids),
    "attention": lambda x, **ids: attention.local_attention(x, x, x, KERNEL[:, :9], **ids),
    "implicit": lambda x, **ids: bidiagonal.implicit(
        x, gates(x)[..., 0], method="associative_scan", **ids
    ),
    "solve": lambda x, **ids: toeplitz.solve(x, F0, C, causal=True, **ids),
}
TWO_WAY = {
    "convolve": lambda x, **ids: conv.convolve(
        x, KERNEL[:, :50], ahead=20, method="blocked", **ids
    ),
    "periodic": lambda x, **ids: bidiagonal.apply(x, gates(x), None, boundary="periodic", **ids),
    "two-way solve": lambda x, **ids: toeplitz.solve(x, F0, C, causal=False, **ids),
}


@pytest.mark.parametrize("name", CAUSAL | TWO_WAY)
@pytest.mark.accelerator_path
def test_a_bad_value_or_cotangent_spoils_only_its_own_sequence(rng, name):
    @jax.jit
    def run(x, dy, ids):
        y, pull = jax.vjp(functools.partial((CAUSAL | TWO_WAY)[name], segment_ids=ids), x)
        return y, pull(dy)[0]

    x, dy = normal(rng, 2, LENGTH, 2)
    for bad in (np.nan, np.inf, -np.inf):
        start, token, stop = np.sort(rng.choice(LENGTH, 3, replace=False))
        own = (np.arange(LENGTH) >= start) & (np.arange(LENGTH) < stop)
        ids, spike = 1 + own.astype(np.int32), np.zeros_like(x)
        spike[token, 0] = bad
        clean, forward, backward = (
            np.array(run(*given, ids)) for given in ((x, dy), (x + spike, dy), (x, dy + spike))
        )
        for spoiled in (forward, backward):
            assert_close(spoiled[:, ~own], clean[:, ~own])
        assert np.isnan(forward[0, token:stop]).all()
        assert np.isnan(backward[1, start : token + 1]).all()
        assert np.isfinite(forward[0, :token]).all() == (name in CAUSAL)


@pytest.mark.parametrize("size", [1, 20])
@pytest.mark.parametrize("count", [2**30 - 2, 2**31 - 2])
def test_a_stream_runs_past_any_count(rng, size, count):
    x, kernel = normal(rng, 67, 1), normal(rng, 1, 7)
    _, state = conv.step(x[:7], kernel, conv.init_state((), 1, 7))
    moved_on = state.cursor._replace(count=jnp.array(count // 7 * 7))
    state, outputs = state._replace(cursor=moved_on), []
    for chunk in x[7:].reshape(-1, size, 1):
        y, state = conv.step(chunk, kernel, state)
        outputs.append(y)
    assert_close(np.concatenate(outputs)[:, 0], np.convolve(x[:, 0], kernel[0])[7:67])


@pytest.mark.parametrize("wide", [2**32, 2**40 + 1])
@pytest.mark.parametrize("kind", [list, np.array])
def test_ids_that_would_wrap_are_refused(kind, wide):
    with pytest.raises(ValueError, match="segment_ids: expected ids that fit in int32"):
        causal_conv(np.ones((4, 1)), np.ones((1, 2)), segment_ids=kind([1, 1, wide, wide]))


def test_wide_ids_work_in_one_pass_and_are_never_misread_by_a_stream(x64):
    x, kernel, ids = np.ones((4, 1)), np.ones((1, 2)), np.array([1, 1, 2**32, 2**32])
    assert causal_conv(x, kernel, segment_ids=ids)[:, 0].tolist() == [1, 2, 1, 2]
    y, _ = conv.step(x, kernel, conv.init_state((), 1, 2, float), segment_ids=ids)
    np.testing.assert_array_equal(y[:, 0], [1, 2, np.nan, np.nan])
