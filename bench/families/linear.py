"""Least squares against NumPy, which returns no standard errors."""

import numpy as np

import jts
from bench.harness import Row, measure


def draw_problems(count, rows, columns):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, rows, columns)), rng.normal(size=(count, rows))


def loop_over_lstsq(x, y):
    return np.array([np.linalg.lstsq(a, b)[0] for a, b in zip(x, y, strict=True)])


def compare(count, rows, columns):
    x, y = draw_problems(count, rows, columns)
    expected = loop_over_lstsq(x, y)
    timing = measure(
        lambda: jts.linear.fit(x, y),
        quality=lambda fit: {"largest difference": np.abs(fit.coef - expected).max()},
    )
    peers = {"numpy": measure(lambda: loop_over_lstsq(x, y))}
    return Row(f"{count} regressions of {rows} rows and {columns} columns", timing, peers)


def many_small(quick):
    for rows, columns in [(20, 3)] if quick else [(20, 3), (50, 4), (100, 8)]:
        yield compare(100 if quick else 10_000, rows, columns)


def single(quick):
    for rows, columns in [(50, 4)] if quick else [(50, 4), (100_000, 20), (5_000, 200)]:
        yield compare(1, rows, columns)


CASES = [many_small, single]
