"""The gradient of a fit in its data beside the fit alone, both under `jit`, in CPU time.

A gradient includes its fit, so a ratio of 0.5 means that it costs twice the fit.
"""

import equinox as eqx
import jax
import jax.numpy as jnp

from bench.families.accelerator import seasonal_walks
from bench.families.traced import FITS, measure_cpu_time
from bench.harness import Row


def compare_gradient(name, quick):
    fit, batch, length = FITS[name]

    def sum_estimates(y):
        estimates = jax.tree.leaves(eqx.filter(fit(y).model, eqx.is_inexact_array))
        return sum(leaf.sum() for leaf in estimates)

    with jax.enable_x64(True):
        y = jnp.asarray(seasonal_walks(batch, length))
        alone = measure_cpu_time(jax.jit(sum_estimates), y, quick=quick)
        differentiate = jax.jit(jax.value_and_grad(sum_estimates))
        timing = measure_cpu_time(differentiate, y, quick=quick)
        timing.quality["finite"] = float(jnp.isfinite(differentiate(y)[1]).all(1).mean())
    return Row(f"{name}, {batch} x {length}", timing, {"fit": alone})


def build_case(case_name, *names):
    def run_case(quick):
        # Only the first case runs in a quick check, since each takes long to compile.
        for name in names[: case_name == "custom"] if quick else names:
            yield compare_gradient(name, quick)

    run_case.__name__ = case_name
    return run_case


CASES = [
    build_case("custom", "robust line", "Kalman local level"),
    build_case("hmm", "HMM of 2 states"),
    build_case("sarima", "airline"),
    build_case("auto", "automatic SARIMA"),
    build_case("dlm", "trend, season and noise"),
]
