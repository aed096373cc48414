"""Price elasticities of many shops, pooled by a hierarchical regression with AR(1) errors.

The data are simulated, with ragged histories and missing weeks. NumPyro samples the posterior, and
one call of `sarima.loglik` scores all shops. Install the `bayesian` extra first.
"""

import argparse

import jax
import numpy as np
import numpyro
import scipy.special
from numpyro import distributions, infer

from jts import sarima

MEAN_ELASTICITY, ELASTICITY_STD, AR, NOISE_STD = -1.5, 0.3, 0.6, 0.2


def simulate_shops(shop_count, week_count):
    """Log sales, log prices, and each shop's true elasticity."""
    rng = np.random.default_rng(0)
    elasticities = rng.normal(MEAN_ELASTICITY, ELASTICITY_STD, shop_count)
    prices = 0.1 * rng.normal(size=(shop_count, week_count, 1))
    truth = build_model(rng.normal(5, 1, shop_count), elasticities, AR, NOISE_STD)
    sales = np.array(sarima.simulate(truth, week_count, x=prices, key=jax.random.key(0)))
    sales[rng.random(sales.shape) < 0.05] = np.nan
    sales[np.arange(week_count) < rng.integers(week_count // 2, size=(shop_count, 1))] = np.nan
    return sales, prices, elasticities


def build_model(level, elasticity, ar, noise_std):
    ar = np.ones(1) * (ar if np.ndim(ar) == 0 else ar[..., None])
    return sarima.SARIMA(ar=ar, mean=level, beta=elasticity[..., None], sigma2=noise_std**2)


def sample_joint(sales, prices):
    """The NumPyro model."""
    mean = numpyro.sample("mean_elasticity", distributions.Normal(0, 2))
    std = numpyro.sample("elasticity_std", distributions.HalfNormal(0.5))
    ar = numpyro.sample("ar", distributions.Uniform(-1, 1))
    noise_std = numpyro.sample("noise_std", distributions.HalfNormal(1))
    with numpyro.plate("shops", len(sales)):
        level = numpyro.sample("level", distributions.Normal(5, 3))
        offset = numpyro.sample("offset", distributions.Normal())
        elasticity = numpyro.deterministic("elasticity", mean + std * offset)
        model = build_model(level, elasticity, ar, noise_std)
        numpyro.factor("sales", sarima.loglik(model, sales, prices))


def compute_waic(draws, sales, prices):
    """WAIC, from the likelihood terms of every draw, shop and week."""
    shared = (draws[name][:, None] for name in ("ar", "noise_std"))
    models = build_model(draws["level"], draws["elasticity"], *shared)
    terms = np.asarray(sarima.loglik(models, sales, prices, per_step=True))
    log_density = scipy.special.logsumexp(terms, 0) - np.log(len(terms))
    return -2 * np.sum(log_density - terms.var(0, ddof=1))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shops", type=int, default=20)
    parser.add_argument("--weeks", type=int, default=48)
    parser.add_argument("--draws", type=int, default=500, help="and as many warm-up steps")
    options = parser.parse_args(arguments)
    sales, prices, elasticities = simulate_shops(options.shops, options.weeks)

    with jax.enable_x64(True):
        lengths = {"num_warmup": options.draws, "num_samples": options.draws}
        sampler = infer.MCMC(infer.NUTS(sample_joint), **lengths, progress_bar=False)
        sampler.run(jax.random.key(1), sales, prices)
        draws = jax.tree.map(np.asarray, sampler.get_samples())
        waic = compute_waic(draws, sales, prices)

    truths = {
        "mean_elasticity": MEAN_ELASTICITY,
        "elasticity_std": ELASTICITY_STD,
        "ar": AR,
        "noise_std": NOISE_STD,
    }
    for name, truth in truths.items():
        low, median, high = np.quantile(draws[name], [0.025, 0.5, 0.975])
        print(f"{name:16} {median:6.2f} ({low:.2f} to {high:.2f}), truth {truth}")
    error = np.sqrt(np.mean((draws["elasticity"].mean(0) - elasticities) ** 2))
    print(f"RMS error of the shops' elasticities {error:.2f}, WAIC {waic:.1f}")
    return draws, truths, waic


if __name__ == "__main__":
    main()
