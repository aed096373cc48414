"""Textbook filters and smoothers in NumPy (Sarkka 2013), and a filter by quadrature."""

import numpy as np
from scipy import stats


def transform_extended(function, mean, cov):
    """The mean and covariance of `function(state)`, and its covariance with the state."""
    jacobian = np.stack([function(mean + 1e-20j * e, np).imag for e in np.eye(len(mean))], 1) * 1e20
    return function(mean, np), jacobian @ cov @ jacobian.T, cov @ jacobian.T


def transform_unscented(function, mean, cov, alpha, beta, kappa):
    size = len(mean)
    scale = alpha**2 * (size + kappa)
    offsets = np.linalg.cholesky(scale * cov).T
    offsets = np.concatenate([np.zeros((1, size)), offsets, -offsets])
    weights = np.array([1 - size / scale] + [0.5 / scale] * 2 * size)
    values = np.array([function(mean + offset, np) for offset in offsets])
    centre = weights @ values
    weights[0] += 1 - alpha**2 + beta
    weighted = weights[:, None] * (values - centre)
    return centre, (values - centre).T @ weighted, offsets.T @ weighted


def run_gaussian(transform, transition, observation, model, y):
    """The filtered moments, the smoothed moments, and the log-likelihood."""
    mean, cov, loglik, filtered, predicted = model.initial_mean, model.initial_cov, 0.0, [], []
    for row in y:
        if (observed := ~np.isnan(row)).any():
            centre, variance, cross = transform(observation, mean, cov)
            variance = (variance + model.observation_cov)[np.ix_(observed, observed)]
            gain, error = cross[:, observed] @ np.linalg.inv(variance), (row - centre)[observed]
            loglik += stats.multivariate_normal(cov=variance).logpdf(error)
            mean, cov = mean + gain @ error, cov - gain @ variance @ gain.T
        filtered.append((mean, cov))
        mean, cov, cross = transform(transition, mean, cov)
        cov = cov + model.transition_cov
        predicted.append((mean, cov, cross))
    smoothed = filtered[-1:]
    for (mean, cov), (next_mean, next_cov, cross) in zip(
        filtered[-2::-1], predicted[-2::-1], strict=True
    ):
        gain, (later_mean, later_cov) = cross @ np.linalg.inv(next_cov), smoothed[0]
        change = gain @ (later_cov - next_cov) @ gain.T
        smoothed.insert(0, (mean + gain @ (later_mean - next_mean), cov + change))
    return list(zip(*filtered, strict=True)), list(zip(*smoothed, strict=True)), loglik


def run_quadrature(grid, initial_density, transition_density, likelihoods):
    """The filtered probability of each grid point at each step, and the log-likelihood."""
    spacing, loglik, filtered = grid[1] - grid[0], 0.0, []
    probabilities = initial_density * spacing
    for likelihood in likelihoods:
        joint = probabilities * likelihood
        loglik += np.log(joint.sum())
        filtered.append(joint / joint.sum())
        probabilities = filtered[-1] @ transition_density * spacing
    return np.array(filtered), loglik
