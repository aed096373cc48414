"""Every family on the device that JAX finds, in both precisions, by batch size and by length.

The data are generated, and no peer is needed. A float32 row's `error` is the median relative
distance of its answers from those in float64. On an accelerator, each row's ratio is against the
same call on the host's CPU.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jts
from bench.calls import EXPENSIVE, UNTRACEABLE, select_calls
from bench.harness import Row, measure
from bench.peers.survey import generate_series

KEY = jax.random.key(0)
USUAL_BATCH, USUAL_LENGTH = 16, 128
# The host fits one series in this many of a large panel, and its time is scaled up.
HOST_SAMPLE_STRIDE = 20


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def seasonal_walks(batch, length):
    walks, wiggles = noise(2, batch, length)
    return walks.cumsum(1) / 2 + wiggles + 3 * np.sin(np.arange(length) * np.pi / 6)


def precisions():
    """TPUs have no float64."""
    return ("float32",) if jax.default_backend() == "tpu" else ("float64", "float32")


def time_on_host(prepare, **options):
    """The same call on the host's CPU, as a row's peers, if JAX's default device is another."""
    if jax.default_backend() == "cpu":
        return {}
    with jax.default_device(jax.devices("cpu")[0]):
        return {"jts on the host": measure(prepare(), **options)}


def sweep(work, prepare, quick, *, largest_batch=4096, longest=8192, **labels):
    """Time `prepare(batch, length, dtype)()`, which returns an array of answers."""
    growth = 1 if jax.default_backend() == "cpu" else 16
    batches = [1, USUAL_BATCH, largest_batch * growth // 8, largest_batch * growth]
    points = [("batch", n, USUAL_LENGTH) for n in ([4, USUAL_BATCH] if quick else batches)]
    points += [("length", USUAL_BATCH, n) for n in ([] if quick else [128, longest // 8, longest])]
    for axis, batch, length in dict.fromkeys(points):
        exact = {}

        def quality(answers, exact=exact):
            answers = np.asarray(answers, float)
            reference = exact.setdefault("answers", answers)
            scores = {"mean answer": answers.mean()}
            if reference is not answers:
                scores["error"] = np.median(np.abs(answers / reference - 1))
            return scores

        for dtype in precisions():
            options = {"quality": quality, "budget": 0.01 if quick else 0.1}
            prepare_call = functools.partial(prepare, batch, length, dtype)
            with jax.enable_x64(dtype == "float64"):
                timing = measure(prepare_call(), **options)
                peers = time_on_host(prepare_call, **options)
            name = ", ".join([work, *labels.values(), dtype, f"{batch} x {length}"])
            size = batch if axis == "batch" else length
            yield Row(name, timing, peers, sweep={axis: size, "dtype": dtype, **labels})


def time_large_panel(work, fit, series_count, quick):
    """A fit from a NumPy panel of 120 months to NumPy results, and from a panel on the device."""
    shrink = 1000 if quick else 32 if jax.default_backend() == "cpu" else 1
    y = seasonal_walks(series_count // shrink, 120)
    options = {"quality": lambda fit: {"mean loglik": np.mean(fit.loglik)}, "budget": 0.01}
    peers = time_on_host(lambda: functools.partial(fit, y[::HOST_SAMPLE_STRIDE]), **options)
    for timing in peers.values():
        timing.seconds *= HOST_SAMPLE_STRIDE
    yield Row(f"{work} of {len(y):,} series", measure(functools.partial(fit, y), **options), peers)
    if peers:
        with jax.enable_x64(True):
            timing = measure(functools.partial(fit, jax.device_put(y)), **options)
        yield Row(f"{work} of {len(y):,} series on the device", timing, peers)


def large_airline(quick):
    def fit(y):
        return jts.sarima.fit(y, (0, 1, 1), (0, 1, 1), 12)

    return time_large_panel("airline fit", fit, 1_000_000, quick)


def large_structural(quick):
    fit = functools.partial(jts.dlm.fit, jts.dlm.Trend() + jts.dlm.Seasonal(12) + jts.dlm.Noise())
    return time_large_panel("trend, season and noise fit", fit, 1_000_000, quick)


def large_auto(quick):
    fit = functools.partial(jts.sarima.auto, period=12)
    return time_large_panel("automatic SARIMA", fit, 100_000, quick)


def every_family(quick):
    """The survey's calls on a panel that is on the device, under `jit`. The host's are plain."""
    size = 40 if quick else 2000 if jax.default_backend() == "cpu" else 50_000
    for name, call in select_calls(quick).items():
        if name.startswith((*UNTRACEABLE, "hierarchy")):  # Its summing matrix is dense here.
            continue
        y = generate_series(size // 10 if name.startswith(EXPENSIVE) else size, 150)
        peers = time_on_host(lambda call=call, y=y: functools.partial(call, y), budget=0.01)
        with jax.enable_x64(precisions()[0] == "float64"):
            timing = measure(functools.partial(jax.jit(call), jax.device_put(y)), budget=0.01)
        yield Row(f"{name}, {len(y):,} x 150", timing, peers)


def sarima(quick):
    def prepare(batch, length, dtype):
        y = seasonal_walks(batch, length)
        return lambda: jts.sarima.fit(y, (0, 1, 1), (0, 1, 1), 12, dtype=dtype).loglik

    return sweep("airline fit", prepare, quick)


def auto(quick):
    def prepare(batch, length, dtype):
        y = seasonal_walks(batch, length)
        return lambda: jts.sarima.auto(y, 1 if quick else 12, dtype=dtype).aicc

    return sweep("automatic SARIMA", prepare, quick, largest_batch=256, longest=2048)


def stats(quick):
    def prepare(batch, length, dtype):
        y = seasonal_walks(batch, length)
        return lambda: jts.stats.adf(y, dtype=dtype).statistic

    return sweep("ADF test", prepare, quick)


def kalman(quick):
    model = jts.kalman.StateSpace(
        transition=0.9 * np.eye(4, k=1) + 0.1 * np.eye(4),
        transition_cov=np.eye(4),
        observation=noise(2, 4),
        observation_cov=np.eye(2),
        initial_cov=np.eye(4),
    )

    def prepare(batch, length, dtype, parallel):
        y = noise(batch, length, 2)
        return lambda: jts.kalman.smooth(model, y, parallel=parallel, dtype=dtype).mean

    for scan, parallel in {"sequential": False, "parallel": True}.items():
        by_scan = functools.partial(prepare, parallel=parallel)
        yield from sweep("smoother, 4 states", by_scan, quick, largest_batch=1024, scan=scan)


def dlm(quick):
    model = jts.dlm.Trend() + jts.dlm.Seasonal(12) + jts.dlm.Noise()

    def prepare(batch, length, dtype):
        y = seasonal_walks(batch, length)
        return lambda: jts.dlm.fit(model, y, dtype=dtype).loglik

    return sweep("trend, season and noise fit", prepare, quick, largest_batch=1024, longest=2048)


def hmm(quick):
    emission = jts.hmm.Gaussian(np.linspace(-2, 2, 8)[:, None], np.ones((8, 1)))
    model = jts.hmm.HMM(np.full(8, 1 / 8), 0.6 * np.eye(8) + 0.05, emission)

    def prepare(batch, length, dtype):
        y = noise(batch, length, 1)
        return lambda: jts.hmm.marginals(model, y, dtype=dtype)

    return sweep("marginals, 8 states", prepare, quick)


def crf(quick):
    @jax.jit
    def gradient(transitions, scores):
        return jax.grad(lambda t: jts.chain.log_partition(scores, t).sum())(transitions)

    def prepare(batch, length, dtype):
        arrays = (jnp.asarray(x, dtype) for x in (noise(23, 23), noise(batch, length, 23)))
        return functools.partial(gradient, *arrays)

    return sweep("log-partition gradient, 23 labels", prepare, quick, largest_batch=1024)


def linear(quick):
    def prepare(batch, length, dtype):
        table = noise(batch, length, 9)
        return lambda: jts.linear.fit(table[..., 1:], table[..., 0], dtype=dtype).coef

    return sweep("regression on 8 columns", prepare, quick)


def narx(quick):
    def prepare(batch, length, dtype):
        x = noise(batch, length, 1)
        y = np.tanh(np.roll(x, 1, 1)) + 0.1 * x[:, ::-1]
        options = {"hidden": (3,), "restarts": 0, "key": KEY, "dtype": dtype}
        return lambda: jts.narx.predict(jts.narx.fit(y, x, **options).model, y, x, dtype=dtype)[
            :, 2:
        ]

    return sweep("NARX fit and prediction", prepare, quick, largest_batch=256, longest=2048)


def tensorized_lstm(quick):
    @jax.jit
    def gradient(model, xs):
        return jax.grad(lambda model: jnp.mean(model(xs) ** 2))(model).cell.kernel

    def prepare(batch, length, dtype, depth):
        model = jts.nn.TensorizedLSTM(8, 8, 32, depth, dtype=np.float32, key=KEY)
        model = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), model)
        return functools.partial(gradient, model, jnp.asarray(noise(batch, length, 8), dtype))

    for depth in (2,) if quick else (2, 4, 8):
        by_depth = functools.partial(prepare, depth=depth)
        options = {"largest_batch": 256, "longest": 2048, "depth": f"depth {depth}"}
        yield from sweep("2D tensorized LSTM gradient", by_depth, quick, **options)


CASES = [sarima, auto, stats, kalman, dlm, hmm, crf, linear, narx, tensorized_lstm]
CASES += [every_family, large_airline, large_structural, large_auto]
