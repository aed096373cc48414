"""The status of each forecast step, and the rule that combines statuses."""

import jax
import numpy as np
import pytest

import jts
from jts import Status, dlm, sarima
from jts._core.status import combine_statuses, reduce_statuses

NAN, INF = np.nan, np.inf


def get_names(status):
    return [Status(code).name for code in np.ravel(status)]


def test_a_failure_outranks_a_usable_fit():
    for usable in (Status.OK, Status.COLLINEAR, Status.CONSTANT, Status.NOT_CONVERGED):
        for failure in (Status.TOO_SHORT, Status.DIVERGED, Status.INVALID):
            assert combine_statuses(usable, failure) == combine_statuses(failure, usable) == failure
    codes = np.array([[Status.COLLINEAR, Status.INVALID], [Status.OK, Status.COLLINEAR]])
    reduced = jax.jit(lambda status: reduce_statuses(status, 1))(codes)
    assert get_names(reduced) == ["INVALID", "COLLINEAR"]


def test_each_step_has_its_own_status():
    seasonal = sarima.SARIMA(seasonal=(0, 1, 0), period=3)
    result = sarima.forecast(seasonal, [[1, NAN, 3, 2, NAN, 4], [1, 2, 3, INF, 5, 6]], 3)
    assert get_names(result.status) == ["OK", "TOO_SHORT", "OK"] + ["INVALID"] * 3
    result = sarima.forecast(sarima.SARIMA(beta=[1.0]), [1, 2], 2, x=[1, 2], x_future=[NAN, 3])
    assert get_names(result.status) == ["INVALID", "OK"]
    assert get_names(dlm.forecast(dlm.Trend() + dlm.Noise(), [1.0], 1).status) == ["TOO_SHORT"]
    overflowed = jts.Forecast.normal(np.array([1.0, INF]), np.ones(2))
    assert get_names(jax.jit(lambda result: result.status)(overflowed)) == ["OK", "DIVERGED"]


@pytest.mark.parametrize(
    ("family", "model"),
    [
        (sarima, sarima.SARIMA(ar=[0.5])),
        (dlm, dlm.Level() + dlm.Noise()),
        (jts.kalman, jts.kalman.StateSpace([[1.0]], [[1.0]], [[1.0]], [[1.0]])),
    ],
)
def test_a_likelihood_warns_once_about_infinite_data(family, model):
    y = np.array([[1, NAN, 3], [1, INF, 3], [1, 2, -INF]])
    with pytest.warns(
        jts.SeriesWarning, match=r"loglik: 2 of 3[\s\S]*INVALID \(2, at 1, 2"
    ) as seen:
        loglik = family.loglik(model, y[..., None] if family is jts.kalman else y)
    assert len(seen) == 1 and seen[0].filename == __file__
    assert np.isfinite(loglik).tolist() == [True, False, False]
