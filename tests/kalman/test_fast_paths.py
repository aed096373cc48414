"""Each fast path is taken when it should be, and equals the general one or the dense Gaussian."""

import dataclasses

import jax
import numpy as np
import scipy.linalg
from numpy.testing import assert_allclose

from jts import kalman
from jts.kalman._panel import build_panel
from jts.kalman._records import record_nothing
from jts.kalman._steady_state import record_steady_loglik, schedule
from jts.kalman._steady_state.riccati import solve_riccati
from jts.kalman._system import build_system
from jts.kalman.engine import GaplessStateSpace
from tests.kalman.dense import Joint, random_case

# The tests of long series use one shape, and so share their compilations.
MODEL, LONG_Y, _ = random_case(2, 2, 2, "diffuse", steps=2101, missing_rate=0)
MODEL = dataclasses.replace(MODEL, transition_input=None, observation_input=None)


def build_varying(model):
    """The same model, in a form that only the general path takes."""
    noise = model.observation_cov + np.zeros((len(LONG_Y), 1, 1))
    return dataclasses.replace(model, observation_cov=None, observation_cov_t=noise)


def run_steady_route(model, y):
    panel = build_panel(model, y, None, None).pad_to_bucket()
    with jax.enable_x64(True):
        return panel.collect(record_steady_loglik, split_vague=False)


def test_steady_likelihood(compilations):
    assert run_steady_route(MODEL, LONG_Y)["is_accurate"]
    kalman.loglik(MODEL, LONG_Y)
    terms = np.cumsum(kalman.loglik(build_varying(MODEL), LONG_Y, per_step=True))
    compilations.clear()
    for steps in (2101, 2100, 2050):
        assert_allclose(kalman.loglik(MODEL, LONG_Y[:steps]), terms[steps - 1], rtol=1e-12)
    assert not compilations


def test_steady_likelihood_falls_back_where_it_is_inaccurate():
    trend = dataclasses.replace(MODEL, transition=[[1, 1], [0, 1]])
    fixed_slope = dataclasses.replace(trend, transition_cov=np.diag([1.0, 0]))
    for model, y in ((fixed_slope, LONG_Y), (trend, LONG_Y + 1e8 * trend.observation[:, 0])):
        assert not run_steady_route(model, y)["is_accurate"]
        assert_allclose(
            kalman.loglik(model, y), kalman.filter(build_varying(model), y).loglik, rtol=1e-9
        )


def scale_leaves(model, size):
    """Scaling keeps each covariance valid."""
    leaves, structure = jax.tree.flatten(model)
    rates = np.random.default_rng(0).normal(size=len(leaves)) / 10
    return structure.unflatten([a * (1 + size * b) for a, b in zip(leaves, rates, strict=True)])


def compute_dense_slope(model, panel):
    joints = [Joint(scale_leaves(model, size), panel.shape[1]) for size in (-1e-4, 1e-4)]
    low, high = (sum(joint.condition(y)[0] for y in panel) for joint in joints)
    return (high - low) / 2e-4


def test_steady_gradient_of_a_batch_with_and_without_a_missing_value(x64):
    model = GaplessStateSpace(**vars(MODEL))
    # Two distinct series keep the dense reference cheap.
    series = LONG_Y[:74].reshape(2, 37, 2)
    incomplete = np.where(np.arange(37)[:, None] == [5, -1], np.nan, series)
    slope = jax.jit(jax.grad(lambda size, y: kalman.loglik(scale_leaves(model, size), y).sum()))
    for y in (series, incomplete):
        expected = 32 * compute_dense_slope(model, y)
        assert_allclose(slope(0.0, np.tile(y, (32, 1, 1))), expected, rtol=1e-6)


def test_two_derivatives_of_the_steady_covariance(x64):
    def solve_by_scipy(size):
        m = scale_leaves(MODEL, size)
        matrices = m.transition.T, m.observation.T, m.transition_cov, m.observation_cov
        return scipy.linalg.solve_discrete_are(*matrices)

    def compute_total(size):
        step = build_system(scale_leaves(MODEL, size), LONG_Y[:1, :, None], None, None).get_step(0)
        return solve_riccati(middle, step, 12).sum()

    low, middle, high = map(solve_by_scipy, (-1e-3, 0, 1e-3))
    actual = jax.jit(lambda size: jax.jvp(jax.grad(compute_total), (size,), (1.0,)))(0.0)
    expected = (high - low).sum() / 2e-3, (high - 2 * middle + low).sum() / 1e-6
    assert_allclose(actual, expected, rtol=1e-5)


def test_segments_around_a_missing_value(monkeypatch):
    monkeypatch.setattr(schedule, "_choose_lengths", lambda panel: (64, 512))
    y = LONG_Y.copy()
    y[1000, 1] = np.nan
    panel = build_panel(MODEL, y, None, None)
    assert schedule.can_segment(panel)
    segments = schedule.filter_segments(panel, record_nothing)[1]
    is_steady = [segment.predictions is not None for segment in segments]
    assert is_steady[-1] and np.count_nonzero(np.diff(is_steady)) == 3
    varying = build_varying(MODEL)
    filtered, expected = kalman.filter(MODEL, y), kalman.filter(varying, y)
    assert_allclose(filtered.loglik, expected.loglik, rtol=1e-12)
    actual = *filtered[:5], *kalman.smooth(MODEL, y)
    for pair in zip(actual, (*expected[:5], *kalman.smooth(varying, y)), strict=True):
        assert_allclose(*pair, rtol=1e-9, atol=1e-9)


def test_series_as_columns():
    model, y, x = random_case(1, 3, 2, "diffuse")
    panel = y + np.random.default_rng(0).normal(size=(2, 5, *y.shape))
    assert build_panel(model, panel, x, None).shared_shape == (2, 5)
    joint, filtered = Joint(model, len(y), x), kalman.filter(model, panel, x)
    mean, cov, *_ = joint.given(panel[1, 3])
    assert_allclose(filtered.loglik[1, 3], joint.condition(panel[1, 3])[0], rtol=1e-9)
    actual = filtered.mean[1, 3, -1], *(part[1, 3] for part in kalman.smooth(model, panel, x))
    for pair in zip(actual, (mean[-1], mean, cov), strict=True):
        assert_allclose(*pair, rtol=1e-9, atol=1e-9)


def test_many_columns_reuse_a_converged_gain_until_a_value_is_missing():
    rng = np.random.default_rng(0)
    model = kalman.StateSpace(0.5 * np.eye(2), np.eye(2), rng.normal(size=(7, 2)), np.eye(7))
    panel = rng.normal(size=(20, 40, 7))
    panel[:, 25, 3] = np.nan
    smoothed = kalman.smooth(model, panel)
    mean, cov, *_ = Joint(model, 40).given(panel[-1])
    assert_allclose(smoothed.mean[-1], mean, atol=1e-10)
    assert_allclose(smoothed.cov[-1], cov, atol=1e-10)


def test_the_parallel_float32_smoother_is_repeatable_and_has_no_library_reduction():
    rng = np.random.default_rng(0)
    transition, loadings = 0.9 * np.eye(4, k=1) + 0.1 * np.eye(4), rng.normal(size=(2, 4))
    model = kalman.StateSpace(transition, np.eye(4), loadings, np.eye(2), start="stationary")
    y = rng.normal(size=(16, 128, 2))
    compiled = jax.jit(lambda y: kalman.smooth(model, y, parallel=True).mean).lower(y).compile()
    fusions = [line for line in compiled.as_text().splitlines() if "__ynn_fusion" in line]
    assert jax.__version_info__ >= (0, 11) or not any("reduce" in line for line in fusions)
    expected = kalman.smooth(model, y).mean
    for _ in range(8):
        assert_allclose(compiled(y), expected, atol=1e-4)
        plain = kalman.smooth(model, y, parallel=True, dtype=np.float32).mean
        assert_allclose(plain, expected, atol=1e-4)


def test_nearby_lengths_and_horizons_share_a_compilation(compilations):
    walk, key = kalman.StateSpace([[1.0]], [[1.0]], [[1.0]], [[0.0]]), jax.random.key(0)
    kalman.forecast(walk, np.arange(33.0), 17)
    short = kalman.simulate(walk, 33, key=key)
    compilations.clear()
    forecast, long = kalman.forecast(walk, np.arange(40.0), 20), kalman.simulate(walk, 40, key=key)
    assert not compilations
    assert_allclose([forecast.mean[:, 0], forecast.variance[:, 0]], [[39] * 20, range(1, 21)])
    assert_allclose(long.y[:33], short.y)
