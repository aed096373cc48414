"""NARX training against pyrenn (Levenberg-Marquardt) and sysidentpy (Adam, on PyTorch)."""

import contextlib
import dataclasses
import io
import warnings

import numpy as np

from bench.harness import Row, data_dir, installed, measure, measure_process

SEEDS = range(5)


def simulate_plant(steps, seed):
    """A second-order system of Narendra & Parthasarathy (1990), with noise of 0.1."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-2, 2, steps), 0.1 * rng.normal(size=steps)
    for t in range(2, steps):
        a, b = y[t - 1], y[t - 2]
        y[t] += a * b * (a + 2.5) / (1 + a**2 + b**2) + x[t - 1]
    return y, x


def fit_with_jts(y, x, **options):
    import jax  # Here, so that a peer's fresh process does not pay for it.

    import jts

    with warnings.catch_warnings(action="ignore", category=jts.SeriesWarning):
        return jts.narx.fit(y, x, key=jax.random.key(0), **options)


def score_jts(fit):
    import jts

    y, x = simulate_plant(1000, 1)
    return {"test RMSE": float(np.sqrt(np.nanmean((jts.narx.predict(fit.model, y, x) - y) ** 2)))}


def fit_with_sysidentpy(y, x, epochs=200):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.neural_network import NARXNN
    from torch import nn

    net = nn.Sequential(nn.Linear(4, 10), nn.Tanh(), nn.Linear(10, 1))
    options = {"basis_function": Polynomial(1), "epochs": epochs, "random_state": 0}
    model = NARXNN(net=net, ylag=2, xlag=2, **options)
    model.fit(X=x[:, None], y=y[:, None])
    return model


def score_sysidentpy(model):
    y, x = simulate_plant(1000, 1)
    predicted = model.predict(X=x[:, None], y=y[:, None], steps_ahead=1)[:, 0]
    return {"test RMSE": float(np.sqrt(np.mean((predicted - y)[2:] ** 2)))}


def fit_with_pyrenn(y, x, closed, iterations):
    import pyrenn

    np.random.seed(0)
    if closed:
        inputs, targets, net = x, y, pyrenn.CreateNN([1, 10, 1], dIn=[1, 2], dOut=[1, 2])
    else:
        inputs, targets = np.array([y[1:-1], y[:-2], x[1:-1], x[:-2]]), y[2:]
        net = pyrenn.CreateNN([4, 10, 1])
    with contextlib.redirect_stdout(io.StringIO()):
        pyrenn.train_LM(inputs, targets, net, k_max=iterations, E_stop=0)


def iteration(quick):
    """One Jacobian and its step, for the same 61 weights. pyrenn takes one Jacobian to start."""
    import jts

    plain = jts.optimize.levenberg_marquardt(tolerance=0)
    for steps, closed in [(100, False)] if quick else [(100, False), (1000, False), (1000, True)]:
        y, x = simulate_plant(steps, 0)
        options = {"skip": False, "restarts": 0, "optimizer": plain, "max_steps": 20}
        options["horizon"] = [steps if closed else 1]
        timing = measure(
            lambda y=y, x=x, options=options: fit_with_jts(y, x, **options),
            quality=lambda fit: {"iterations": int(fit.steps)},
        )
        peers = {}
        if installed("pyrenn"):
            peer = measure(lambda y=y, x=x, c=closed: fit_with_pyrenn(y, x, c, 4), budget=0)
            peers["pyrenn"] = dataclasses.replace(peer, seconds=peer.seconds / 5, first_call=None)
        timing.seconds /= timing.quality["iterations"]
        loop = "closed" if closed else "open"
        yield Row(f"an iteration on {steps} samples, {loop} loop", timing, peers)


def training(quick):
    """Each library's default training of ten hidden units, scored one step ahead on fresh data."""
    for steps in [200] if quick else [1000, 10_000]:
        y, x = simulate_plant(steps, 0)
        timing = measure(lambda y=y, x=x: fit_with_jts(y, x), quality=score_jts)
        peers = {}
        if installed("sysidentpy") and installed("torch"):
            fit_with_sysidentpy(y, x, epochs=1)
            peers["sysidentpy"] = measure(
                lambda y=y, x=x: fit_with_sysidentpy(y, x), quality=score_sysidentpy, budget=0
            )
        yield Row(f"training on {steps} samples", timing, peers)


def measure_cold_fit(library, steps, options=""):
    return measure_process(
        "import json; from bench.families.narx import *; "
        f"fit = fit_with_{library}(*simulate_plant({steps}, 0), {options}); "
        f"print(json.dumps(score_{library}(fit)))"
    )


def cold(quick):
    steps = 200 if quick else 1000
    both = installed("sysidentpy") and installed("torch")
    peers = {"sysidentpy": measure_cold_fit("sysidentpy", steps)} if both else {}
    yield Row(f"training on {steps} samples, fresh process", measure_cold_fit("jts", steps), peers)


def memory(quick):
    """With 219 weights, the Jacobian of a million samples would take 1,750 MB."""
    for steps in [1000] if quick else [10_000, 100_000, 1_000_000]:
        timing = measure_cold_fit(
            "jts", steps, "hidden=[10, 14], skip=False, restarts=0, max_steps=5"
        )
        yield Row(f"five iterations on {steps} samples, fresh process", timing)


def identify_system(training, tests, seed=0):
    """The simulation RMSE of `narx.auto` on each test record."""
    import jax

    import jts
    from examples.system_identification import compute_simulation_rmse

    fit = jts.narx.auto(*training, key=jax.random.key(seed))
    return [compute_simulation_rmse(fit, *test) for test in tests]


def real_data(quick):
    from examples.system_identification import read_tanks

    if (directory := data_dir()) is None:
        return
    (training, test), seeds = read_tanks(directory), SEEDS
    if quick:
        training, test, seeds = [part[:256] for part in training], training, SEEDS[:1]
    timing = measure(
        lambda: [identify_system(training, [test], seed)[0] for seed in seeds],
        quality=lambda e: {"median test RMSE": np.median(e), "best": min(e), "worst": max(e)},
        budget=0,
    )
    yield Row(f"auto on Cascaded Tanks, {len(seeds)} seeds", timing)


def score_oscillator(steps):
    from examples.system_identification import simulate_oscillator

    rng = np.random.default_rng(10)
    training, test = simulate_oscillator(rng, steps), simulate_oscillator(rng, 10_000)
    tests = [test, simulate_oscillator(rng, 10_000, force_std=1.4)]
    errors = [error / training[0].std() for error in identify_system(training, tests)]
    return {"test RMSE / std": errors[0], "with 1.4 times the force": errors[1]}


def long_record(quick):
    steps = 256 if quick else 100_000
    code = f"import json, bench.families.narx as b; print(json.dumps(b.score_oscillator({steps})))"
    yield Row(f"auto on {steps} samples of an oscillator, fresh process", measure_process(code))


def coverage(quick):
    """The share of future values inside 95% intervals, after default fits to short AR(1) series."""
    from scipy.signal import lfilter

    import jts

    rng, count = np.random.default_rng(1), 10 if quick else 200
    for length, coefficient in [(15, 0.0)] if quick else [(15, 0.0), (30, 0.7), (60, 0.7)]:
        y = lfilter([1], [1, -coefficient], rng.normal(size=(count, 64)))
        y[:, :-length] = np.nan
        shocks = lfilter([1], [1, -coefficient], rng.normal(size=(500, count, 6)))
        futures = y[:, -1:] * coefficient ** np.arange(1, 7) + shocks

        def score(fit, y=y, futures=futures):
            is_ok = fit.status == jts.Status.OK
            lower, upper = jts.forecast(fit[is_ok], y[is_ok], 6).interval(0.95)
            shares = np.mean((lower < futures[:, is_ok]) & (futures[:, is_ok] < upper), (0, 1))
            return {"OK fits": int(is_ok.sum()), "step 1": shares[0], "step 6": shares[5]}

        timing = measure(lambda y=y: fit_with_jts(y, None, period=1), quality=score, budget=0)
        yield Row(f"{count} AR(1) series of {length} steps, coefficient {coefficient}", timing)


CASES = [iteration, training, cold, memory, real_data, long_record, coverage]
