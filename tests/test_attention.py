import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import assert_close, normal

from structured_mixers import attention

pytestmark = pytest.mark.usefixtures("strict")


@pytest.mark.parametrize(
    ("length", "window", "ahead"),
    [
        (1, 4, 0),
        (3, 1, 0),
        (17, 40, 0),
        (150, 9, 0),
        (1021, 100, 0),
        (17, 61, 30),
        (150, 40, 33),
        (30, 5, 2),
    ],
)
def test_against_a_loop_over_tokens(rng, length, window, ahead):
    (q, k, v), bias = normal(rng, 3, 2, length, 6), normal(rng, 2, window)
    ids = reference.random_ids(rng, 2, length, 70)

    def expected(bias):
        return reference.separately(
            lambda part, *at: reference.local_attention(part, k[at], v[at], bias, ahead), q, ids
        )

    y, pull = jax.vjp(
        lambda b: attention.local_attention(q, k, v, b, ahead=ahead, segment_ids=ids), bias
    )
    assert_close(y, expected(bias))
    slope = (reference.slope(expected, bias, bias) * q).sum()
    np.testing.assert_allclose((pull(q)[0] * bias).sum(), slope, 1e-4, 1e-4)


def test_lags_with_no_weight_are_skipped(rng):
    x, bias = normal(rng, 5, 2), np.array([[-np.inf, 0.0]])
    y, pull = jax.vjp(attention.local_attention, x, x, x, bias)
    assert_close(y, np.vstack([[0, 0], x[:-1]]))
    assert all(np.isfinite(gradient).all() for gradient in pull(y))


def test_memory_is_linear_in_length():
    def temporary_bytes(length):
        gradient = jax.jit(jax.grad(lambda x, b: attention.local_attention(x, x, x, b).sum()))
        lowered = gradient.lower(np.ones((length, 16), "f"), np.ones((2, 65), "f"))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(16384) < 9 * temporary_bytes(2048)


@pytest.mark.parametrize("heads_at_once", [1, 2])
def test_heads_that_take_turns_give_the_same_result(rng, monkeypatch, heads_at_once):
    x, bias = jnp.asarray(normal(rng, 2, 40, 6)), jnp.asarray(normal(rng, 3, 17))

    def run():
        attend = inspect.unwrap(attention._attend)  # Under jit the limit would be remembered.
        y, pull = jax.vjp(lambda x, b: attend(x, x, x, b, jnp.ones((2, 40), int), None, 0), x, bias)
        return y, pull(y)

    expected = jax.jit(lambda: run())()
    monkeypatch.setattr(attention, "MOST_SCORES", heads_at_once * 2 * 40 * 32)
    jax.tree.map(assert_close, jax.jit(lambda: run())(), expected)
