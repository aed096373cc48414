"""Where to start the search, in the coordinates of `jts.dlm._estimate`."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jts._core.arrays import Tensor
from jts.dlm._components import Cycle, Seasonal, Trend
from jts.dlm._model import DLM
from jts.dlm._periods import find_peak_periods
from jts.dlm._regressors import Regression
from jts.dlm._system import find_regressor_states
from jts.optimize.engine import to_free

# In each start one variance dominates, and the others are this much of their units.
_MINOR_VARIANCE = 0.05
_CYCLE_PERIODS = 2 + np.geomspace(1, 200, 14)
# A nearly deterministic cycle has a narrow optimum, so starts at the periodogram's peaks have this
# damping, with this much of the other variances.
_PEAK_DAMPING, _PEAK_VARIANCE = 0.999, 1e-3
_EXTRA_PEAKS = 2


def repeat_for_entries(model: DLM, labels: DLM) -> np.ndarray:
    """Each leaf's label, repeated for each of its entries in the order of `ravel_pytree`."""
    pairs = zip(jax.tree.leaves(model), jax.tree.leaves(labels), strict=True)
    return np.concatenate([np.full(leaf.size, label) for leaf, label in pairs])


def compute_variance_units(model: DLM, columns: Tensor) -> Float[Array, "k"]:
    """For each variance, a size at which it matters about as much as noise of variance one."""
    ones, column_ends = jax.tree.map(jnp.ones_like, model), np.cumsum(find_regressor_states(model))
    parts = dict(ones.components)
    for name, part in ones.terms:
        if isinstance(part, Trend):
            parts[name] = eqx.tree_at(lambda t: t.slope_variance, part, part.slope_variance / 100)
            if part.size > 2:
                higher = part.higher_variances / 100.0 ** np.arange(2, part.size)
                parts[name] = eqx.tree_at(lambda t: t.higher_variances, parts[name], higher)
        elif isinstance(part, Seasonal) and part.harmonics:
            parts[name] = jax.tree.map(lambda one, part=part: one / part.size**2, part)
        elif isinstance(part, Regression) and part.variance is not None:
            regressors = columns[:, column_ends[model.slices[name]] - 1]
            power = jnp.nanmean(regressors**2, 0)
            parts[name] = eqx.tree_at(
                lambda r: r.variance, part, 1 / jnp.where(power > 0, power, 1)
            )
    return ravel_pytree(DLM(parts, model.names))[0]


def build_starts(
    model: DLM, is_variance: np.ndarray, fixed_mask: Array, units: Array, y: Array, columns: Tensor
) -> Float[Array, "starts k"]:
    """The model's values, each variance dominant in turn, and a range of periods for each cycle."""
    values, free = ravel_pytree(model)[0], ravel_pytree(to_free(model))[0]
    ratios = values / units
    # Variances that are all 1 are defaults, and say nothing. One of zero would never move.
    is_default = jnp.all(~is_variance | fixed_mask | (values == 1))
    ratios = jnp.where(is_default | ~jnp.isfinite(ratios), 1, ratios)
    largest = jnp.max(jnp.where(is_variance & ~fixed_mask, ratios, 0))
    ratios = jnp.maximum(ratios / jnp.where(largest > 0, largest, 1), 1e-6)
    dominant = np.maximum(np.eye(len(free))[is_variance], _MINOR_VARIANCE)
    starts = jnp.where(
        is_variance, jnp.sqrt(jnp.vstack([ratios, dominant.astype(free.dtype)])), free
    )
    paths = jax.tree.map_with_path(lambda path, _: f"{path[-2].key}.{path[-1].name}", model)
    labels = repeat_for_entries(model, paths)
    cycles = [name for name, part in model.terms if isinstance(part, Cycle)]
    if not cycles:
        return starts
    for name in cycles:
        periods = np.log(_CYCLE_PERIODS - 2).astype(free.dtype)[:, None]
        starts = jnp.vstack([starts, jnp.where(labels == f"{name}.period", periods, starts[0])])

    peaks = jnp.log(find_peak_periods(model, y, columns, len(cycles) + _EXTRA_PEAKS) - 2)
    is_noise = np.isin(labels, [f"{name}.variance" for name, part in model.terms if not part.size])
    peak_starts = jnp.where(
        is_variance, np.where(is_noise, 1, _MINOR_VARIANCE**2).astype(free.dtype), free
    )
    for i, name in enumerate(cycles):
        peak_starts = jnp.where(
            labels == f"{name}.period", jnp.roll(peaks, -i)[:, None], peak_starts
        )
        peak_starts = jnp.where(labels == f"{name}.variance", _PEAK_VARIANCE**0.5, peak_starts)
        logit = math.log(_PEAK_DAMPING / (1 - _PEAK_DAMPING))
        peak_starts = jnp.where(labels == f"{name}.damping", logit, peak_starts)
    return jnp.vstack([starts, peak_starts])


def compute_change_scale(y: Array, is_observed: Array) -> Array:
    """The root mean square of the changes between neighbours, or failing that of the values."""
    size = jnp.max(jnp.where(is_observed, jnp.abs(y), 0))
    size = jnp.where((size > 0) & (size < jnp.inf), size, 1)
    pairs = is_observed[1:] & is_observed[:-1]
    power = jnp.sum(jnp.where(pairs, jnp.diff(y / size), 0) ** 2) / pairs.sum(dtype=y.dtype)
    return size * jnp.where(power > 0, jnp.sqrt(power), 1)
