import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from jax.test_util import check_grads
from reference import assert_close, normal

from structured_mixers import causal_conv, conv
from structured_mixers.conv import direct, select
from structured_mixers.conv.cpu import folded, preferences, tiles, vectors

pytestmark = pytest.mark.usefixtures("strict")
CAUSAL_METHODS = ("auto", "direct", "blocked", "chunked")


def check_value_and_gradients(rng, shape, heads, taps, *, ahead=0, mean_run=None, method="auto"):
    x, dy, kernel = normal(rng, *shape), normal(rng, *shape), normal(rng, heads, taps)
    ids = mean_run and reference.random_ids(rng, *shape[:2], mean_run)
    dirty = x if ids is None else np.where(ids[..., None] > 0, x, np.nan)

    @jax.jit
    def run(x, kernel):
        function = functools.partial(conv.convolve, ahead=ahead, segment_ids=ids, method=method)
        y, pull = jax.vjp(function, x, kernel)
        return y, *pull(dy)

    y, dx, d_kernel = run(dirty, kernel)
    assert_close(y, reference.conv(x, kernel, ahead, ids))
    assert_close(dx, reference.conv(dy, kernel[:, ::-1], taps - 1 - ahead, ids))
    probe = normal(rng, heads, taps)
    terms = reference.conv(x, probe, ahead, ids) * dy
    assert abs((d_kernel * probe).sum() - terms.sum()) <= 2e-5 * np.linalg.norm(terms)


class KnownValues(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_each_head_serves_a_contiguous_group_of_channels(self):
        x = jnp.tile(jnp.array([[1.0], [2.0], [3.0]]), (1, 4))
        y = self.variant(causal_conv)(x, jnp.array([[1.0, 10.0], [0.0, 1.0]]))
        chex.assert_trees_all_equal(y, jnp.array([[1.0, 1, 0, 0], [12, 12, 1, 1], [23, 23, 2, 2]]))


@pytest.mark.parametrize("method", conv.METHODS)
@pytest.mark.parametrize(("length", "taps"), [(1, 5), (2, 1), (3, 70), (17, 6), (1021, 45)])
@pytest.mark.both_paths
def test_every_method_at_awkward_lengths(rng, method, length, taps):
    check_value_and_gradients(rng, (2, length, 4), 2, taps, method=method)


@pytest.mark.parametrize("method", conv.METHODS)
@pytest.mark.parametrize(("ahead", "mean_run"), [(0, 30), (20, None), (37, 25)])
@pytest.mark.both_paths
def test_every_method_packed_and_two_way(rng, method, ahead, mean_run):
    check_value_and_gradients(
        rng, (2, 150, 4), 2, 60, ahead=ahead, mean_run=mean_run, method=method
    )


def on_both_sides(*limits):
    cases = [(columns, taps + side, *rest) for columns, taps, *rest in limits for side in (0, 1)]
    return pytest.mark.parametrize(("columns", "taps", "ahead", "mean_run"), cases)


@pytest.mark.accelerator_path
@on_both_sides(
    (16, direct.ONE_PASS_TAPS, 5, None),
    (2, direct.ONE_PASS_TAPS, 0, 90),
    (16, select.BLOCKED_TAPS, 0, None),
    (15, select.BLOCKED_TAPS, 0, None),
    (1, select.BLOCKED_TAPS, 300, None),
    (16, select.BLOCKED_TAPS, 9, 200),
)
def test_both_sides_of_every_threshold(rng, columns, taps, ahead, mean_run):
    check_value_and_gradients(rng, (1, 803, columns), 1, taps, ahead=ahead, mean_run=mean_run)


@on_both_sides(
    (16, preferences.FOLDED_TAPS, 0, None),
    (16, direct.ONE_PASS_TAPS, 0, None),
    (vectors.VECTOR_CHANNELS - 1, direct.ONE_PASS_TAPS, 0, None),
    (16, preferences.DIRECT_TAPS, 0, None),
    (16, select.BLOCKED_TAPS, 0, None),
    (15, preferences.LONGEST_DIRECT_TAPS, 0, None),
    (16, preferences.DIRECT_TAPS, 70, None),
    (16, preferences.FOLDED_TAPS, 9, 100),
    (16, preferences.LONGEST_DIRECT_TAPS, 0, 300),
)
def test_both_sides_of_every_threshold_of_a_cpu(rng, columns, taps, ahead, mean_run):
    check_value_and_gradients(rng, (1, 800, columns), 1, taps, ahead=ahead, mean_run=mean_run)


@pytest.mark.both_paths
def test_long_packed_depthwise_kernels(rng):
    check_value_and_gradients(rng, (1, 2100, 2), 2, 2049, mean_run=900)


@pytest.mark.accelerator_path
@pytest.mark.parametrize("mean_run", [None, 200])
def test_chunks_too_long_for_a_dft_matrix(rng, monkeypatch, mean_run):
    monkeypatch.setattr(select, "LARGEST_CHUNK", 16)
    check_value_and_gradients(rng, (1, 611, 2), 2, 500, mean_run=mean_run)


@pytest.mark.both_paths
@pytest.mark.parametrize(("length", "taps", "ahead"), [(131, 67, 0), (200, 130, 97), (99, 35, 34)])
def test_short_sequences_in_a_large_batch(rng, length, taps, ahead):
    check_value_and_gradients(rng, (16, length, 24), 3, taps, ahead=ahead)


@pytest.mark.parametrize(
    ("length", "taps", "ahead"), [(85, 169, 84), (86, 171, 85), (301, 170, 169)]
)
def test_one_transform_of_any_size(rng, length, taps, ahead):
    check_value_and_gradients(rng, (2, length, 4), 2, taps, ahead=ahead, method="fft")


@pytest.mark.parametrize(
    ("channels", "ahead", "mean_run"), [(1, 0, None), (1, 0, 900), (1, 700, None), (16, 700, 900)]
)
@pytest.mark.both_paths
def test_kernels_as_long_as_the_sequence(rng, channels, ahead, mean_run):
    check_value_and_gradients(rng, (1, 2500, channels), 1, 2500, ahead=ahead, mean_run=mean_run)


@pytest.mark.parametrize(("taps", "ahead", "mean_run"), [(7, 3, None), (7, 6, 20), (43, 9, 50)])
def test_the_direct_method_in_three_pieces(rng, taps, ahead, mean_run):
    options = {"ahead": ahead, "mean_run": mean_run, "method": "direct"}
    check_value_and_gradients(rng, (3, 401, 64), 2, taps, **options)


@pytest.mark.parametrize("mean_run", [None, 40])
def test_the_direct_gradient_in_slabs(rng, monkeypatch, mean_run):
    monkeypatch.setattr(folded, "SLAB_ELEMENTS", 1000)
    check_value_and_gradients(rng, (3, 167, 12), 2, 9, ahead=2, mean_run=mean_run)


@pytest.mark.parametrize("mean_run", [None, 40])
@pytest.mark.parametrize(("method", "taps"), [("blocked", 20), ("direct", 45)])
def test_heads_taken_in_tiles(rng, mean_run, method, taps):
    shape = (tiles.TILE_ELEMENTS // (128 * 32), 128, 96)
    check_value_and_gradients(rng, shape, 3, taps, mean_run=mean_run, method=method)


@pytest.mark.parametrize(("taps", "ahead", "method"), [(23, 0, "chunked"), (201, 100, "auto")])
def test_operands_that_are_constants_of_the_program(rng, taps, ahead, method):
    x, kernel = normal(rng, 1, 109, 12), normal(rng, 4, taps)
    function = functools.partial(conv.convolve, ahead=ahead, method=method)
    expected = reference.conv(x, kernel, ahead)
    assert_close(jax.jit(lambda kernel: function(x, kernel))(kernel), expected)
    assert_close(jax.jit(lambda x: function(x, kernel))(x), expected)


@pytest.mark.parametrize(("taps", "ahead"), [(3, 0), (100, 0), (100, 50), (500, 0), (500, 250)])
@pytest.mark.both_paths
def test_an_empty_batch(taps, ahead):
    x, kernel = np.zeros((0, 600, 4), np.float32), np.ones((2, taps), np.float32)
    y, pull = jax.vjp(functools.partial(conv.convolve, ahead=ahead), x, kernel)
    dx, d_kernel = pull(y)
    assert y.shape == dx.shape == x.shape
    np.testing.assert_array_equal(d_kernel, 0 * kernel)


@pytest.mark.parametrize("method", CAUSAL_METHODS)
@pytest.mark.parametrize(("channels", "taps"), [(2, 2100), (32, 500), (32, 100), (32, 20)])
@pytest.mark.both_paths
def test_a_spike_changes_no_earlier_bit(rng, method, channels, taps):
    x, kernel = normal(rng, 1, 2100, channels), normal(rng, 2, taps)
    clean = np.asarray(causal_conv(x, kernel, method=method))
    for position in (1, 63, 64, 255, 256, 1001, 2099):
        spiked = x.copy()
        spiked[:, position] = 1e10
        y = np.asarray(causal_conv(spiked, kernel, method=method))
        assert y[:, :position].tobytes() == clean[:, :position].tobytes()
        assert (y[:, position] != clean[:, position]).all()


@pytest.mark.parametrize(("length", "taps"), [(700, 100), (700, 700), (2100, 500)])
@pytest.mark.both_paths
def test_a_spike_changes_no_later_bit_of_the_gradient(rng, length, taps):
    dy, kernel = normal(rng, 1, length, 32), normal(rng, 2, taps)
    pull = jax.jit(lambda dy: jax.vjp(lambda x: causal_conv(x, kernel), dy)[1](dy)[0])
    clean = np.asarray(pull(dy))
    for position in (0, 63, 64, 650):
        spiked = dy.copy()
        spiked[:, position] = 1e10
        dx = np.asarray(pull(spiked))
        assert dx[:, position + 1 :].tobytes() == clean[:, position + 1 :].tobytes()
        assert (dx[:, position] != clean[:, position]).all()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("method", conv.METHODS)
def test_half_precision_is_summed_in_float32(dtype, method):
    y = causal_conv(jnp.ones((3000, 1), dtype), jnp.full((1, 3000), 0.5, dtype), method=method)
    assert y.dtype == dtype
    np.testing.assert_allclose(y[:, 0].astype(float), np.arange(1, 3001) / 2, jnp.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_in_tiles(rng, monkeypatch, dtype):
    monkeypatch.setattr(tiles, "TILE_ELEMENTS", 1000)
    (x, dy), kernel = normal(rng, 2, 2, 200, 48).astype(dtype), normal(rng, 3, 50)

    def run(x, dy):
        y, pull = jax.vjp(causal_conv, x, kernel)
        return y, *pull(dy)

    y, dx, d_kernel = run(x, dy)
    assert y.dtype == dx.dtype == dtype
    wide = run(x.astype(np.float32), dy.astype(np.float32))
    assert_close(y.astype(float), reference.conv(x.astype(float), kernel), jnp.finfo(dtype).eps)
    assert_close(dx.astype(float), wide[1], jnp.finfo(dtype).eps)
    assert_close(d_kernel, wide[2])


@pytest.mark.both_paths
def test_complex_kernels_and_inputs(rng):
    x, kernel = (normal(rng, *s) + 1j * normal(rng, *s) for s in ((2, 30, 4), (2, 12)))
    for a, b in ((x, kernel), (x.real, kernel), (x, kernel.real)):
        assert_close(causal_conv(a, b), reference.conv(a, b))


@pytest.mark.parametrize("method", ["blocked", "chunked"])
@pytest.mark.both_paths
def test_float64_and_second_derivatives_in_both_modes(rng, x64, method):
    x, kernel = rng.normal(size=(2, 40, 2)), rng.normal(size=(2, 20))
    assert_close(causal_conv(x, kernel, method=method), reference.conv(x, kernel), 1e-13)
    ids = reference.random_ids(rng, 2, 40, 15)
    function = functools.partial(causal_conv, segment_ids=ids, method=method)
    check_grads(lambda x, k: jnp.sin(function(x, k)), (x, kernel), order=2, eps=1e-6)


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
@pytest.mark.both_paths
def test_vmap_of_value_and_gradient_matches_a_loop(rng, axes):
    ids = reference.random_ids(rng, 6, 30, 9).reshape(3, 2, 30)
    stacked = normal(rng, 3, 2, 30, 4), normal(rng, 3, 2, 12), ids
    arguments = [v if axis == 0 else v[0] for v, axis in zip(stacked, axes, strict=True)]

    def loss(x, kernel, ids):
        return (causal_conv(x, kernel, segment_ids=ids) ** 2).sum()

    function = jax.jit(jax.value_and_grad(loss, (0, 1)))
    mapped = jax.vmap(function, axes)(*arguments)
    for i in range(3):
        one = function(*(v[i] if a == 0 else v for v, a in zip(arguments, axes, strict=True)))
        jax.tree.map(lambda a, b, i=i: assert_close(a[i], b), mapped, one)


@pytest.mark.parametrize("taps", [50, 400])
@pytest.mark.both_paths
def test_vmap_over_long_kernels(rng, taps):
    x, kernels = normal(rng, 3, 2, 420, 4), normal(rng, 3, 2, taps)
    y, pull = jax.vjp(jax.vmap(causal_conv), x, kernels)
    _, d_kernels = pull(x)
    for i in range(3):
        assert_close(y[i], reference.conv(x[i], kernels[i]))
        assert_close(d_kernels[i], jax.vjp(causal_conv, x[i], kernels[i])[1](x[i])[1])


@pytest.mark.parametrize(("heads", "channels"), [(64, 1), (2, 128)])
@pytest.mark.both_paths
def test_the_gradient_of_weights_by_position(rng, monkeypatch, heads, channels):
    monkeypatch.setattr(folded, "SLAB_ELEMENTS", 20000)
    (x, dy), weights = normal(rng, 2, 6, 53, heads * channels), normal(rng, 1, 53, heads, 5)
    _, pull = jax.vjp(lambda w: conv.banded_product(x, w, None, 1, "auto", "highest"), weights)
    padded = np.pad(x.astype(float), ((0, 0), (3, 1), (0, 0)))
    products = np.stack([dy * padded[:, 4 - tap :][:, :53] for tap in range(5)], -1)
    assert_close(pull(dy)[0][0], products.reshape(6, 53, heads, channels, 5).sum((0, 3)))


@pytest.mark.both_paths
def test_a_packed_full_length_kernel_needs_near_linear_memory():
    def temporary_bytes(length):
        def loss(x, kernel, ids):
            return (causal_conv(x, kernel, segment_ids=ids) ** 2).sum()

        shapes = ((2, length, 64), "float32"), ((2, length), "float32"), ((2, length), "int32")
        lowered = jax.jit(jax.grad(loss, (0, 1))).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(16384) < 7 * temporary_bytes(4096)
    assert temporary_bytes(16384) < 40 * (2 * 16384 * 64 * 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones(4)}, "x: expected shape"),
        ({"x": np.ones((4, 2), int)}, "x: expected a floating dtype"),
        ({"x": np.ones((4, 3))}, "divisible by 2 heads, got 3 channels"),
        ({"kernel": np.ones(3)}, "kernel: expected shape"),
        ({"method": "fast"}, "method: expected one of .* got 'fast'"),
        ({"segment_ids": np.ones(5, int)}, r"segment_ids: expected shape \[..., 4\]"),
        ({"segment_ids": np.ones(4)}, "segment_ids: expected an integer"),
        ({"segment_ids": -np.ones(4, int)}, "segment_ids: expected ids >= 0"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        causal_conv(**{"x": np.ones((4, 2)), "kernel": np.ones((2, 3))} | change)


def test_a_traced_negative_id_gives_nan():
    y = jax.jit(causal_conv)(np.ones((3, 1)), np.ones((1, 2)), segment_ids=np.array([1, 1, -1]))
    assert np.isnan(y[2])
