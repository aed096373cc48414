"""SARIMA as one dense Gaussian: slow, and independent of every recursion in the library."""

import jax
import numpy as np
from scipy import linalg, signal, stats


def build_polynomial(coefficients, sign, lag=1):
    values = np.zeros(0) if coefficients is None else np.asarray(coefficients)
    full = np.zeros(values.size * lag + 1)
    full[0], full[lag::lag] = 1, sign * values
    return full


def build_polynomials(model):
    m = model.period
    ar = np.convolve(build_polynomial(model.ar, -1), build_polynomial(model.sar, -1, m))
    ma = np.convolve(build_polynomial(model.ma, 1), build_polynomial(model.sma, 1, m))
    delta = np.ones(1)
    for lag in [1] * model.order[1] + [m] * model.seasonal[1]:
        delta = np.convolve(delta, build_polynomial([1], -1, lag))
    return ar, ma, delta


def compute_autocovariances(model, count):
    ar, ma, _ = build_polynomials(model)
    psi = signal.lfilter(ma, ar, np.eye(1, 5000 + count)[0])
    return model.sigma2 * np.array([psi[: psi.size - h] @ psi[h:] for h in range(count)])


def compute_regression(model, x, length):
    value = np.zeros(length) + (0 if model.mean is None else model.mean)
    value += 0 if model.drift is None else model.drift * np.arange(length)
    return value + (0 if x is None else x @ model.beta)


def compute_conditional(model, y, x=None):
    """The mean and covariance of y given the first values that fix its start, and their times."""
    model = jax.tree.map(np.asarray, model)
    n, delta = len(y), build_polynomials(model)[2]
    used = delta.size - 1
    integrate = np.linalg.inv(linalg.toeplitz(np.r_[delta, np.zeros(n)][:n], np.eye(1, n)[0]))
    basis, noise = integrate[:, :used], integrate[:, used:]
    anchors = []
    for t in np.flatnonzero(~np.isnan(y)):
        if len(anchors) < used and np.linalg.matrix_rank(basis[[*anchors, t]]) > len(anchors):
            anchors.append(t)
    carry = basis @ np.linalg.inv(basis[anchors])
    noise = noise - carry @ noise[anchors]
    level = compute_regression(model, x, n)
    cov = noise @ linalg.toeplitz(compute_autocovariances(model, n - used)) @ noise.T
    return level + carry @ (y - level)[anchors], cov, anchors


def loglik(model, y, x=None):
    mean, cov, anchors = compute_conditional(model, y, x)
    rest = np.setdiff1d(np.flatnonzero(~np.isnan(y)), anchors)
    root = np.linalg.cholesky(cov[np.ix_(rest, rest)])
    errors = linalg.solve_triangular(root, (y - mean)[rest], lower=True)
    return stats.norm.logpdf(errors).sum() - np.log(np.diag(root)).sum()


def forecast(model, y, horizon, x=None):
    """The mean and covariance of the next steps. `x` covers the history and the horizon."""
    y = np.r_[y, np.full(horizon, np.nan)]
    mean, cov, anchors = compute_conditional(model, y, x)
    rest = np.setdiff1d(np.flatnonzero(~np.isnan(y)), anchors)
    gain = np.linalg.solve(cov[np.ix_(rest, rest)], cov[rest, -horizon:]).T
    return mean[-horizon:] + gain @ (y - mean)[rest], cov[-horizon:, -horizon:] - gain @ cov[
        rest, -horizon:
    ]
