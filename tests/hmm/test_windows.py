"""One long sequence in windows equals the same sequence whole, which a mask selects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import hmm
from jts.chain import engine

LENGTH = 20_001
MASK = np.ones(LENGTH, bool)


@pytest.fixture
def accepted(monkeypatch):
    """Whether each call of `run_in_windows` verified its result. It uses four windows."""
    outcomes, run_in_windows = [], engine.run_in_windows

    def record_outcome(*arguments):
        result = run_in_windows(*arguments)
        outcomes.append(result is not None)
        return result

    monkeypatch.setattr("jts.chain._windows.count_cores", lambda: 4)
    monkeypatch.setattr(engine, "run_in_windows", record_outcome)
    return outcomes


def build_model(switch_probability):
    transition = (1 - 3 * switch_probability) * np.eye(3) + switch_probability
    return hmm.HMM([1, 0, 0], transition, hmm.Gaussian([0, 2, 5], [1, 2, 0.5]))


def draw_series():
    rng = np.random.default_rng(0)
    y = np.repeat(rng.choice([0, 2, 5], LENGTH), 7)[:LENGTH] + rng.normal(size=LENGTH)
    return np.where(rng.random(LENGTH) < 0.1, np.nan, y)


def assert_equals_whole(model, y):
    assert_allclose(hmm.loglik(model, y), hmm.loglik(model, y, mask=MASK), rtol=1e-12)
    assert_allclose(hmm.marginals(model, y), hmm.marginals(model, y, mask=MASK), atol=1e-12)
    actual, expected = hmm.decode(model, y), hmm.decode(model, y, mask=MASK)
    assert_allclose(actual.score, expected.score, rtol=1e-12)
    assert_array_equal(actual.labels[~np.isnan(y)], expected.labels[~np.isnan(y)])


@pytest.mark.parametrize("switch_probability", [0.05, 1e-12])
def test_windows_equal_the_whole_sequence(accepted, switch_probability):
    assert_equals_whole(build_model(switch_probability), draw_series())
    assert accepted == [True] * 3


def test_a_chain_that_remembers_its_start_runs_whole(accepted):
    y = draw_series()
    y[100:-100] = np.nan
    assert_equals_whole(build_model(1e-4), y)
    assert accepted == [False] * 3


def test_evidence_from_beyond_a_window_is_not_lost(accepted):
    # The forward messages agree at the seam near step 9,835, but later data change its marginals.
    y = draw_series()
    y[9_700:9_800], y[9_800:11_000], y[11_000:11_100] = 0, np.nan, 5
    assert_equals_whole(build_model(1e-3), y)
    assert accepted[:2] == [True, False]


def test_underflow_and_invalid_values_run_whole(accepted):
    y = draw_series()
    y[0] = 400  # Only state 0 can start, and state 1 explains this far better.
    assert_equals_whole(build_model(0.05), y)
    y[15_000] = np.inf
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        assert np.all(hmm.decode(build_model(0.05), y).labels == -1)
    assert accepted == [False, False, True, False]
