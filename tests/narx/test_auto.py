"""`narx.auto`. A search takes seconds, so the tests share one panel of 256 steps."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import jts
from examples import system_identification as example
from jts import Status, narx
from jts.narx import _auto, _record
from jts.narx._candidates import Candidate
from jts.narx._record import Problem, Record, Sampling, _detect_bounds, _take_sample
from jts.narx._search import Search
from tests.narx.systems import KEY, rmse, simulate_saturating

pytestmark = pytest.mark.optimized
STEPS, DEAD_TIME = 256, 12


def simulate_delayed(seed, sensor=0.0):
    """A linear system with a dead time, in large units and with an offset."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=STEPS)
    y = lfilter([0] * DEAD_TIME + [1], [1, -0.7], x) + sensor * rng.normal(size=STEPS)
    return 1e6 * y + 1e8, 1e-3 * x


@pytest.fixture(scope="module")
def fit():
    nonlinear = simulate_saturating(0, STEPS, sensor=0.1)
    y, x = np.stack([nonlinear, simulate_delayed(0, 0.1), *[nonlinear] * 3], 1)
    y[0, ::17], x[0, 100] = np.nan, np.nan
    y[2, 9], y[3], y[4, :-8] = np.inf, 4.1, np.nan
    with pytest.warns(jts.SeriesWarning, match="jts.narx.auto: 3 of 5"):
        return narx.auto(y[..., None], x[..., None], key=KEY)


def test_a_network_simulates_a_nonlinear_system_from_noisy_data_with_gaps(fit):
    y, x = simulate_saturating(1, STEPS)
    assert fit.width[0] > 0 and fit.validation_error[0] < fit.linear_validation_error[0] / 2
    assert rmse(narx.simulate(fit[0], y[:50], x), y) < 0.06
    assert_allclose(fit.noise_std[0], 0.1, rtol=0.2)


def test_a_dead_time_is_found_in_any_units(fit):
    y, x = simulate_delayed(1)
    assert rmse(narx.simulate(fit[1], y[:50], x), y) < 0.05e6
    assert fit.validation_error[1] <= fit.linear_validation_error[1]
    assert_allclose(fit[1].get_parameters()[f"x_lag{DEAD_TIME}"], 1e9, rtol=0.05)
    assert "validation RMSE" in jts.summary(fit[1])


def test_bad_series_fail_alone(fit):
    assert_array_equal(fit.status, [0, 0, Status.INVALID, Status.CONSTANT, Status.TOO_SHORT])
    y, x = simulate_saturating(1, STEPS)
    predicted = narx.predict(fit, y, x)[:, 50:]
    assert_array_equal(predicted[3], 4.1)
    assert np.isnan(predicted[[2, 4]]).all() and fit.noise_std[3] == 0


def test_the_reported_noise_is_that_of_the_returned_model(fit):
    y, x = simulate_delayed(0, 0.1)
    model = fit[1].model
    one_step = rmse(narx.predict(model, y, x), y) * np.sqrt(model.nobs / (model.dof + 1))
    assert_allclose(model.noise_std, one_step, rtol=0.03)


def test_only_a_level_that_the_output_returns_to_is_a_bound():
    wave = np.sin(np.arange(200) / 5.1)
    at_rest = np.r_[np.zeros(50), 2 + wave[50:]]
    columns = [wave.clip(None, 0.8), wave.clip(-0.5), wave, at_rest, np.round(3 * wave)]
    expected = np.tile([[-np.inf], [np.inf]], 5)
    expected[1, 0], expected[0, 1] = 0.8, -0.5
    assert_allclose(jax.jit(_detect_bounds)(np.column_stack(columns)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("padding", "expected_starts"), [(0, [0, 250, 600, 750]), (805, [805, 855, 905, 955])]
)
def test_a_sample_has_spaced_segments_and_peaks_and_marks_their_starts(padding, expected_starts):
    time = np.arange(1024)
    y = np.where(time < padding, np.nan, time)[:, None]
    y[1005:], amplitude = np.nan, np.isin(time, [20, 610]).astype(float)
    take_sample = jax.jit(_take_sample, static_argnums=2)
    sample = take_sample(Record(y, None, time), amplitude, Sampling(200, 4, 2))
    values = np.asarray(sample.y[:, 0])
    assert_array_equal(values, np.add.outer(expected_starts, np.arange(50)).ravel())
    assert_array_equal(sample.position[1:] == 0, np.diff(values) != 1)


def test_a_network_is_selected_only_if_it_beats_the_best_linear_model():
    def build_candidates(errors, first_index):
        errors = np.array(errors, float)[..., None]
        indices = first_index + np.arange(errors.shape[1])[:, None] + 0 * errors.astype(bool)
        return Candidate(*[indices] * 10)._replace(validation_error=errors)

    linear = build_candidates([[9, 8], [1, 2]], 0)
    networks = build_candidates([[1.2, 2, 1], [0.99, np.nan, 3]], 2)
    search = Search(Problem(None, None, None, np.zeros(2), None, None), *[None] * 6)
    best, best_linear = search.select_best(linear, [networks])
    assert best.structure.ravel().tolist() == [4, 0]
    assert best_linear.structure.ravel().tolist() == [1, 0]


@pytest.mark.slow
def test_only_the_long_series_of_a_panel_get_the_wide_network(monkeypatch):
    samplings = Sampling(128, 4, 4), Sampling(256, 4, 2), Sampling(512, 4, 2)
    for module in (_auto, _record):
        monkeypatch.setattr(module, "SAMPLINGS", samplings)
    y, x = (np.tile(data, (4, 1)) for data in simulate_saturating(0, 384, sensor=0.01))
    y[1, :-200], y[2, :-128], y[3, 5] = np.nan, np.nan, np.inf
    with pytest.warns(jts.SeriesWarning, match="1 of 4"):
        fit = narx.auto(y[..., None], x[..., None], key=KEY)
    assert fit.width[0] == fit.width[1] == 16 and 0 < fit.width[2] <= 8
    assert_allclose(fit.nobs[:3], [384, 200, 128], atol=50)
    assert (fit.validation_error[:3] < fit.linear_validation_error[:3]).all()
    y, x = simulate_saturating(1, STEPS)
    assert all(rmse(narx.simulate(fit[index], y[:50], x), y) < 0.1 for index in range(3))
    traced = jax.eval_shape(narx.auto, np.zeros(384, np.float32), np.zeros(384, np.float32))
    assert traced.objective.dtype == np.float32


@pytest.mark.slow
def test_a_traced_search_pools_experiments_with_two_outputs_and_no_input():
    angles = np.array([[0.0], [2.0]]) + 0.4 * np.arange(40)
    y = 0.97 ** np.arange(40)[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1)
    fit = jax.jit(lambda y: narx.auto(y, key=KEY, pool=True))(y)
    assert fit.status == Status.OK and fit.objective.dtype == np.float32
    assert_allclose(narx.simulate(fit, y[1, :10], steps=30), y[1], atol=1e-2)


@pytest.mark.slow
def test_tables_take_it_as_a_fitting_function():
    y = np.tile([10.0, 14, 7, 12, 9, 20], 10) + 0.1 * np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"unique_id": "a", "ds": np.arange(60), "y": y})
    result = jts.frames.forecast(table, 6, model=narx.auto, period=6)
    assert_allclose(result["forecast"], [10, 14, 7, 12, 9, 20], atol=0.4)


@pytest.mark.slow
def test_cascaded_tanks(data_dir):
    training, test = example.read_tanks(data_dir)
    assert example.compute_simulation_rmse(narx.auto(*training, key=KEY), *test) <= 0.4


@pytest.mark.slow
def test_a_long_record_of_a_resonant_system():
    rng = np.random.default_rng(10)
    training, test = (example.simulate_oscillator(rng, steps) for steps in (100_000, 10_000))
    fit = narx.auto(*training, key=KEY)
    assert example.compute_simulation_rmse(fit, *test) < 1.5e-3 * test[0].std()
    larger = example.simulate_oscillator(rng, 10_000, force_std=1.4)
    assert example.compute_simulation_rmse(fit, *larger) < 0.03 * larger[0].std()
