"""Whole processes: the first ever, with an empty executable cache, and a later one.

`JTS_PEER_PYTHON` may name another interpreter that has statsforecast. `JTS_BASELINE` may name a
checkout of another version of jts, which is then timed with an empty cache.
"""

import os
import sys
import tempfile

from bench.harness import Row, Timing, data_dir, installed, measure_process

SCRIPT = """
import json, sys, time
from bench.peers.startup import *
{setup}
scores = {call}
{after}
print(json.dumps(scores))
"""
COUNT_COMPILATIONS = """
import jax
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
"""
REPORT_COMPILATIONS = "scores['compilations'] = sum('backend_compile' in e for e in events)"


def compare_processes(work, call, peer_call=None, *, has_warm_run=False):
    """Rows for the first process and for a later one."""
    peers = {}
    python = os.environ.get("JTS_PEER_PYTHON")
    if peer_call and (python or installed("statsforecast")):
        code = SCRIPT.format(setup="", call=peer_call, after="")
        peers["statsforecast"] = measure_process(code, python=python or sys.executable)
    code = SCRIPT.format(setup=COUNT_COMPILATIONS, call=call, after=REPORT_COMPILATIONS)
    with tempfile.TemporaryDirectory() as directory:
        yield Row(f"{work}, first process", measure_process(code, directory), dict(peers))
        later = measure_process(code, directory)
        if has_warm_run:
            after = f"t = time.perf_counter(); {call}; scores = {{'s': time.perf_counter() - t}}"
            warm = measure_process(SCRIPT.format(setup="", call=call, after=after), directory)
            peers["jts, warm"] = Timing(warm.quality["s"])
        yield Row(f"{work}, later process", later, peers)
    if baseline := os.environ.get("JTS_BASELINE"):
        code = SCRIPT.format(setup=f"sys.path.insert(0, {baseline!r})", call=call, after="")
        yield Row(f"{work}, first process of the baseline", measure_process(code))


def compare_tables(count):
    work = f"Automatic ARIMA on {count} monthly series"
    return compare_processes(work, f"run_jts_table({count})", f"run_statsforecast_table({count})")


def ragged_table(quick):
    """Series of 25 to 220 months."""
    yield from compare_tables(4 if quick else 40)


def one_series(quick):
    yield from compare_tables(1)


def default_forecaster(quick):
    """Beside the mean of statsforecast's ARIMA, ETS and Theta."""
    count = 4 if quick else 40
    calls = f"run_jts_default({count})", f"run_statsforecast_ensemble({count})"
    yield from compare_processes(f"The default forecaster on {count} monthly series", *calls)


def weekly_gaps(quick):
    """statsforecast takes no gaps, so this has no peer."""
    if data_dir():
        yield from compare_processes("Weekly sales with gaps and regressors", "run_jts_weekly()")


def main_job(quick):
    """Automatic ARIMA on the data of `examples/forecast_m3.py`."""
    if not quick:
        yield from compare_processes("All of M3 monthly", "run_jts_m3()", has_warm_run=True)


CASES = [ragged_table, one_series, default_forecaster, weekly_gaps, main_job]
