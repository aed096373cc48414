"""Point masses, irrelevant columns, few sequences, failed starts and ambiguous shapes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import jts
from jts import hmm
from jts.hmm import _em

MODEL = hmm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hmm.Gaussian([0, 5], 1.0))


def draw_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_a_state_of_exact_zeros_is_found():
    states = np.random.default_rng(0).integers(3, size=(8, 30)).repeat(20, 1)
    y = np.array([0, 300, 900])[states] + np.array([0, 30, 60])[states] * draw_noise(8, 600)
    with pytest.warns(jts.SeriesWarning, match="CONSTANT"):
        means = hmm.fit(3, y[..., None], restarts=9).model.emission.mean[..., 0]
    assert_allclose(np.sort(means), np.tile([0, 300, 900], (8, 1)), atol=20)


def test_states_follow_the_signal_beside_a_flag_and_a_constant():
    states = np.arange(400) // 25 % 2
    y = np.c_[5 * states + draw_noise(400), draw_noise(400, seed=1) > 0, np.ones(400)]
    with pytest.warns(jts.SeriesWarning, match="CONSTANT"):
        means = hmm.fit(2, y).model.emission.mean
    assert_allclose(np.sort(means, 0), [[0, 0.5, 1], [5, 0.5, 1]], atol=0.2)


def test_one_sequence_rules_out_no_first_state():
    fit = hmm.fit(MODEL, np.repeat([0, 40, 0, 40], 50) + draw_noise(200))
    assert_allclose(fit.model.initial, [0.75, 0.25])
    assert_array_equal(hmm.decode(fit.model, 40 + draw_noise(4)).labels, 1)


def test_initial_probabilities_maximise_the_likelihood_within_their_bounds(x64):
    starts, old = np.array([6.0, 0.01, 0.22, 2.77, 0]), np.array([0.3, 0.3, 0.2, 0.2, 0])
    expected = optimize.minimize(
        lambda p: -starts[:4] @ np.log(p),
        old[:4],
        bounds=[(1 / 50, 1)] * 4,
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    )
    actual = jax.jit(_em._estimate_initial)(starts, old, np.zeros(5, bool))
    assert_allclose(actual, [*expected.x, 0], atol=1e-6)


def test_restarts_recover_a_failed_series():
    y = (np.repeat([0, 5, 0, 5], 25) + draw_noise(2, 100))[..., None]
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        failed = hmm.fit(2, np.where(np.arange(200).reshape(y.shape) == 105, np.inf, y))
    fit = hmm.fit(failed, y, restarts=3)
    assert_allclose(np.sort(fit.model.emission.mean[..., 0]), [[0, 5]] * 2, atol=0.4)


def test_short_calls_equal_one_long_call(monkeypatch):
    y = np.repeat([0, 2, 0, 2], 50) + draw_noise(200)
    expected = hmm.fit(MODEL, y)
    monkeypatch.setattr(_em, "_WORK_PER_CALL", 30_000)
    assert _em.count_steps_per_call(MODEL, 256, 1) == 3 < expected.steps
    actual = hmm.fit(MODEL, y)
    for left, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_allclose(left, right, rtol=1e-10)


def test_an_unknown_symbol_has_probability_zero():
    model = hmm.HMM([1], [[1]], hmm.Categorical([[0.5, 0, 0.5]]))
    y = np.array([[0, 1], [0, 7], [0, 1e12], [0, 2]])[..., None]
    assert_allclose(hmm.loglik(model, y), [-np.inf] * 3 + [np.log(0.25)])


@pytest.mark.parametrize("length", [6, 9])
def test_columns_of_any_library_are_sequences(length):
    polars, pyarrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    sequences = [draw_noise(9), draw_noise(length, seed=1)]
    expected = hmm.loglik(MODEL, sequences)
    for convert in (polars.Series, pyarrow.array, lambda y: polars.DataFrame({"y": y})):
        assert_allclose(hmm.loglik(MODEL, list(map(convert, sequences))), expected)


def test_nearby_simulation_lengths_share_a_compilation(compilations):
    expected = hmm.simulate(MODEL, 20, key=jax.random.key(0)).y
    compilations.clear()
    assert_array_equal(hmm.simulate(MODEL, 27, key=jax.random.key(0)).y[:20], expected)
    assert not compilations


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hmm.fit(2, draw_noise(8, 200)), "more components than steps"),
        (lambda: hmm.fit(2, draw_noise(30, 5).tolist()), "could be 30 sequences"),
        (lambda: hmm.fit(10**5, draw_noise(200)), "limit of 4,096"),
        (lambda: hmm.simulate(MODEL, 10**9, key=jax.random.key(0)), "The limit is"),
        (lambda: jts.crf.CRF(10**5, key=None), "limit of 4,096"),
        (lambda: jts.crf.fit([[["a"]] * 5000], [range(5000)]), "limit of 4,096"),
        (lambda: jts.chain.viterbi(np.zeros((2, 10**5)), None), "limit of 4,096"),
        (lambda: jts.chain.nbest(np.zeros((2, 2)), None, 10**9), "The limit is"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
