import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from jax.test_util import check_grads
from reference import assert_close, normal

from structured_mixers import bidiagonal
from structured_mixers.bidiagonal import product

pytestmark = pytest.mark.usefixtures("strict")
every_boundary = pytest.mark.parametrize("boundary", ["zero", "reflect", "periodic"])
every_method = pytest.mark.parametrize("method", ["blocked", "associative_scan", "sweep"])
both_scans = pytest.mark.parametrize("method", ["scan", "associative_scan"])


def gates(rng, *shape):
    return rng.uniform(0.05, 0.95, shape).astype(np.float32)


def test_known_matrix():
    lower, upper = np.full((1, 1, 1), 0.5), np.full((1, 1, 1), 0.25)
    expected = np.array([[6, 2, 0], [3, 4, 1], [0, 3, 5]]) / 8
    assert_close(bidiagonal.to_dense(lower, upper, 3)[0], expected)


@every_boundary
@pytest.mark.parametrize(("length", "rows"), [(1, 1), (2, 2), (3, 1), (17, 17), (17, 1), (1021, 1)])
@pytest.mark.both_paths
def test_apply_is_the_dense_product(rng, boundary, length, rows):
    lower, upper, x = gates(rng, rows, 1, 3), gates(rng, rows, 1, 2), normal(rng, 2, length, 8)
    matrices = reference.bidiagonal_matrices(lower, upper, length, boundary)
    assert_close(bidiagonal.apply(x, lower, upper, boundary=boundary), reference.mix(matrices, x))
    assert_close(bidiagonal.to_dense(lower, upper, length, boundary=boundary), matrices)


@every_boundary
@every_method
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.both_paths
def test_values_and_gradients_with_gates_per_example(rng, boundary, method, packed):
    ids = np.array([[1, 1, 2, 2, 2, 0, 0, 2, *[1] * 32], [0, *[3] * 38, 0]])
    ids = ids if packed else np.ones_like(ids)
    values = (
        normal(rng, 2, 40, 4),
        gates(rng, 2, 40, 2, 3),
        gates(rng, 2, 40, 2, 2),
        gates(rng, 2, 40, 2),
    )
    dy = normal(rng, 2, 40, 4)

    def expected(x, lower, upper, gate):
        def dense(part, row, span):
            matrices = reference.bidiagonal_matrices(
                lower[row, span], upper[row, span], len(part), boundary
            )
            share = gate[row, span].repeat(2, -1)
            return (1 - share) * part + share * reference.mix(matrices, part)

        return reference.separately(dense, x, ids)

    def actual(x, lower, upper, gate):
        options = {"boundary": boundary, "method": method, "segment_ids": ids if packed else None}
        return bidiagonal.apply(x, lower, upper, residual_gate=gate, **options)

    @jax.jit
    def run(*values):
        y, pull = jax.vjp(actual, *values)
        return y, pull(dy)

    dirty = [np.where((ids > 0).reshape(2, 40, *[1] * (v.ndim - 2)), v, np.nan) for v in values]
    y, gradients = run(*dirty)
    assert_close(y, expected(*values))
    for i, (value, gradient) in enumerate(zip(values, gradients, strict=True)):
        direction = normal(rng, *value.shape)
        terms = dy * reference.slope(
            lambda v, i=i: expected(*values[:i], v, *values[i + 1 :]), value, direction
        )
        assert abs((gradient * direction).sum() - terms.sum()) <= 2e-5 * np.linalg.norm(terms)


@pytest.mark.parametrize("count", [product.SWEEP_FACTORS, product.SWEEP_FACTORS + 1])
@pytest.mark.parametrize("channels", [product.BAND_CHANNELS - 1, product.BAND_CHANNELS])
def test_both_sides_of_every_threshold(rng, count, channels):
    lower, x, none = gates(rng, 50, 1, count), normal(rng, 50, channels), np.zeros((1, 1, 0))
    gradient = jax.jit(jax.grad(lambda g: (bidiagonal.apply(x, g, None) ** 2).sum()))(lower)

    def expected(g):
        return (reference.mix(reference.bidiagonal_matrices(g, none, 50), x) ** 2).sum()

    assert_close((gradient * lower).sum(), reference.slope(expected, lower, lower), 1e-4)


@pytest.mark.parametrize(
    ("p", "q", "boundary", "channels"),
    [
        (3, 5, "zero", 8),
        (3, 6, "zero", 8),
        (3, 4, "periodic", 8),
        (19, 0, "zero", 8),
        (9, 10, "reflect", 8),
        (11, 6, "zero", 128),
        (5, 9, "periodic", 128),
        (13, 21, "zero", 64),
    ],
)
@pytest.mark.both_paths
def test_gates_by_position_in_one_band_and_in_groups(rng, p, q, boundary, channels):
    both, (x, dy) = gates(rng, 130, 1, p + q), normal(rng, 2, 2, 130, channels)

    def actual(x, both):
        return bidiagonal.apply(x, both[..., :p], both[..., p:], boundary=boundary)

    def matrices(both):
        return reference.bidiagonal_matrices(both[..., :p], both[..., p:], 130, boundary)

    @jax.jit
    def run(x, both):
        y, pull = jax.vjp(actual, x, both)
        return y, *pull(dy)

    y, dx, d_gates = run(x, both)
    assert_close(y, reference.mix(matrices(both), x))
    assert_close(dx, reference.mix(matrices(both).swapaxes(-1, -2), dy))
    direction = normal(rng, *both.shape)
    terms = dy * reference.slope(lambda g: reference.mix(matrices(g), x), both, direction)
    assert abs((d_gates * direction).sum() - terms.sum()) <= 2e-5 * np.linalg.norm(terms)


@pytest.mark.parametrize(
    ("boundary", "method", "examples"),
    [("zero", "auto", 1), ("reflect", "auto", 3), ("periodic", "blocked", 1)],
)
@pytest.mark.both_paths
def test_shared_gates_on_packed_sequences_of_every_length(rng, boundary, method, examples):
    ids = np.repeat(np.arange(17), [9, *range(1, 16), 40])
    ids = np.stack([ids, ids[::-1], 0 * ids])
    both, (x, dy) = gates(rng, examples, 1, 2, 5), normal(rng, 2, *ids.shape, 16)

    def expected(both):
        def dense(part, row, span):
            lower, upper = np.split(both[row % examples], [3], -1)
            matrices = reference.bidiagonal_matrices(lower, upper, len(part), boundary)
            return reference.mix(matrices, part)

        return reference.separately(dense, x, ids)

    @jax.jit
    def run(both):
        options = {"boundary": boundary, "method": method, "segment_ids": ids}
        y, pull = jax.vjp(lambda g: bidiagonal.apply(x, g[..., :3], g[..., 3:], **options), both)
        return y, *pull(dy)

    dirty = both.copy()
    dirty[2:] = np.nan
    (y, d_gates), direction = run(dirty), normal(rng, *both.shape)
    assert_close(y, expected(both))
    terms = dy * reference.slope(expected, both, direction)
    assert abs((d_gates * direction).sum() - terms.sum()) <= 2e-5 * np.linalg.norm(terms)


@every_boundary
def test_prefixes_of_the_band_are_the_smaller_products(rng, boundary):
    lower, upper = gates(rng, 9, 2, 2), gates(rng, 9, 2, 2)
    prefixes = np.asarray(bidiagonal.band(lower, upper, 9, boundary=boundary, prefixes=True))
    assert_close(bidiagonal.band(lower, upper, 9, boundary=boundary), prefixes[-1])
    ahead = 2 + (boundary == "reflect")
    for band, (p, q) in zip(prefixes, [(0, 1), (0, 2), (1, 2), (2, 2)], strict=True):
        matrices = np.zeros((2, 9, 9))
        for t, head, j in np.ndindex(band.shape):
            matrices[head, t, (t + ahead - j) % 9] += band[t, head, j]
        expected = reference.bidiagonal_matrices(lower[..., 2 - p :], upper[..., :q], 9, boundary)
        assert_close(matrices, expected)


@every_boundary
def test_rows_are_probabilities(rng, boundary):
    lower, upper = gates(rng, 17, 20, 5), gates(rng, 17, 20, 4)
    matrices = bidiagonal.to_dense(lower, upper, 17, boundary=boundary)
    assert matrices.min() >= 0
    assert_close(matrices.sum(-1), np.ones((20, 17)), 1e-6)


def test_every_minor_is_nonnegative(rng):
    explicit = bidiagonal.to_dense(gates(rng, 5, 10, 3), gates(rng, 5, 10, 2), 5)
    implicit = bidiagonal.implicit(np.eye(5), gates(rng, 5, 1))
    matrices = np.concatenate([explicit, implicit[None]]).astype(float)
    for size in range(1, 6):
        for rows, columns in itertools.product(itertools.combinations(range(5), size), repeat=2):
            assert np.linalg.det(matrices[:, rows][:, :, columns]).min() >= -1e-7


def test_diagnostics():
    lower = np.array([[[1.0, 1.0, 0.0], [0.5, 0.0, 0.0]]])
    report = bidiagonal.diagnostics(lower, None, 10)
    assert report["bandwidth"].tolist() == [2, 1]
    assert report["row_sum_error"].max() == 0
    assert_close(report["mean_lag"], [1.7, 0.45])


def test_second_derivatives_in_both_modes(rng, x64):
    values = rng.normal(size=(6, 2)), *(gates(rng, 6, 1, 2).astype(float) for _ in range(2))
    check_grads(jax.jit(functools.partial(bidiagonal.apply, method="blocked")), values, order=2)


@both_scans
@pytest.mark.parametrize("length", [1, 2, 3, 17, 1021])
def test_implicit_factor_against_its_recurrence(rng, method, length):
    x, a = normal(rng, 2, length, 4), gates(rng, 2, length, 2)
    ids = reference.random_ids(rng, 2, length, 40)

    def expected(a):
        def one(part, row, span):
            decay = np.vstack([np.zeros(2), a[row, span][1:]])
            return reference.recurrence(part, decay, 1 - decay, np.stack([np.eye(2)] * 2))

        return reference.separately(one, x, ids)

    y, slope = jax.jvp(
        lambda a: bidiagonal.implicit(x, a, segment_ids=ids, method=method), [a], [a]
    )
    assert_close(y, expected(a))
    np.testing.assert_allclose(slope, reference.slope(expected, a, a), atol=1e-4)


@both_scans
@pytest.mark.parametrize("leak", [None, np.float32(0.2), np.float32([0.3, 0.01])])
def test_state_space_against_its_recurrence(rng, method, leak):
    u, lower, upper = normal(rng, 2, 37, 10), gates(rng, 5, 2, 2), gates(rng, 5, 2, 1)
    ids = reference.random_ids(rng, 2, 37, 12)
    gain = np.broadcast_to(1.0 if leak is None else leak, (37, 2)).astype(float)
    decay = gain if leak is None else 1 - gain

    def expected(lower):
        matrices = reference.bidiagonal_matrices(lower, upper, 5)
        return reference.separately(
            lambda part, *_: reference.recurrence(part, decay, gain, matrices), u, ids
        )

    function = functools.partial(bidiagonal.state_space, leak=leak, segment_ids=ids, method=method)
    h, pull = jax.vjp(lambda lower: function(u, lower, upper), lower)
    assert_close(h, expected(lower))
    slope = (reference.slope(expected, lower, lower) * u).sum()
    assert_close((pull(u)[0] * lower).sum(), slope, 1e-4)


@both_scans
def test_with_a_leak_the_state_is_bounded_over_10000_steps(rng, method):
    u, lower, upper = gates(rng, 10_000, 16), gates(rng, 8, 2, 3), gates(rng, 8, 2, 3)
    leaky = bidiagonal.state_space(u, lower, upper, leak=np.float32([0.5, 1e-3]), method=method)
    assert 0.4 < leaky[-1].mean() <= jnp.abs(leaky).max() <= u.max()
    assert bidiagonal.state_space(u, lower, upper, method=method)[-1].min() > 4000


@pytest.mark.parametrize("bad", [-0.1, 1.5, np.nan])
def test_outside_the_domain_raises_or_gives_nan(bad):
    x, lower = np.ones((4, 1)), np.full((1, 1, 2), bad)
    with pytest.raises(ValueError, match=r"lower: expected probabilities in \[0, 1\]"):
        bidiagonal.apply(x, lower, None)
    assert np.isnan(jax.jit(bidiagonal.apply)(x, lower, None)[1:]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lower": np.zeros((3, 2, 1))}, "lower: expected a shape that broadcasts"),
        ({"upper": np.zeros((1, 1, 1))}, "upper: expected 2 like lower, got 1 heads"),
        ({"boundary": "wrap"}, "boundary: expected one of"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        bidiagonal.apply(
            **{"x": np.ones((4, 2)), "lower": np.zeros((1, 2, 1)), "upper": None} | change
        )
