"""Learn a running sum with one hidden unit, and see what each choice of lags can know.

The data are x[t] = round(10 u), with u uniform, and y[t] = y[t - 1] + x[t] + 5.
"""

import argparse

import jax
import numpy as np

import jts


def simulate_running_sum(rng, shape):
    x = np.round(10 * rng.uniform(size=(*shape, 1)))
    return np.cumsum(x + 5, -2), x


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="the length of each record")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, key = np.random.default_rng(options.seed), jax.random.key(options.seed)
    training, fresh = (
        simulate_running_sum(rng, [options.steps]),
        simulate_running_sum(rng, [21, options.steps]),
    )

    def run_experiment(title, training, fresh, **lags):
        fit = jts.narx.fit(*training, **lags, hidden=[1], key=key)
        errors = [jts.narx.predict(fit.model, y, x) - y for y, x in (training, fresh)]
        training_rmse, test_rmse = (
            np.median(np.sqrt(np.nanmean(error**2, -2))) for error in errors
        )
        print(title)
        print(f"  one-step RMSE {training_rmse:.3g}; median of 21 fresh records {test_rmse:.3g}")
        print(f"  {fit.effective_params:.1f} effective parameters of {fit.num_params}")
        return errors[1]

    title = "Input lag 1: x[t] is unseen, so nothing can beat its standard deviation, 2.92"
    run_experiment(title, training, fresh, y_lags=[1], x_lags=[1])
    run_experiment("Input lag 0: the sum is exact", training, fresh, y_lags=[1], x_lags=[0])

    logarithms = [(np.log(2 * y[..., :100, :]), x[..., :100, :]) for y, x in (training, fresh)]
    run_experiment("log(2 y) for 100 steps, input lag 1", *logarithms, y_lags=[1], x_lags=[1])

    error = run_experiment(
        "No feedback: the total is unseen", training, fresh, y_lags=[], x_lags=[0]
    )
    early, *_, late = (part.mean() for part in np.array_split(error, 4, -2))
    print(f"  mean error {early:+.0f} in the first quarter and {late:+.0f} in the last")


if __name__ == "__main__":
    main()
