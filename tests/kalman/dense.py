"""The reference: all states and observations as one joint Gaussian, conditioned directly."""

import numpy as np
import scipy.linalg

from jts import kalman


def get_field(model, name, t, default=None):
    varying, constant = getattr(model, name + "_t"), getattr(model, name)
    return varying[t] if varying is not None else default if constant is None else constant


class Joint:
    """The vector [states, observations] is `mean + slopes @ flat + noise of covariance cov`."""

    def __init__(self, model, steps, x=None):
        n, p, starts = model.num_states, model.num_observed, np.array(model.starts)
        self.n, self.p, self.steps = n, p, steps
        mean, cov = np.zeros(n), np.zeros((n, n))
        if (known := starts == "known").any():
            cov = model.initial_cov * np.outer(known, known)
            mean = mean if model.initial_mean is None else model.initial_mean * known
        if (is_stationary := starts == "stationary").any():
            block = np.ix_(is_stationary, is_stationary)
            transition = get_field(model, "transition", 0)[block]
            noise = get_field(model, "transition_cov", 0)[block]
            cov[block] = scipy.linalg.solve_discrete_lyapunov(transition, noise)
            offset = get_field(model, "transition_offset", 0, np.zeros(n))[is_stationary]
            mean[is_stationary] = np.linalg.solve(np.eye(is_stationary.sum()) - transition, offset)

        def shift(side, t, size):
            weights = getattr(model, side + "_input")
            offset = get_field(model, side + "_offset", t, np.zeros(size))
            return offset + (0 if weights is None else weights @ x[t])

        means, maps = [mean], [np.eye(n, n * steps)]
        for t in range(steps - 1):
            means.append(get_field(model, "transition", t) @ means[-1] + shift("transition", t, n))
            maps.append(
                get_field(model, "transition", t) @ maps[-1] + np.eye(n, n * steps, n * (t + 1))
            )

        def blocks(name):
            return [get_field(model, name, t) for t in range(steps)]

        both = np.vstack([np.eye(n * steps), scipy.linalg.block_diag(*blocks("observation"))])
        loadings = both @ np.vstack(maps)
        self.mean = both @ np.concatenate(means)
        self.mean[n * steps :] += np.concatenate([shift("observation", t, p) for t in range(steps)])
        shocks = scipy.linalg.block_diag(cov, *blocks("transition_cov")[:-1])
        self.cov = loadings @ shocks @ loadings.T
        self.cov[n * steps :, n * steps :] += scipy.linalg.block_diag(*blocks("observation_cov"))
        self.slopes = loadings[:, :n][:, starts == "diffuse"]

    def condition(self, y):
        """The log-likelihood, mean and covariance. The flat part is removed by contrasts."""
        observed = self.n * self.steps + np.flatnonzero(~np.isnan(y))
        error = y[~np.isnan(y)] - self.mean[observed]
        left, values, right = np.linalg.svd(self.slopes[observed])
        rank = int(np.sum(values > 1e-10))
        solve = self.slopes @ right[:rank].T / values[:rank] @ left[:, :rank].T
        rest = np.eye(len(self.mean)) - solve @ np.eye(len(self.mean))[observed]
        contrasts = left[:, rank:].T
        inner = contrasts @ self.cov[np.ix_(observed, observed)] @ contrasts.T
        cross = rest @ self.cov[:, observed] @ contrasts.T
        weights = np.linalg.solve(inner, contrasts @ error)
        mean = self.mean + solve @ error + cross @ weights
        cov = rest @ self.cov @ rest.T - cross @ np.linalg.solve(inner, cross.T)
        undetermined = np.flatnonzero(np.any(np.abs(self.slopes @ right[rank:].T) > 1e-9, 1))
        cov[undetermined, undetermined] = np.inf
        quadratic = np.linalg.slogdet(2 * np.pi * inner)[1] + weights @ contrasts @ error
        return -quadratic / 2 - np.log(values[:rank]).sum(), mean, cov

    def given(self, y, upto=None):
        """Each step's state moments and observation moments, given `y[:upto]`."""
        y = np.array(y, float).reshape(self.steps, self.p)
        y[self.steps if upto is None else upto :] = np.nan
        _, mean, cov = self.condition(y)
        n, split = self.n, self.n * self.steps
        covs = np.array([cov[i : i + n, i : i + n] for i in range(0, split, n)])
        observed = mean[split:].reshape(y.shape), np.diag(cov)[split:].reshape(y.shape)
        return mean[:split].reshape(-1, n), covs, *observed


def random_case(seed, n, p, start, *, steps=12, varying=False, noise_rank=None, missing_rate=0.25):
    """A model with every optional part, and data with missing values."""
    rng = np.random.default_rng(seed)
    time_shape, end = ((steps,), "_t") if varying else ((), "")

    def cov(size, rank, time_shape=time_shape):
        factor = rng.normal(size=(*time_shape, size, rank))
        return factor @ factor.mT / max(rank, 1)

    rotation = np.linalg.qr(rng.normal(size=(*time_shape, n, n)))[0]
    fields = {
        "transition": rotation * rng.uniform(0.7, 0.98, size=(*time_shape, 1, n)),
        "transition_cov": cov(n, max(n - 1, 1)),
        "observation": rng.normal(size=(*time_shape, p, n)),
        "observation_cov": cov(p, p + 1 if noise_rank is None else noise_rank),
        "transition_offset": rng.normal(size=(*time_shape, n)),
        "observation_offset": rng.normal(size=(*time_shape, p)),
    }
    known = {"initial_mean": rng.normal(size=n), "initial_cov": cov(n, n + 1, ())}
    model = kalman.StateSpace(
        **{name + end: value for name, value in fields.items()},
        **(known if "known" in start else {}),
        observation_input=rng.normal(size=(p, 2)),
        transition_input=None if "stationary" in start else rng.normal(size=(n, 2)),
        start=start,
    )
    y = np.where(rng.random((steps, p)) < missing_rate, np.nan, 3 * rng.normal(size=(steps, p)))
    return model, y, rng.normal(size=(steps, 2))
