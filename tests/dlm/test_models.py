"""Components against dense Gaussians and their textbook twins."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import dlm, kalman
from jts.dlm._differenced_smoother import choose_smoother_routes
from jts.kalman.engine import MIN_BANDED_STATES
from tests.kalman.dense import Joint

RNG = np.random.default_rng(0)
Y = RNG.normal(size=32).cumsum()
X = RNG.normal(size=(36, 2))
GAPPED = np.where(np.isin(np.arange(32), [1, 9, 10, 31]), np.nan, Y)
FULL_MODEL = (
    dlm.Trend(0.3, 0.01, damping=0.8)
    + dlm.Seasonal(3, 0.1)
    + dlm.Seasonal(7.5, 0.02, harmonics=1)
    + dlm.Cycle(9, 0.2, damping=0.7)
    + dlm.AR(2, 0.4, coefficients=[0.5, -0.2])
    + dlm.Regression()
    + dlm.Regression(variance=0.05, name="drifting")
    + dlm.Intervention(20)
    + dlm.Seasonal(5, 0.05)
    + dlm.Noise(0.5)
)


def test_all_components_together_equals_the_dense_gaussian():
    joint = Joint(FULL_MODEL.state_space(X), 36)
    extended = np.append(GAPPED, [np.nan] * 4)[:, None]
    means, covs, predictions, variances = joint.given(extended)
    assert_allclose(
        dlm.loglik(FULL_MODEL, GAPPED, X[:32]), joint.condition(extended)[0], rtol=1e-10
    )
    forecast = dlm.forecast(FULL_MODEL, GAPPED, 4, x=X[:32], x_future=X[32:])
    assert_allclose(forecast.mean, predictions[32:, 0], atol=1e-8)
    assert_allclose(forecast.variance, variances[32:, 0], atol=1e-8)

    parts = dlm.decompose(FULL_MODEL, GAPPED, X[:32])
    assert tuple(parts) == FULL_MODEL.names
    assert_allclose(sum(part.mean for part in parts.values()), predictions[:32, 0], atol=1e-8)
    i = FULL_MODEL.slices["drifting"].start
    assert_allclose(parts["drifting"].mean, means[:32, i] * X[:32, 1], atol=1e-8)
    assert_allclose(parts["drifting"].variance, covs[:32, i, i] * X[:32, 1] ** 2, atol=1e-8)
    assert_allclose(parts["trend"].mean, means[:32, 0], atol=1e-8)
    assert (parts["noise"].mean[9], parts["noise"].variance[9]) == (0, 0.5)
    assert_allclose(dlm.states(FULL_MODEL, GAPPED, X[:32])["trend"].mean, means[:32, :2], atol=1e-8)


def test_blocks_are_the_textbook_ones():
    form = FULL_MODEL.state_space(X)
    c, s = np.cos(2 * np.pi / 9), np.sin(2 * np.pi / 9)
    expected = {
        "trend": ([[1, 1], [0, 0.8]], [0.3, 0.01], [1, 0]),
        "seasonal": ([[-1, -1], [1, 0]], [0.1, 0], [1, 0]),
        "cycle": (0.7 * np.array([[c, s], [-s, c]]), [0.2, 0.2], [1, 0]),
        "ar": ([[0.5, -0.2], [1, 0]], [0.4, 0], [1, 0]),
        "drifting": ([[1]], [0.05], [X[20, 1]]),
    }
    for name, (transition, variances, loadings) in expected.items():
        block = FULL_MODEL.slices[name]
        assert_allclose(form.transition[block, block], transition)
        assert_allclose(form.transition_cov[block, block], np.diag(variances))
        assert_allclose(form.observation_t[20, 0, block], loadings)
    assert form.starts.count("stationary") == 4
    events = dlm.Intervention(1) + dlm.Intervention(-3, "pulse") + dlm.Intervention(2, "slope")
    columns = (events + dlm.Noise()).state_space(steps=4).observation_t[:, 0]
    assert columns.T.tolist() == [[0, 1, 1, 1], [0, 1, 0, 0], [0, 0, 1, 2]]


def test_fixed_polynomials_and_fractional_seasons_are_continued_exactly():
    t = np.arange(36.0)
    y = 2 + t - 0.1 * t**2 + np.sin(4 * np.pi * t / 7.3 + 1)
    model = dlm.Trend(0, 0, degree=2, higher_variances=0) + dlm.Seasonal(7.3, 0, harmonics=2)
    assert_allclose(dlm.forecast(model + dlm.Noise(), y[:32], 4).mean, y[32:], atol=1e-8)


def test_a_local_level_scores_like_its_arima_twin():
    theta, sigma2 = -0.4, 1.3
    model = dlm.Level((1 + theta) ** 2 * sigma2) + dlm.Noise(-theta * sigma2)
    cov = sigma2 * ((1 + theta**2) * np.eye(31) + theta * (np.eye(31, k=1) + np.eye(31, k=-1)))
    w = np.diff(Y)
    expected = -(np.linalg.slogdet(2 * np.pi * cov)[1] + w @ np.linalg.solve(cov, w)) / 2
    assert_allclose(dlm.loglik(model, Y), expected, rtol=1e-12)
    assert_allclose(kalman.loglik(model.state_space(), Y), expected, rtol=1e-12)
    # Single precision under jit, with a level that would swamp it, and a gradient.
    value, slopes = jax.jit(jax.value_and_grad(lambda m: dlm.loglik(m, Y + 1e7)))(model)
    assert_allclose(value, expected, rtol=1e-5)
    perturbed = dlm.Level(model["level"].variance + 1e-6) + model["noise"]
    assert_allclose(
        slopes["level"].variance, (dlm.loglik(perturbed, Y) - expected) / 1e-6, rtol=1e-3
    )


def test_a_long_series_scores_the_same_with_and_without_padding():
    model, y = dlm.Level(0.1) + dlm.Noise(), np.resize(Y, 2100)
    padded = np.append(np.nan, y)
    assert_allclose(dlm.loglik(model, y), dlm.loglik(model, padded), rtol=1e-12)


def test_a_long_series_scores_the_same_under_jit_with_padding_or_a_gap(x64):
    model, y = dlm.Trend(0.1, 0.01, damping=0.9) + dlm.Noise(), np.resize(Y, (3, 2100))
    y[1, :5], y[2, 900] = np.nan, np.nan
    compute_loglik = jax.jit(dlm.loglik)
    assert_allclose([compute_loglik(model, row) for row in y], dlm.loglik(model, y), rtol=1e-10)


def test_a_long_series_with_a_missing_value_is_predicted_the_same_with_and_without_padding():
    model, y = dlm.Trend(0.1, 0.01) + dlm.Noise(), np.resize(Y, (2, 13_000))
    y[1, 9000] = np.nan
    padded = np.pad(y, ((0, 0), (1, 0)), constant_values=np.nan)
    assert_allclose(dlm.residuals(model, y), dlm.residuals(model, padded)[:, 1:], atol=1e-9)
    bare, expected = dlm.forecast(model, y, 3), dlm.forecast(model, padded, 3)
    assert_allclose([bare.mean, bare.variance], [expected.mean, expected.variance], rtol=1e-9)


def test_the_gradient_of_a_banded_model_equals_that_of_the_dense_gaussian(x64):
    assert FULL_MODEL.state_space(X).num_states >= MIN_BANDED_STATES
    leaves, structure = jax.tree.flatten(FULL_MODEL)
    changes = [
        leaf * np.random.default_rng(i).normal(size=leaf.shape) for i, leaf in enumerate(leaves)
    ]

    def compute_dense_loglik(size):
        model = structure.unflatten([a + size * b for a, b in zip(leaves, changes, strict=True)])
        state_space = jax.tree.map(np.asarray, model.state_space(X[:32]))
        return Joint(state_space, 32).condition(GAPPED[:, None])[0]

    gradient = jax.tree.leaves(jax.grad(dlm.loglik)(FULL_MODEL, GAPPED, X[:32]))
    slope = sum(np.sum(a * b) for a, b in zip(jax.device_get(gradient), changes, strict=True))
    assert_allclose(slope, (compute_dense_loglik(1e-5) - compute_dense_loglik(-1e-5)) / 2e-5, 1e-7)


def test_a_missing_regressor_leaves_only_its_own_component_unknown():
    x = np.where(np.arange(32) == 5, np.nan, X[:32, 0])
    parts = dlm.decompose(dlm.Level() + dlm.Regression() + dlm.Noise(), Y, x)
    assert np.flatnonzero(np.isnan(parts["regression"].mean)).tolist() == [5]
    assert np.isfinite(parts["level"].mean).all()


def test_an_even_period_is_diffuse_for_four_steps():
    model = dlm.Level() + dlm.Seasonal(4, trigonometric=True) + dlm.Noise()
    assert model.state_space().num_states == 4
    assert np.flatnonzero(np.isnan(dlm.residuals(model, Y))).tolist() == [0, 1, 2, 3]


def test_padding_and_batches_of_models_change_nothing():
    model = dlm.Trend([0.1, 0.2], 0.01, damping=0.5) + dlm.Noise()
    panel = jts.stack([Y[:20], Y])[:, None]
    together = dlm.loglik(model, panel)
    assert together.shape == (2, 2)
    alone = dlm.loglik(dlm.Trend(0.2, 0.01, damping=0.5) + dlm.Noise(), Y[:20])
    assert_allclose(together[0, 1], alone, rtol=1e-12)


def test_constrain_inverts_unconstrain():
    again = jts.constrain(jts.unconstrain(FULL_MODEL))[0]
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-12), again, FULL_MODEL)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dlm.Seasonal(52.18), "harmonics"),
        (lambda: dlm.Level(-1), "variance must be at least 0"),
        (lambda: dlm.Cycle(damping=1), "None for no damping"),
        (lambda: dlm.AR(coefficients=[1.0]), "stationary"),
        (lambda: dlm.loglik(dlm.Noise(), Y), "at least one other"),
        (lambda: dlm.loglik(dlm.Seasonal(8766), Y), "harmonics"),
        (lambda: dlm.loglik(dlm.Level(), Y[:, None]), "last axis"),
        (lambda: dlm.loglik(dlm.Level(), Y, X), "no dlm.Regression"),
        (lambda: dlm.loglik(dlm.Level() + dlm.Regression(), Y, X[:32]), r"\(..., 32, 1\)"),
        (lambda: dlm.loglik(dlm.Level() + dlm.Intervention(40), Y), "32 steps"),
        (lambda: dlm.forecast(FULL_MODEL, Y, 4, x=X[:32]), "x_future"),
        (lambda: dlm.fit(dlm.Level(), Y, fixed="slope"), "level.variance"),
    ],
)
def test_refusals_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("season", [{}, {"harmonics": 1}])
def test_differenced_components_equal_the_dense_gaussian(season):
    model = dlm.Trend(0.3, 0.01) + dlm.Seasonal(4, 0.1, **season) + dlm.Noise(0.5)
    form, starts = model.state_space(), [0, 32 - 2 * 5]  # The second is the shortest for the route.
    panel = np.where(np.arange(32) < np.c_[starts], np.nan, Y)
    assert choose_smoother_routes(model, panel, None).find_used() == [0]
    parts = dlm.decompose(model, panel)
    for row, start in enumerate(starts):
        means, covs, *_ = Joint(form, 32 - start).given(Y[start:, None])
        loadings = form.observation[0]
        expected = {
            "trend": (means[:, 0], covs[:, 0, 0]),
            "seasonal": (means[:, 2], covs[:, 2, 2]),
            "noise": (Y[start:] - means @ loadings, covs @ loadings @ loadings),
        }
        for name, moments in expected.items():
            actual = np.array([parts[name].mean[row], parts[name].variance[row]])
            assert_allclose(actual[:, start:], moments, atol=1e-9)
            assert np.isnan(actual[:, :start]).all()
