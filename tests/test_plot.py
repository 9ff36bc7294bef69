import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from structured_mixers import bidiagonal, plot


@pytest.fixture
def ax():
    return Figure().subplots()


def test_lag_kernels_draws_the_modulus_of_each_head(ax):
    plot.lag_kernels(np.array([[3 + 4j, 1], [0, -2]]), ax)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[5, 1], [0, 2]]


def test_lag_kernels_draws_many_heads_as_an_image_with_zero_in_the_middle(ax, rng):
    kernel = rng.normal(1, 1, (9, 20))
    (image,) = plot.lag_kernels(kernel, ax).images
    np.testing.assert_array_equal(image.get_array(), kernel)
    assert image.norm(0) == 0.5


def test_spectra_draws_exp_f_against_the_angle(ax):
    angle, value = plot.spectra(np.array([0.5]), np.array([[0.3j]]), ax).lines[0].get_data()
    np.testing.assert_allclose(np.log(value), 0.5 - 0.6 * np.sin(angle), atol=1e-5)


def test_transition_band_puts_each_weight_at_its_lag(ax):
    matrix = bidiagonal.to_dense(np.full((1, 1), 0.25), None, 3)
    (image,) = plot.transition_band(matrix, ax).images
    assert image.get_array().tolist() == [[1, 0], [0.75, 0.25], [0.75, 0.25]]
    assert tuple(image.get_extent()[:2]) == (-0.5, 1.5)


@pytest.mark.parametrize("heads", [2, 8, 9, 32])
def test_each_head_has_its_own_colour_and_a_key_beside_the_curves(heads, rng):
    ax = plot.spectra(np.zeros(heads), rng.random((heads, 3)))
    figure = ax.figure
    figure.draw_without_rendering()
    key = (ax.get_legend() or figure.axes[1]).get_window_extent()
    pyplot.close(figure)
    assert len({to_hex(line.get_color()) for line in ax.lines}) == heads
    assert ax.bbox.x1 <= key.x0 < key.x1 <= figure.bbox.x1
