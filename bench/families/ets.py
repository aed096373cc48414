"""Exponential smoothing: `ets.auto` and a forecast with a 95% interval, on the M3 series.

A peer runs on every k-th series, and its time is scaled up. `jts_error` is the MASE of jts on the
same series.
"""

import functools

from bench import harness
from bench.families.forecasters import compare, compute_mase, run_jts
from bench.families.sarima import competition
from bench.harness import Row, measure
from bench.peers import forecasters as peers

FIRST_CALL = """
import numpy as np, jts
generator = np.random.default_rng(0)
y = jts.stack([100 + generator.normal(size=n).cumsum() for n in range(20, 220, 5)])
jts.forecast(jts.ets.auto(y, 12), y, 12).interval()
"""


def compare_on_m3(frequency, stride, quick):
    task = competition(frequency, None, quick)
    data, error = (task.histories, task.futures), functools.partial(compute_mase, task.period)
    row = compare(f"M3 {frequency}, MASE", "ets", *data, task.period, error, stride)
    if harness.installed("smooth"):
        peer = functools.partial(peers.forecast_with_smooth, task.period, task.futures.shape[1])
        sample = task.histories[:: 4 * stride]
        row.peers["smooth"] = harness.measure_on_all_cores(peer, sample)
        row.peers["smooth"].seconds *= len(task.histories) / len(sample)
    return row


def monthly(quick):
    yield compare_on_m3("monthly", 4, quick)


def other_frequencies(quick):
    for frequency in ("yearly",) if quick else ("yearly", "quarterly", "other"):
        yield compare_on_m3(frequency, 1, quick)


def one_series(quick):
    for frequency in ("monthly",) if quick else ("monthly", "quarterly", "yearly"):
        task = competition(frequency, None, True)
        y, period = task.histories[-5], task.period
        timing = measure(functools.partial(run_jts, "ets", y, period, 12))
        row = Row(f"ets, one {frequency} series of {len(y)} steps", timing)
        if harness.installed("statsforecast"):
            run = functools.partial(peers.forecast_series, "ets", period, 12, y)
            row.peers["statsforecast"] = measure(run)
        yield row


def first_call(quick):
    work = "ets, a fresh process on 40 monthly series of 20 to 215 steps"
    yield Row(work, harness.measure_process(FIRST_CALL))


CASES = [monthly, other_frequencies, one_series, first_call]
