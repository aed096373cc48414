import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import jts
from jts import stats


def test_box_cox_matches_scipy_and_inverts(panel):
    power = np.array([-1, -0.5, 0, 1e-12, 0.3, 1, 2, 0])
    transformed = stats.box_cox(panel, power)
    assert_allclose(transformed, scipy.special.boxcox(panel, power[:, None]))
    assert_allclose(stats.inverse_box_cox(transformed, power), panel)


def test_box_cox_lambda_matches_r(panel, r):
    # R's search stops within 1.2e-4.
    assert_allclose(stats.box_cox_lambda(panel, 12), r["box_cox"], atol=1.3e-4)
    assert_allclose(stats.box_cox_lambda(panel * 1e-8), r["box_cox_pairs"], atol=1.3e-4)


def test_box_cox_lambda_edge_cases():
    growth = np.exp(np.arange(125) / 20)
    nothing_to_go_by = [
        [4.25] * 60,
        [1, 5, 9] * 20,
        growth[:24],
        [np.nan],
        growth - 2,
        [*growth[1:], np.inf],
    ]
    power = stats.box_cox_lambda(jts.stack([*nothing_to_go_by, growth, [0, *growth[1:]]]), 12)
    assert_allclose(power, [1] * 6 + [0, 0.25], atol=1e-5)


def test_differences_can_differ_by_series_and_be_undone(x64):
    y = np.random.default_rng(0).normal(size=(6, 30))
    d, seasonal = np.array([0, 1, 2, 0, 1, 2]), np.array([0, 0, 0, 1, 1, 2])

    def round_trip(y, d, seasonal):
        changes = stats.difference(y, d, seasonal=seasonal, period=4)
        return changes, stats.undifference(
            changes[:, 11:], y[:, :11], d, seasonal=seasonal, period=4
        )

    for run in (round_trip, jax.jit(round_trip)):
        changes, restored = run(y, d, seasonal)
        assert_allclose(restored, y[:, 11:], atol=1e-12)
        assert np.isnan(changes).sum(1).tolist() == (d + 4 * seasonal).tolist()
        assert_allclose(changes[2, 2:], np.diff(y[2], 2))
        assert_allclose(changes[4, 5:], np.diff(y[4, 4:] - y[4, :-4]))


def test_difference_keeps_small_changes_at_a_large_offset_in_float32():
    changes = stats.difference(1e9 + np.arange(3.0), dtype="float32")
    assert changes.dtype == np.float32
    assert_allclose(changes, [np.nan, 1, 1])


def test_fourier_matches_r_and_continues(r):
    terms = stats.fourier(9, (4, 5.5, 8), (2, 1, 3))
    assert_allclose(terms.ravel(), r["fourier"], atol=1e-10)
    assert_allclose(stats.fourier(4, (4, 5.5, 8), (2, 1, 3), start=5), terms[5:], atol=1e-12)
    late = jax.jit(lambda start: stats.fourier(4, 24, 2, start=start))(24 * 10**5)
    assert_allclose(late, stats.fourier(4, 24, 2), atol=1e-6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: stats.fourier(9, 12, 7), "half the period"),
        (lambda: stats.fourier(9, (7, 12), (1, 2, 3)), "one for each period"),
        (lambda: stats.difference([1, 2], seasonal=1), "needs period"),
        (lambda: stats.difference([1, 2], 0.5), "d must be an integer"),
        (lambda: stats.undifference([1], [1], 2), "history must have 2"),
        (lambda: stats.box_cox(np.ones((3, 5)), np.ones(5)), "must broadcast"),
        (lambda: stats.box_cox_lambda([1, 2], lower=2, upper=0), "lower must be below"),
        (lambda: stats.stl([1, 2], 4, seasonal_window=8), "must be odd"),
        (lambda: stats.adf([1, 2], trend="ct"), "trend must be one of"),
        (lambda: stats.adf([1, 2], lags=1, max_lags=2), "max_lags bounds a search"),
        (lambda: stats.ndiffs([1, 2], alpha=5), "alpha must be"),
        (lambda: stats.correlogram([1, 2], 1, level=95), "such as 0.95"),
        (lambda: stats.acf(3.0, 1), "y must have shape"),
        (lambda: stats.rmse([1, 2], [[1], [2]]), "forecast must have actual's 2 steps"),
    ],
)
def test_wrong_options_are_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_inverse_box_cox_derivative_at_power_zero(x64):
    slope = jax.grad(lambda power: stats.inverse_box_cox([2.0], power)[0])(0.0)
    assert slope == pytest.approx(-2 * np.exp(2))


def test_a_dict_is_refused_as_data_by_name():
    with pytest.raises(TypeError, match="y must be a rectangular array"):
        stats.acf({"a": np.ones(5)}, 1)
