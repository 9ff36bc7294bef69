import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scipy.linalg
from jax.test_util import check_grads
from reference import assert_close, normal

from structured_mixers import toeplitz

pytestmark = pytest.mark.usefixtures("strict")
KEY = jax.random.key(0)


def hard_shapes(rng, modes):
    """Smooth, rough, single-mode and narrow-peaked log-spectra."""
    k = np.arange(1, modes + 1)
    noise = rng.normal(size=modes)
    return [noise / k, noise, 1.0 * (k == modes), 1 / k, 1 - k / (modes + 1), -np.ones(modes)]


def spread(c):
    return np.ptp(reference.log_spectrum(0, c, 64 * len(c)))


def at_the_edge_of_the_domain(c, length):
    budget = (np.minimum(np.arange(1, len(c) + 1), length) * np.abs(c) ** 2).sum()
    return c * min((25 / budget) ** 0.5, 30 / spread(c))


@pytest.mark.parametrize(
    ("modes", "length", "phase"),
    [
        (1, 1, 1),
        (1, 2, 1j),
        (2, 3, 1),
        (4, 17, 0.6 + 0.8j),
        (16, 70, 1),
        (256, 17, 1),
        (2, 127, 1),
        (2, 128, 1),
    ],
)
def test_exact_in_float32_up_to_the_edge_of_the_domain(rng, modes, length, phase):
    edge = [at_the_edge_of_the_domain(phase * c, length) for c in hard_shapes(rng, modes)]
    c = np.array(edge).astype(np.complex64 if phase != 1 else np.float32)
    for scaled in (c, c / 4, c / 300):
        expected = [reference.toeplitz_logdet(0.5, row, length) for row in scaled]
        np.testing.assert_allclose(toeplitz.logdet(0.5, scaled, length), expected, 1e-5, 1e-3)


def test_beyond_the_domain_it_is_accurate_or_nan(rng):
    shapes = np.array([c / spread(c) for c in hard_shapes(rng, 256)], np.float32)
    values = np.asarray(toeplitz.logdet(0.5, 42 * shapes, 17))
    expected = np.array([reference.toeplitz_logdet(0.5, row, 17) for row in 42 * shapes])
    known = ~np.isnan(values)
    assert known.any()
    np.testing.assert_allclose(values[known], expected[known], 1e-5, 1e-3)
    assert np.isnan(toeplitz.logdet(0.5, 300 * shapes, 17)).all()


def test_the_residual_vanishes_for_long_sequences_and_ignores_f0(rng):
    c = toeplitz.coefficients(normal(rng, 4, 64))
    for length in (1021, 4096, 10**9):
        assert np.abs(toeplitz.residual(1e4, c, length)).max() < 1e-7


@pytest.mark.parametrize("method", ["auto", "cholesky"])
@pytest.mark.parametrize(("length", "phase"), [(3, 1), (9, 0.6 + 0.8j)])
def test_value_and_gradient_on_every_route(rng, method, length, phase):
    direction = normal(rng, 5) * np.conj(phase)
    function = jax.jit(jax.value_and_grad(lambda c: toeplitz.logdet(0.3, c, length, method=method)))
    exact = functools.partial(reference.toeplitz_logdet, 0.3, length=length)
    for size in (0.003, 0.3, 0.5) if method == "cholesky" else (0.003, 0.3, 3.0):
        c = jnp.asarray(size * phase / np.arange(1, 6))
        value, gradient = function(c)
        assert_close(value, exact(c))
        assert_close((gradient * direction).real.sum(), reference.slope(exact, c, direction), 2e-4)


def test_second_derivatives_under_vmap(x64):
    c = np.array([[1e-3, -1e-3], [0.5, 0.3], [3.0, 1.0]])
    function = jax.jit(jax.vmap(lambda c: toeplitz.logdet(0.1, c, 3)))
    assert_close(function(c), [reference.toeplitz_logdet(0.1, row, 3) for row in c], 1e-11)
    check_grads(function, (c,), order=2, modes=["rev"], eps=1e-5)


def test_cholesky_is_nan_where_rounding_would_make_it_wrong():
    assert np.isnan(toeplitz.logdet(0.0, np.array([4.0]), 64, method="cholesky"))


def test_the_gradient_stores_nothing_for_the_fallback():
    gradient = jax.jit(jax.grad(lambda c: toeplitz.residual(0.0, c, 512).sum()))
    assert gradient.lower(jnp.ones((1, 16))).compile().memory_analysis().temp_size_in_bytes < 5e6


@pytest.mark.parametrize(("length", "phase"), [(1, 1), (2, 1), (6, 1), (6, 1j), (40, 1)])
def test_slq_is_the_dense_estimator_even_with_more_steps_than_rows(rng, length, phase):
    c = jnp.asarray(phase * np.array([0.5, -0.2, 0.1]))
    direction = normal(rng, 3) * phase
    z = np.asarray(jax.random.rademacher(KEY, (4, length), jnp.float32), float)

    def expected(c):
        values, vectors = np.linalg.eigh(reference.toeplitz_matrix(0, c, length))
        control = scipy.linalg.toeplitz(np.r_[0, c, np.zeros(length)][:length])
        matrix = (vectors * np.log(values)) @ vectors.conj().T - control
        return 0.2 * length + np.einsum("pi,ij,pj->", z, matrix, z).real / 4

    estimate = functools.partial(
        toeplitz.logdet, 0.2, length=length, method="slq", key=KEY, probes=4
    )
    value, gradient = jax.jit(jax.value_and_grad(estimate))(c)
    assert abs(value - expected(c)) < 1e-4
    assert abs((gradient * direction).real.sum() - reference.slope(expected, c, direction)) < 2e-4


@pytest.mark.parametrize("method", ["auto", "cholesky", "slq"])
def test_at_c_zero(method):
    function = functools.partial(toeplitz.logdet, length=5, method=method, key=KEY)
    value, (d_f0, d_c) = jax.jit(jax.value_and_grad(function, (0, 1)))(0.4, jnp.zeros(8))
    np.testing.assert_allclose([value, d_f0, *d_c], [2, 5, *[0] * 8], atol=1e-5)


def test_the_variance_of_slq_does_not_grow_with_length():
    c = np.tile(np.float32([0.5, -0.2, 0.1]), (64, 1))
    short, long = (toeplitz.residual(0.0, c, n, method="slq", key=KEY, probes=1) for n in (32, 512))
    assert long.std() < 2 * short.std()
    assert abs(long.mean()) < 4 * long.std() / 8


def test_penalties():
    c = np.array([1.0, -0.5, 0.7])
    budget = 1 + 2 * 0.25 + 2 * 0.49
    residual = reference.toeplitz_logdet(0, c, 2) - budget
    for kind, amount in (("budget", budget), ("residual", abs(residual))):
        for threshold in (0, 0.1, 9):
            value = toeplitz.penalty(1.0, c, 2, kind=kind, threshold=threshold)
            assert_close(value, max(0, amount - threshold) ** 2)
