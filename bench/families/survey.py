"""The main functions on one short series, one long series and a panel, beside every peer.

Each is timed plain and under `jit`, on generated data that follow none of the models. A peer that
takes one series runs on a sample of a panel: its time is scaled up, and divided by the core count.
"""

import functools
import time

import jax
import numpy as np

from bench.calls import EXPENSIVE, UNTRACEABLE, select_calls
from bench.harness import CORES, Row, Timing, measure
from bench.peers import survey as peers
from bench.peers.loops import python_seconds, r_seconds


def compare(calls, count, length):
    panel = peers.generate_series(count, length)
    y, sample, scale = (panel[0], panel, 1) if count == 1 else (panel, panel[:10], count / CORES)
    r_calls = {name: code for name, code in peers.build_r_calls().items() if name in calls}
    r_times = r_seconds(r_calls, sample, peers.PERIOD)
    looped, batched = peers.build_looped_calls(), peers.build_batched_calls()
    for name, call in calls.items():
        timings = {"R": Timing(r_times[name] * scale)} if name in r_times else {}
        for peer, functions in looped.items():
            if name in functions:
                timings[peer] = Timing(python_seconds(functions[name], sample) * scale)
        for peer, functions in batched.items():
            if name in functions:
                timings[peer] = measure(functools.partial(functions[name], panel), budget=0.1)
        work = f"{name}, {count:,} x {length:,}"
        yield Row(work, measure(functools.partial(call, y), budget=0.1), timings)
        if not name.startswith(UNTRACEABLE):
            with jax.enable_x64(True):
                timing = measure(functools.partial(jax.jit(call), jax.device_put(y)), budget=0.1)
            yield Row(f"{work}, under jit", timing, timings)


def compare_large(quick, size, expensive_size):
    calls = select_calls(quick)
    expensive = {name: calls.pop(name) for name in list(calls) if name.startswith(EXPENSIVE)}
    yield from compare(calls, *size)
    yield from compare(expensive, *expensive_size)


def short(quick):
    return compare(select_calls(quick), 1, 150)


def long(quick):
    return compare_large(quick, (1, 1500 if quick else 20_000), (1, 2000))


def panel(quick):
    return compare_large(quick, (20 if quick else 3000, 150), (300, 150))


def floor(quick):
    """The least that a compiled call costs. XLA hands any but the smallest to another thread."""
    for length in (150, 1500):
        y, total = np.ones(length, np.float32), jax.jit(lambda y: y.sum())

        def seconds(y=y, total=total):
            resume = time.perf_counter() + 1e-4  # As between real calls, that thread falls asleep.
            while (start := time.perf_counter()) < resume:
                pass
            np.asarray(total(y))
            return time.perf_counter() - start

        yield Row(
            f"a jitted sum of {length} numbers", Timing(np.median([seconds() for _ in range(500)]))
        )


CASES = [floor, short, long, panel]
