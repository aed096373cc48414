import numpy as np
from numpy.testing import assert_allclose
from scipy import signal

from jts import sarima
from tests.sarima import dense
from tests.sarima.cases import MODELS

MODEL = MODELS["drift"]


def test_weights_are_impulse_responses():
    ar, ma, delta = dense.build_polynomials(MODEL)
    ar, impulse = np.convolve(ar, delta), np.eye(1, 21)[0]
    assert_allclose(sarima.ma_weights(MODEL, 20), signal.lfilter(ma, ar, impulse))
    assert_allclose(sarima.ar_weights(MODEL, 20), signal.lfilter(ar, ma, impulse))


def test_autocorrelations():
    covariances = dense.compute_autocovariances(MODEL, 21)
    assert_allclose(sarima.acf(MODEL, 20), covariances / covariances[0], atol=1e-12)


def test_roots_solve_the_expanded_polynomials():
    for roots, polynomial in zip(sarima.roots(MODEL), dense.build_polynomials(MODEL), strict=False):
        assert_allclose(np.abs(roots), np.sort(np.abs(np.roots(polynomial[::-1]))))
        assert_allclose(np.polyval(polynomial[::-1], roots), 0, atol=1e-10)


def test_summary_holds_the_figures(small):
    text = sarima.summary(sarima.fit(small["A"], (1, 0, 0)), small["A"])
    for expected in (
        "ARIMA(1,0,0) with mean",
        "ar1",
        "0.5425",
        "s.e.",
        "loglik -92.132",
        "Ljung-Box",
    ):
        assert expected in text
