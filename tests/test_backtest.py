import functools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, stats
from jts._backtest import _batches


def fit_mean(y, x=None):
    return np.nanmean(y, -1)


def mean_plus_last(mean, y, horizon):
    return (mean + y[:, -1])[:, None] + np.arange(horizon)


@pytest.fixture
def y():
    return np.random.default_rng(0).normal(size=(2, 3, 30))


@pytest.mark.parametrize("batch_bytes", [1, 800, 1 << 26])
@pytest.mark.parametrize("window", [None, 8, 100])
@pytest.mark.parametrize("refit, every", [(True, 1), (False, 5), (2, 2)])
def test_it_equals_a_loop_over_origins(y, refit, every, window, batch_bytes, monkeypatch):
    monkeypatch.setattr(_batches, "_BATCH_BYTES", batch_bytes)
    options = {"origins": 5, "step": 3, "window": window, "refit": refit}
    result = jts.backtest(fit_mean, mean_plus_last, y, 4, **options)
    assert result.origins.tolist() == [14, 17, 20, 23, 26]
    for i, origin in enumerate(result.origins):
        if i % every == 0:
            mean = y[..., :origin][..., -(window or origin) :].mean(-1)
        expected = (mean + y[..., origin - 1])[..., None] + np.arange(4)
        assert_allclose(result.forecast.mean[..., i, :], expected)
        assert_array_equal(result.actual[..., i, :], y[..., origin : origin + 4])
    assert stats.mase(result.actual, result.forecast.mean, result.history).shape == (2, 3, 5)
    assert_array_equal(result.history[..., 0, :], y[..., :14])


def test_nothing_after_an_origin_reaches_its_fit():
    time, calls = np.arange(20.0), []

    def fit(y, x):
        calls.append((np.nanmax(y, 1).tolist(), np.nanmax(x, (1, 2)).tolist()))
        y[:] = 0

    def forecast(model, y, horizon, x, x_future):
        assert_array_equal(x[..., 0], y)
        return x_future[..., 0]

    result = jts.backtest(fit, forecast, time, 2, origins=[5, 9, 18], x=time)
    assert calls == [([4, 8, 17], [4, 8, 17])]
    assert_array_equal(result.forecast.mean, result.actual)
    assert_array_equal(time, np.arange(20))


def test_a_fit_that_returns_no_statuses_keeps_its_own_warning():
    def fit(y):
        return jts.stats.acf(y, 1)

    with pytest.warns(jts.SeriesWarning, match="jts.stats.acf"):
        jts.backtest(fit, lambda model, y, horizon: y[:, -1:], np.ones(6), 1, origins=2)


def test_statuses_are_reported_once_by_series_and_origin():
    def fit(y):
        short = np.isfinite(y).sum(1) < 3
        jts.stats.acf(np.ones(5), 1)  # This would warn, by row.
        return jts.Fit(y[:, -1], 0 * short, np.where(short, Status.TOO_SHORT, 0), 0 * short)

    def forecast(last, y, horizon):
        return jts.Forecast.normal(last[:, None], np.ones((len(y), 1)), box_cox=np.ones(1))

    panel = jts.stack([[1, 2, 3, np.nan, 5], [3, 4, 5, 6]])
    with pytest.warns(jts.SeriesWarning, match=r"TOO_SHORT \(1, at \(1, 0\)") as caught:
        result = jts.backtest(fit, forecast, panel, 1, origins=2)
    assert len(caught) == 1
    assert result.status.tolist() == [[0, Status.INVALID], [Status.TOO_SHORT, 0]]
    assert result.forecast.interval()[0].shape == (2, 2, 1)


def test_multivariate_series_and_origins_near_the_end(y):
    y = y.swapaxes(1, 2)
    naive = lambda _, y, horizon: np.repeat(y[:, -1:], horizon, 1)  # noqa: E731
    result = jts.backtest(lambda y: None, naive, y, 2, origins=[10, 29], multivariate=True)
    assert_array_equal(result.forecast.mean[:, :, 1], y[:, [9, 28]])
    assert_array_equal(result.actual[:, 1, 0], y[:, 29])
    assert np.isnan(result.actual[:, 1, 1]).all()


def test_it_runs_under_jit(y):
    def run(y):
        return jts.backtest(lambda y: jnp.nanmean(y, -1), mean_plus_last, y, 4, refit=False)

    expected = jts.backtest(fit_mean, mean_plus_last, y, 4, refit=False)
    assert_allclose(jax.jit(run)(y).forecast.mean, expected.forecast.mean, atol=1e-5)


def test_memory_does_not_grow_with_origins_times_length(monkeypatch):
    monkeypatch.setattr(_batches, "_BATCH_BYTES", 1 << 18)
    tracemalloc.start()
    jts.backtest(fit_mean, mean_plus_last, np.ones(3000), 1, origins=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 2000 * 8 / 10


@pytest.mark.parametrize(
    "options, message",
    [
        ({"origins": 9}, "need series of 37 steps"),
        ({"origins": [9, 5]}, "rising integers from 1 to 30"),
        ({"origins": [28], "x": np.ones(30)}, "from 1 to 26"),
        ({"origins": [5], "step": 2}, "leave it out"),
        ({"x": np.ones((34, 1))}, "y's 30 times"),
        ({"window": 0}, "window must be at least 1"),
        ({"forecast": lambda mean, y, horizon: mean}, r"\(rows, horizon\)"),
        ({"fit": np.nanmean, "refit": False}, "first axis"),
        ({"fit": lambda y: jts.Fit(0.0, 0.0, np.int32(0), 0)}, "rows separately"),
    ],
)
def test_wrong_options_are_refused_by_name(y, options, message):
    with pytest.raises(ValueError, match=message):
        jts.backtest(**{"fit": fit_mean, "forecast": mean_plus_last, **options}, y=y, horizon=4)


@pytest.mark.parametrize("refit", [True, False])
def test_sarima_with_a_regressor_equals_separate_fits(small, refit):
    from jts import sarima

    y, x = small["A"] + 2 * small["x1"], small["x1"][:, None]
    fit = functools.partial(sarima.fit, order=(1, 0, 0))
    result = jts.backtest(fit, sarima.forecast, y, 3, origins=[50, 57], refit=refit, x=x)
    for i, origin in enumerate(result.origins):
        end = origin if refit else 50
        model = fit(y[:end], x=x[:end]).model
        alone = sarima.forecast(model, y[:origin], 3, x=x[:origin], x_future=x[origin : origin + 3])
        assert_allclose(result.forecast[i].interval(), alone.interval(), rtol=1e-6)


def test_an_intervention_is_refused_because_its_index_would_move():
    def fit(y):
        return jts.dlm.Level() + jts.dlm.Intervention(3)

    with pytest.raises(ValueError, match="Intervention counts steps"):
        jts.backtest(fit, jts.dlm.forecast, np.arange(9.0), 1)


@pytest.mark.filterwarnings("ignore::jts.SeriesWarning")
def test_windows_of_one_step_are_not_read_as_a_column_vector():
    result = jts.backtest(jts.baselines.fit_naive, jts.forecast, np.arange(10.0), 1, window=1)
    assert_array_equal(result.forecast.mean.ravel(), [6, 7, 8])


def test_wide_windows_equal_slices():
    y = np.arange(300.0)
    naive = lambda total, y, horizon, x, x_future: total[:, None] + x_future[..., 0]  # noqa: E731
    options = {"origins": [50, 170], "window": 150, "x": 2 * y}
    result = jts.backtest(lambda y, x: np.nansum(y, 1), naive, y, 130, **options)
    expected = [y[:50].sum() + 2 * y[50:180], y[20:170].sum() + 2 * y[170:]]
    assert_array_equal(result.forecast.mean, expected)


def test_an_absent_row_fails_alone():
    y, x = np.arange(10.0), np.arange(10.0)
    y[8] = x[8] = np.nan
    result = jts.backtest(fit_mean, lambda *_, x, x_future: x_future[..., 0], y, 3, origins=1, x=x)
    assert result.status.tolist() == [Status.OK]
    assert (result.forecast.status == Status.OK).tolist() == [[True, False, True]]


@pytest.mark.parametrize("refit", [True, False])
def test_padding_is_not_elapsed_time_for_a_kalman_model(refit):
    # The state is 8 at the first step and halves at each one, whatever is observed.
    start = {"initial_mean": [8.0], "initial_cov": [[0.0]]}
    model = jts.kalman.StateSpace([[0.5]], [[0.0]], [[1.0]], [[1.0]], **start)

    def forecast(_, y, horizon):
        return jts.kalman.forecast(model, y, horizon)

    y = jts.stack([np.ones(5), np.ones(4)])
    result = jts.backtest(fit_mean, forecast, y, 1, origins=2, refit=refit)
    assert_allclose(result.forecast.mean[..., 0], [[1, 0.5], [2, 1]])


def test_padding_is_not_elapsed_time_for_an_hmm():
    # The states alternate from the first, and the emissions do not tell them apart.
    model = jts.hmm.HMM([1.0, 0], [[0, 1.0], [1, 0]], jts.hmm.Gaussian([0.0, 0.0], 1.0))

    def forecast(_, y, horizon):
        return jts.hmm.filter(model, y[..., None])[:, -1, :1]

    result = jts.backtest(fit_mean, forecast, np.ones(6), 1)
    assert_allclose(result.forecast.mean.ravel(), [1, 0, 1])


def test_a_dlm_runs_its_origins_in_one_batch():
    shapes = []

    def forecast(_, y, horizon):
        shapes.append(y.shape)
        return jts.dlm.forecast(jts.dlm.Trend() + jts.dlm.Noise(), y, horizon)

    result = jts.backtest(fit_mean, forecast, np.arange(9.0), 1)
    assert_allclose(result.forecast.mean.ravel(), [6, 7, 8])
    assert shapes == [(3, 8)]


def test_narx_takes_a_one_dimensional_series():
    x = np.random.default_rng(0).uniform(size=40)
    key = jax.random.key(0)
    fit = functools.partial(jts.narx.fit, y_lags=[1], x_lags=[0], hidden=[], restarts=0, key=key)
    forecast = functools.partial(jts.narx.forecast, key=key, paths=10)
    result = jts.backtest(fit, forecast, x.cumsum(), 2, origins=2, x=x)
    assert_allclose(result.forecast.mean, x.cumsum()[-4:].reshape(2, 2), atol=1e-3)
