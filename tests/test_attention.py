import jax
import numpy as np
import pytest
import reference
from reference import assert_close, normal

from structured_mixers import attention

pytestmark = pytest.mark.usefixtures("strict")


@pytest.mark.parametrize(("length", "window"), [(1, 4), (3, 1), (17, 40), (150, 9), (1021, 100)])
def test_against_a_loop_over_tokens(rng, length, window):
    (q, k, v), bias = normal(rng, 3, 2, length, 6), normal(rng, 2, window)
    ids = reference.random_ids(rng, 2, length, 70)

    def expected(bias):
        return reference.separately(
            lambda part, *at: reference.local_attention(part, k[at], v[at], bias), q, ids
        )

    y, pull = jax.vjp(lambda b: attention.local_attention(q, k, v, b, segment_ids=ids), bias)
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
