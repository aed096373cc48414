import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jts
from jts import crf, hmm
from tests.chain.enumeration import PathEnumeration

INITIAL, TRANSITION = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.2, 0.8]])
MEAN = np.array([[0.0, 1], [3, -1]])
COV = np.array([[[1, 0.6], [0.6, 1]], [[2, -0.5], [-0.5, 0.5]]])
# Each family: the emission, and hmmlearn's class, options, and names for the leaves.
FAMILIES = {
    "gaussian": (hmm.Gaussian(MEAN, [[1, 1], [2, 0.5]]), "GaussianHMM", "diag", "means_ _covars_"),
    "full_gaussian": (hmm.FullGaussian(MEAN, COV), "GaussianHMM", "full", "means_ _covars_"),
    "poisson": (hmm.Poisson([[1, 6], [5, 2]]), "PoissonHMM", None, "lambdas_"),
    "categorical": (
        hmm.Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]),
        *("CategoricalHMM", None, "emissionprob_"),
    ),
}
GAUSSIAN = hmm.HMM(INITIAL, TRANSITION, FAMILIES["gaussian"][0])
FULL = hmm.HMM(INITIAL, TRANSITION, FAMILIES["full_gaussian"][0])
KEY = jax.random.key(0)


def draw_sequences(model):
    """1,000 steps, cut into ragged sequences."""
    cuts = [1, 260, 500, 750]
    return [np.split(x, cuts) for x in hmm.simulate(model, 1000, key=KEY)]


def assert_trees_close(left, right, **tolerances):
    for a, b in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True):
        assert_allclose(a, b, **tolerances)


@pytest.mark.parametrize("family", FAMILIES)
def test_equals_hmmlearn_from_the_same_start(family):
    peers = pytest.importorskip("hmmlearn.hmm")
    emission, name, kind, fields = FAMILIES[family]
    start = hmm.HMM([0.5, 0.5], [[0.6, 0.4], [0.3, 0.7]], emission)
    _, sequences = draw_sequences(hmm.HMM(INITIAL, TRANSITION, emission))
    options = {"covariance_type": kind, "covars_prior": 0} if kind else {}
    peer = getattr(peers, name)(2, n_iter=6, tol=-np.inf, init_params="", **options)
    fields = ["startprob_", "transmat_", *fields.split()]
    for field, leaf in zip(fields, jax.tree.leaves(start), strict=True):
        setattr(peer, field, leaf.copy())
    joined, lengths = np.concatenate(sequences), list(map(len, sequences))
    peer.fit(joined, lengths)

    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        fit = hmm.fit(start, sequences, max_steps=6, tolerance=0)
    assert_trees_close(fit.model, [getattr(peer, field) for field in fields], rtol=1e-8, atol=1e-12)
    assert_allclose(fit.history, [*peer.monitor_.history, peer.score(joined, lengths)])
    assert (fit.steps, fit.nobs) == (6, 1000)
    assert fit.num_params == sum(peer._get_n_fit_scalars_per_param().values())
    assert_trees_close(
        fit.model.emission, emission, rtol=0.15, atol=0.15
    )  # So the samples were right.


def test_inference_with_missing_components_equals_enumeration():
    y = np.array([[0.5, 1], [np.nan, np.nan], [np.nan, -1], [9, 9], [2, np.nan], [3, 0]])
    mask = np.arange(6) != 3
    scores = np.zeros((6, 2))
    for (t, seen), k in itertools.product(enumerate(~np.isnan(y)), range(2)):
        if seen.any():
            scores[t, k] = stats.multivariate_normal(MEAN[k, seen], COV[k][seen][:, seen]).logpdf(
                y[t, seen]
            )
    logs = {"transitions": np.log(TRANSITION), "start": np.log(INITIAL)}
    truth = PathEnumeration(scores, mask=mask, **logs)
    assert_allclose(hmm.loglik(FULL, y, mask=mask), truth.log_partition)
    assert_allclose(hmm.marginals(FULL, y, mask=mask), truth.marginals)
    assert_allclose(
        hmm.filter(FULL, y, mask=mask)[2], PathEnumeration(scores[:3], **logs).marginals[2]
    )
    assert_trees_close(
        hmm.decode(FULL, y, mask=mask), (truth.paths[truth.order[0]], truth.scores.max())
    )
    paths = hmm.sample_states(FULL, y, mask=mask, key=KEY, paths=4000)
    assert_allclose((paths == 1).mean(0), truth.marginals[:, 1], atol=0.03)

    value, gradients = jax.jit(jax.value_and_grad(hmm.loglik))(FULL, y, mask=mask)
    assert_allclose(value, truth.log_partition, rtol=1e-6)
    assert_allclose(gradients.transition * TRANSITION, truth.pairs.sum(0), rtol=1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_an_hmm_written_as_a_crf_gives_the_same_posteriors(x64):
    _, sequences = draw_sequences(GAUSSIAN)
    layer = eqx.tree_at(
        lambda c: (c.transitions, c.start),
        crf.CRF(2, key=None),
        (np.log(TRANSITION), np.log(INITIAL)),
    )
    std = np.sqrt(GAUSSIAN.emission.variance)
    sequences = [sequences[2][:20], np.zeros((0, 2)), sequences[3][:9]]
    for y, actual in zip(sequences, hmm.marginals(GAUSSIAN, sequences), strict=True):
        assert_allclose(actual, layer.marginals(stats.norm.logpdf(y[:, None], MEAN, std).sum(2)))


@pytest.mark.parametrize("model", [GAUSSIAN, FULL], ids=["diagonal", "full"])
def test_em_with_missing_values_ends_at_a_maximum(model):
    y = np.concatenate(draw_sequences(model)[1])
    y[np.random.default_rng(0).random(y.shape) < 0.25] = np.nan
    fit = hmm.fit(model, y, tolerance=1e-13)
    assert fit.status == jts.Status.OK and np.all(np.diff(fit.history) >= 0)
    assert_allclose(hmm.loglik(fit.model, y), fit.loglik)
    free, rng = jts.unconstrain(fit.model), np.random.default_rng(1)
    perturbation = jax.tree.map(lambda x: 1e-4 * rng.normal(size=x.shape), free)
    for move in (np.add, np.subtract):
        assert hmm.loglik(jts.constrain(jax.tree.map(move, free, perturbation))[0], y) < fit.loglik


def test_a_state_with_one_observation():
    start = hmm.HMM(INITIAL, TRANSITION, hmm.Gaussian([4, 60], 400.0))
    with pytest.warns(jts.SeriesWarning, match="CONSTANT"):
        fit = hmm.fit(start, [5, 5, 5, 5, 100])
    assert_allclose(fit.model.emission.mean[:, 0], [5, 100])
    assert_allclose(fit.model.transition.sum(1), 1)
    assert np.all(fit.model.emission.variance > 0) and np.all(np.diff(fit.history) >= 0)
    assert np.isfinite(fit.loglik)


def test_restarts_escape_a_bad_start_and_units_do_not_matter():
    y = np.concatenate(draw_sequences(GAUSSIAN)[1])
    best = hmm.fit(GAUSSIAN, y)
    symmetric = hmm.HMM([0.5, 0.5], np.full((2, 2), 0.5), hmm.Gaussian(np.zeros((2, 2)), 1.0))
    assert hmm.fit(symmetric, y).loglik < best.loglik - 100
    assert_allclose(hmm.fit(symmetric, y, restarts=2).loglik, best.loglik, atol=1e-3)
    scale, shift = np.array([1e-8, 1e5]), np.array([0, 1e10])
    plain, rescaled = hmm.fit(2, y), hmm.fit(2, y * scale + shift)
    assert_allclose((rescaled.model.emission.mean - shift) / scale, plain.model.emission.mean, 1e-4)
    assert_allclose(rescaled.loglik + len(y) * np.log(scale).sum(), best.loglik, atol=1e-3)


def test_zeros_and_fixed_values_are_kept():
    y = np.concatenate(draw_sequences(GAUSSIAN)[1])
    start = hmm.HMM([1, 0], [[0.5, 0.5], [0, 1]], GAUSSIAN.emission)
    fit = hmm.fit(start, y, restarts=2, fixed={"mean": [[np.nan, 2], [np.nan, np.nan]]})
    assert fit.model.initial[1] == fit.model.transition[1, 0] == 0
    assert fit.model.emission.mean[0, 1] == 2 and fit.num_params == 1 + 3 + 4
    fit = hmm.fit(GAUSSIAN, y, fixed={"transition": [[0.25, np.nan], [np.nan, np.nan]]})
    assert_allclose(fit.model.transition[0], [0.25, 0.75])


def test_a_panel_gets_a_model_a_series_and_a_bad_one_fails_alone():
    y = np.concatenate(draw_sequences(GAUSSIAN)[1])
    panel = np.stack([y, y, y * np.nan, y[::-1]])
    panel[1, 7, 0] = np.inf
    with pytest.warns(jts.SeriesWarning, match="2 of 4"):
        fit = hmm.fit(GAUSSIAN, panel)
    assert fit.status.tolist() == [0, jts.Status.INVALID, jts.Status.TOO_SHORT, 0]
    assert_trees_close(fit[0].model, hmm.fit(GAUSSIAN, y).model)
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        assert_allclose(hmm.loglik(fit.model, panel), fit.loglik)


def test_pooled_fits_agree_by_every_route():
    y = hmm.simulate(GAUSSIAN, 1000, paths=60, key=KEY).y
    mask = np.random.default_rng(0).random((60, 1000)) < np.linspace(0.3, 1, 60)[:, None]
    listed = hmm.fit(GAUSSIAN, [row[live] for row, live in zip(y, mask, strict=True)])
    assert listed.nobs == mask.sum() > 1 << 15
    assert_trees_close(hmm.fit(GAUSSIAN, y, mask=mask, pool=True), listed)
    traced = jax.jit(lambda y, mask: hmm.fit(GAUSSIAN, y, mask=mask, pool=True))(y, mask)
    assert traced.model.transition.dtype == np.float32 and traced.status == jts.Status.OK
    assert_trees_close(traced.model, listed.model, atol=2e-3)
    assert_allclose(traced.loglik, listed.loglik, rtol=1e-6)
    few = [y[0], y[1, :300], y[2, :40]]
    assert_trees_close(
        jax.jit(hmm.fit)(GAUSSIAN, few).model, hmm.fit(GAUSSIAN, few).model, atol=2e-3
    )


@pytest.mark.parametrize("family", ["full_gaussian", "categorical", "many states", "own"])
def test_rows_in_lanes_equal_one_row(family, monkeypatch):
    _, sequences = draw_sequences(
        hmm.HMM(INITIAL, TRANSITION, FAMILIES.get(family, FAMILIES["gaussian"])[0])
    )
    sequences = [*np.split(np.concatenate(sequences[:4]) + 0.0, range(7, 750, 12)), sequences[4]]
    sequences[3][2], sequences[5][1, 0] = np.nan, np.nan
    if family == "many states":  # Narrow states in a cycle, where probabilities underflow.
        moves = (np.eye(12) + np.roll(np.eye(12), 1, 1)) / 2
        means = np.linspace([-1, 0], [4, 0], 12)
        start = hmm.HMM(np.full(12, 1 / 12), moves, hmm.Gaussian(means, 0.002))
    elif family == "own":
        start = hmm.HMM(INITIAL, TRANSITION, Exponential([2, 0.2]))
        sequences = [np.abs(y[:, 0]) for y in sequences]
    else:
        start = hmm.HMM(INITIAL, TRANSITION, FAMILIES[family][0])
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        one_row = hmm.fit(start, sequences, max_steps=6, tolerance=0)
        monkeypatch.setattr("jts.hmm._training_data._MIN_STEPS_FOR_ROWS", 0)
        in_lanes = hmm.fit(start, sequences, max_steps=6, tolerance=0)
    assert_trees_close(in_lanes, one_row, rtol=1e-5 if family == "own" else 1e-8, atol=1e-12)


def test_supervised_fitting_counts():
    y, states = [[0, 0, 1], [2, np.nan], []], [[0, 0, 1], [1, 0], []]
    fit = hmm.fit_supervised(2, y, states, emission="categorical", smoothing=1)
    expected = [1 / 2, 1 / 2], [[1 / 2, 1 / 2], [2 / 3, 1 / 3]], [[0.6, 0.2, 0.2], [0.2, 0.4, 0.4]]
    assert_trees_close(fit.model, list(map(np.array, expected)))
    assert_allclose(np.exp(fit.loglik), 0.5**4 * 2 / 3 * 0.6**2 * 0.4**2)

    states, sequences = draw_sequences(FULL)
    fit = hmm.fit_supervised(2, sequences, states, emission="full_gaussian")
    in_state = np.concatenate(sequences)[np.concatenate(states) == 1]
    assert_allclose(fit.model.emission.cov[1], np.cov(in_state.T, bias=True))
    assert_allclose(fit.model.transition, TRANSITION, atol=0.05)


class Exponential(hmm.Emission):
    rate: jax.Array = jts.optimize.parameter(jts.optimize.positive, rank=1)

    def log_prob(self, y):
        return jnp.log(self.rate) - self.rate * y


def test_a_custom_emission_needs_only_log_prob():
    rng = np.random.default_rng(0)
    y = rng.exponential(np.repeat([1.0, 20, 1, 20], 50))
    y[::9] = np.nan
    fit = hmm.fit(hmm.HMM(INITIAL, TRANSITION, Exponential([0.5, 0.2])), y, tolerance=1e-12)
    weights = hmm.marginals(fit.model, y)[~np.isnan(y)]
    assert_allclose(fit.model.emission.rate, weights.sum(0) / (y[~np.isnan(y)] @ weights), 1e-5)
    assert_allclose(fit.model.emission.rate, [1, 0.05], rtol=0.25)


def test_values_outside_the_support():
    model = hmm.HMM(INITIAL, TRANSITION, FAMILIES["categorical"][0])
    with pytest.warns(jts.SeriesWarning, match="3 of 4"):
        states, _ = hmm.decode(model, [[0, 0], [0, 3], [-1, 0], [0.5, 0]])
    assert_array_equal(states, [[0, 0], [-1, -1], [-1, -1], [-1, -1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hmm.HMM([0.5, 0.6], TRANSITION, GAUSSIAN.emission), "initial must hold"),
        (lambda: hmm.HMM(INITIAL, TRANSITION.T, GAUSSIAN.emission), "transition must hold"),
        (lambda: hmm.Gaussian(MEAN, 0), "variance must be positive"),
        (lambda: hmm.FullGaussian(MEAN, np.ones((2, 2, 2))), "positive definite"),
        (lambda: hmm.loglik(GAUSSIAN, np.zeros((4, 9))), r"y must have shape \(..., time, 2\)"),
        (lambda: hmm.loglik(hmm.HMM([1], [[1]], GAUSSIAN.emission), MEAN), "has 1 states"),
        (lambda: hmm.fit(2, [[1, 2, 3], [4, 5, 6]]), "could be 2 sequences"),
        (lambda: hmm.fit(2, [1, 2], emission="cauchy"), "emission must be one of"),
        (lambda: hmm.fit(GAUSSIAN, MEAN, fixed={"initial": [2, np.nan]}), "sum to 1"),
        (lambda: hmm.fit_supervised(2, [1, 2], [0, 2]), "states must be from 0 to 1"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
