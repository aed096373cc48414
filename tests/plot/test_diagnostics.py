import numpy as np
import pytest
import scipy.stats
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa import stattools

import jts
from jts import plot


def test_a_correlogram_draws_the_correlations_and_their_bands(small):
    acf, pacf = plot.correlogram(small["A"])
    expected = stattools.acf(small["A"], nlags=17)
    bartlett = np.sqrt(1 + 2 * np.sum(expected[1:-1] ** 2))
    assert acf.lines[-1].get_xdata().tolist() == list(range(1, 18))
    np.testing.assert_allclose(acf.lines[-1].get_ydata(), expected[1:])
    np.testing.assert_allclose(
        pacf.lines[-1].get_ydata(), stattools.pacf(small["A"], 17, "ldb")[1:]
    )
    tops = [ax.collections[0].get_paths()[0].vertices[:, 1].max() for ax in (acf, pacf)]
    np.testing.assert_allclose(tops, np.array([bartlett, 1]) * 1.959964 / 60**0.5, 1e-6)

    acf, _ = plot.correlogram(jts.stats.correlogram(small["A"], 17), 12, period=4)
    assert len(acf.lines[-1].get_xdata()) == 12 and not np.any(acf.get_xticks() % 4)


def test_the_residual_check_skips_missing_values(small):
    e = small["e"]
    series, acf, histogram, quantiles = plot.residuals(np.append(np.nan, e), 17, fitted=2)
    np.testing.assert_array_equal(series.lines[-1].get_ydata()[1:], e)
    white = acorr_ljungbox(e, [17], model_df=2)["lb_pvalue"].item()
    assert acf.get_title() == f"ACF, Ljung-Box p = {white:.3f}"
    assert quantiles.get_title() == f"Q-Q, Jarque-Bera p = {scipy.stats.jarque_bera(e).pvalue:.3f}"
    assert sum(bar.get_width() * bar.get_height() for bar in histogram.patches) == pytest.approx(1)
    scores = scipy.stats.norm.ppf(np.arange(0.5, 60) / 60)
    np.testing.assert_allclose(quantiles.lines[0].get_xydata().T, [scores, np.sort(e)])


@pytest.mark.parametrize("value", [0.0, 1e20])
def test_constant_residuals_get_no_verdict(value):
    with pytest.warns(jts.SeriesWarning, match="CONSTANT") as caught:
        axes = plot.residuals(np.full(60, value))
    assert len(caught) == 1 and [ax.get_title() for ax in axes[1::2]] == ["ACF", "Q-Q"]


def test_roots_are_drawn_inverted():
    ax = plot.roots(jts.sarima.SARIMA(ar=[0, -0.25], ma=[0.4, 0]))
    points = {line.get_label(): line.get_xydata() for line in ax.lines}
    np.testing.assert_allclose(np.sort(points["AR"], 0), [[0, -0.5], [0, 0.5]], atol=1e-12)
    np.testing.assert_allclose(points["MA"], [[-0.4, 0]])
    assert plot.roots(jts.sarima.SARIMA(ar=[2.0])).get_xlim()[1] > 2
    assert plot.roots(jts.sarima.SARIMA()).get_legend() is None


def test_wrong_input_is_refused():
    with pytest.raises(ValueError, match=r"fit\[i\]"):
        plot.roots(jts.sarima.SARIMA(ar=[[0.5], [0.2]]))
    with pytest.raises(ValueError, match="at least 2 values"):
        plot.residuals([np.nan, 1.0])
    with pytest.raises(TypeError, match="its fit with y="):
        plot.residuals(jts.Fit(None, 0, 0, 0))
