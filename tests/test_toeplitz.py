import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scipy.linalg
import scipy.special
import scipy.stats
from flax import nnx
from jax.test_util import check_grads
from reference import assert_close, normal

from structured_mixers import layers, toeplitz
from structured_mixers.toeplitz import product

pytestmark = pytest.mark.usefixtures("strict")
both_forms = pytest.mark.parametrize("causal", [True, False])
both_fields = pytest.mark.parametrize("is_complex", [False, True])


def draw(rng, heads, modes, is_complex=False, scale=0.4):
    u = normal(rng, heads, modes) + (1j * normal(rng, heads, modes) if is_complex else 0)
    return 0.3 * normal(rng, heads), scale * u / np.arange(1, modes + 1, dtype=np.float32)


def test_known_values():
    assert_close(toeplitz.coefficients([2, 3, 4j], power=2, eps=1), [1 / 2, 1 / 3, 1j / 4])
    assert_close(toeplitz.budget([1, 2j, 3], 2), 1 + 2 * 4 + 2 * 9)
    assert_close(toeplitz.truncation_bound(2), (4 * np.e) ** 2 / (4 * np.pi) ** 0.5)
    assert toeplitz.column(0.0, [0.0], 3).tolist() == [1, 0, 0]


def test_large_coefficients_do_not_alias():
    assert_close(toeplitz.column(-60.0, [30.0], 90), scipy.special.ive(np.arange(90), 60))
    assert_close(toeplitz.causal_kernel(-40.0, [20.0], 90), scipy.stats.poisson.pmf(range(90), 20))


@both_forms
@both_fields
@pytest.mark.parametrize("length", [1, 2, 3, 17, 1021])
@pytest.mark.both_paths
def test_apply_against_scipy(rng, length, is_complex, causal):
    (f0, c), x = draw(rng, 2, 5, is_complex), normal(rng, 2, length, 4)
    matrices = reference.toeplitz_matrices(f0, c, length, causal)
    build = toeplitz.causal_kernel if causal else toeplitz.column
    assert_close(build(f0, c, length), matrices[:, :, 0])
    for method in ("auto", "fft"):
        assert_close(
            toeplitz.apply(x, f0, c, causal=causal, method=method), reference.mix(matrices, x)
        )


@both_forms
@pytest.mark.both_paths
def test_every_measured_reach_gives_the_exact_value_and_gradient(rng, causal):
    x, dy, direction = normal(rng, 200, 2), normal(rng, 200, 2), normal(rng, 1, 4)
    f0, shape = np.zeros(1, np.float32), np.array([[0.2, -0.3, 0.1, 1.0]], np.float32)
    loss = jax.jit(
        jax.value_and_grad(lambda c: (toeplitz.apply(x, f0, c, causal=causal) * dy).sum())
    )

    def terms(c):
        return reference.mix(reference.toeplitz_matrices(f0, c, 200, causal), x) * dy

    rungs = set()
    for size in (0, 0.02, 0.1, 0.3, 2.5):
        c = size * shape
        kernel = (toeplitz.causal_kernel if causal else toeplitz.column)(f0, c, 200)
        rungs.add(int(product._first_sufficient(kernel, (16, 32), 4)))
        value, gradient = loss(c)
        slopes = reference.slope(terms, c, direction)
        assert abs(value - terms(c).sum()) <= 1e-5 * np.linalg.norm(terms(c))
        assert abs((gradient * direction).sum() - slopes.sum()) <= 5e-5 * np.linalg.norm(slopes)
    assert rungs == {0, 1, 2}


def test_under_vmap_the_widest_reach_serves_all(rng):
    x, c = normal(rng, 200, 1), np.array([[[0.0, 0.0]], [[1.0, 3.0]]], np.float32)
    y = jax.vmap(lambda c: toeplitz.apply(x, jnp.zeros(1), c, causal=False))(c)
    for row, modes in zip(y, c, strict=True):
        assert_close(row, reference.mix(reference.toeplitz_matrices([0], modes, 200, False), x))


@both_forms
def test_max_lag_cuts_the_matrix(rng, causal):
    (f0, c), x = draw(rng, 2, 5), normal(rng, 17, 4)
    matrices = np.triu(np.tril(reference.toeplitz_matrices(f0, c, 17, causal), 3), -3)
    assert_close(toeplitz.apply(x, f0, c, causal=causal, max_lag=3), reference.mix(matrices, x))


@both_fields
def test_positive_definite_within_the_stated_bounds(rng, is_complex):
    f0, c = draw(rng, 30, 6, is_complex, scale=0.6)
    columns = np.asarray(toeplitz.column(f0, c, 40), complex)
    eigenvalues = np.linalg.eigvalsh([scipy.linalg.toeplitz(column) for column in columns])
    lower, upper = toeplitz.eigenvalue_bounds(f0, c)
    assert (lower > 0).all()
    assert (lower <= eigenvalues[:, 0]).all()
    assert (eigenvalues[:, -1] <= upper).all()
    harmonic = (1 / np.arange(1, 7)).sum()
    assert (np.log(upper / lower) <= 4 * np.sqrt(toeplitz.budget(c, 40) * harmonic)).all()
    smallest, largest = toeplitz.extreme_eigenvalues(f0, c, 40)
    np.testing.assert_allclose(smallest, eigenvalues[:, 0], 5e-3)
    np.testing.assert_allclose(largest, eigenvalues[:, -1], 1e-5)


@both_forms
@both_fields
@pytest.mark.both_paths
def test_solve_against_dense_scipy_when_packed(rng, causal, is_complex):
    f0, c = draw(rng, 2, 5, is_complex)
    ids = np.array([[1] * 2 + [2] * 3 + [0] * 2 + [1] * 63, [0] * 69 + [4]])
    y = normal(rng, 2, 70, 4).astype(c.dtype)
    y[0, :2] *= 1e8

    def dense(part, *_):
        return reference.mix(
            np.linalg.inv(reference.toeplitz_matrices(f0, c, len(part), causal)), part
        )

    x = toeplitz.solve(np.where(ids[..., None], y, np.nan), f0, c, causal=causal, segment_ids=ids)
    expected = reference.separately(dense, y, ids)
    assert_close(x[:, :2], expected[:, :2])
    assert_close(x[:, 2:], expected[:, 2:])


@both_fields
def test_solve_is_differentiable(rng, x64, is_complex):
    f0, c = (v * np.float64(1) for v in draw(rng, 1, 3, is_complex))
    solve = jax.jit(functools.partial(toeplitz.solve, causal=False))
    check_grads(solve, (rng.normal(size=(9, 2)), f0, c), order=1, eps=1e-6)


def test_solve_gives_nan_where_float32_cannot(rng):
    x = toeplitz.solve(normal(rng, 200, 2), np.zeros(2), np.array([[0.5], [8.0]]), causal=False)
    assert np.isfinite(x[:, 0]).all()
    assert np.isnan(x[:, 1]).all()


def wild_modes(rng, heads, modes):
    """From mild to far beyond float32, of one sign or mixed, and decaying or not."""
    u = normal(rng, heads, modes) * rng.choice([0, 1], (heads, 1)) + rng.choice([-1, 1], (heads, 1))
    u /= np.arange(1, modes + 1) ** rng.choice([0.0, 1.0], (heads, 1))
    return (u / np.abs(u).sum(1, keepdims=True) * np.geomspace(0.5, 20, heads)[:, None]).astype(
        "f4"
    )


@both_forms
@pytest.mark.parametrize(("modes", "length"), [(1, 64), (24, 40)])
def test_a_solve_gives_back_what_was_applied_or_nan(rng, causal, modes, length):
    f0, c, x = normal(rng, 60), wild_modes(rng, 60, modes), normal(rng, 2, length, 60)
    x[1] = 1
    y = reference.mix(reference.toeplitz_matrices(f0, c, length, causal), x).astype(np.float32)
    error = np.abs(toeplitz.solve(y, f0, c, causal=causal) - x).max(1) / np.abs(x).max(1)
    assert np.isfinite(error[:, :20]).all()
    assert np.isnan(error).any()
    assert np.nanmax(error[0]) <= 1e-3
    assert np.nanmax(error[1]) <= 1e-2


def test_an_unfinished_solve_is_nan(rng):
    y, c = normal(rng, 64, 1), np.array([[1.5, 0.5]])
    assert np.isnan(toeplitz.solve(y, np.zeros(1), c, causal=False, max_iterations=1)).all()


@pytest.mark.parametrize("length", [32, 500])
@pytest.mark.both_paths
def test_a_huge_spectrum_does_not_swamp_the_first_lags(length):
    f0, c, impulse = jnp.zeros(1), jnp.full((1, 64), 0.5), jnp.eye(length, 1)
    y, pull = jax.vjp(lambda c: toeplitz.apply(impulse, f0, c, causal=True), c)
    np.testing.assert_allclose(y[:, 0], reference.causal_kernel(0, c[0], length), 1e-4)
    np.testing.assert_allclose(pull(jnp.eye(length, 1, -1))[0], np.eye(1, 64), atol=1e-5)


def test_a_steep_layer_streams_its_first_lags():
    options = {"modes": 64, "max_lag": 499, "power": 0, "normalize": False}
    layer = layers.ToeplitzMixer(1, heads=1, causal=True, rngs=nnx.Rngs(0), **options)
    layer.toeplitz_u[...] = jnp.full((1, 64), 0.5)
    y, _ = layer.step(jnp.eye(70, 1), layer.init_state(()))
    np.testing.assert_allclose(y[:, 0], reference.causal_kernel(0, [0.5] * 64, 70), 1e-4)


def test_a_steep_columns_tail_and_its_gradient_are_exact():
    lags = np.arange(101)
    column, slope = jax.jvp(
        lambda c: toeplitz.column(0.0, c, 101), (jnp.array([10.0]),), (jnp.ones(1),)
    )
    np.testing.assert_allclose(column, scipy.special.iv(lags, 20), 1e-4, 1e-6)
    np.testing.assert_allclose(slope, 2 * scipy.special.ivp(lags, 20), 1e-4, 1e-6)


@both_forms
@pytest.mark.parametrize(("modes", "length"), [(1, 101), (24, 40)])
def test_each_lag_is_right_beside_those_before_it(rng, causal, modes, length):
    f0, c = normal(rng, 60), wild_modes(rng, 60, modes)
    lags = (toeplitz.causal_kernel if causal else toeplitz.column)(f0, c, length)
    expected = reference.toeplitz_matrices(f0, c, length, causal)[:, :, 0]
    scale = np.maximum.accumulate(np.maximum(np.abs(expected), 1), axis=1)
    assert (np.abs(np.asarray(lags) - expected) <= 1e-4 * scale).all()


@pytest.mark.parametrize(("size", "steep"), [(15.0, False), (100.0, True)])
def test_a_kernel_out_of_range_is_an_error_when_concrete_and_nan_when_traced(size, steep):
    def apply(c):
        return toeplitz.apply(jnp.eye(8, 1), jnp.zeros(1), c, causal=True, steep=steep)[1, 0]

    with pytest.raises(ValueError, match="c: expected a finite kernel"):
        apply(jnp.full((1, 1), size))
    assert np.isnan(jax.jit(jax.value_and_grad(apply))(jnp.full((1, 1), size))[1]).all()
    assert np.isnan(jax.jit(apply)(jnp.full((1, 1), size)))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.both_paths
def test_gaussian_log_likelihood_and_its_gradient(rng, packed):
    (f0, c), y, direction = draw(rng, 2, 4), normal(rng, 2, 40, 4), normal(rng, 2, 4)
    ids = reference.random_ids(rng, 2, 40, 8) if packed else np.ones((2, 40), int)

    def expected(c):
        total = np.zeros((2, 4))
        for row, channel in np.ndindex(2, 4):
            for span in reference.spans(ids[row]):
                part = y[row, span, channel]
                covariance = reference.toeplitz_matrix(f0[channel // 2], c[channel // 2], len(part))
                total[row, channel] += scipy.stats.multivariate_normal(cov=covariance).logpdf(part)
        return total

    function = functools.partial(
        toeplitz.log_likelihood, y, f0, segment_ids=ids if packed else None
    )
    value, pull = jax.vjp(function, c)
    assert_close(value, expected(c))
    slope = (pull(jnp.ones((2, 4)))[0] * direction).sum()
    assert_close(slope, reference.slope(expected, c, direction).sum(), 1e-4)


@both_fields
def test_samples_have_covariance_t_from_the_first_position(rng, is_complex):
    f0, c = draw(rng, 1, 2, is_complex, scale=0.8)
    draws = np.asarray(toeplitz.sample(jax.random.key(0), f0, c, (6, 20000)))
    assert_close(draws @ draws.conj().T / 20000, reference.toeplitz_matrix(f0[0], c[0], 6), 0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: toeplitz.column(np.ones(3), np.ones((2, 4)), 5), "f0: expected"),
        (lambda: toeplitz.column(1j, np.ones(4), 5), "f0: expected a real dtype"),
        (lambda: toeplitz.column(0.0, np.ones(4), 0), "length: expected at least 1"),
        (lambda: toeplitz.apply(np.ones((3, 2)), 0.0, np.ones(4), causal=True), "c: expected"),
        (lambda: toeplitz.logdet(0.0, np.ones(4), 5, method="slq"), "key: expected a PRNG key"),
        (lambda: toeplitz.penalty(0.0, np.ones(4), 5, kind="volume"), "kind: expected one of"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
