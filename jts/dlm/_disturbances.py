"""Each component's own noise given all the data, which locates outliers and breaks."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor
from jts._core.execution import map_series
from jts._core.inputs import find_observed
from jts._core.precision import apply_precision_policy
from jts.dlm._components import Trend
from jts.dlm._data import pad_to_bucket, prepare_data
from jts.dlm._laplace import build_gaussian_panel
from jts.dlm._model import DLM, Component
from jts.dlm._system import check_model, list_labels
from jts.kalman import Disturbance
from jts.kalman.engine import smooth_panel_disturbances


@apply_precision_policy("model", "x", keep_float64=("y",))
def smooth_disturbances(
    model: DLM | Component,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> dict[str, Disturbance]:
    """Each component's noise given all the data, and its auxiliary residual, as `(..., time)`.

    A large residual marks an outlier in `noise`, and a break in any other component. A state's
    disturbance is dated by the first step that it changes, so the residual of a level at `t` is
    the z statistic of `Intervention(t)`, and that of the noise is the one of a `"pulse"`.

    A trend has the entries `trend` and `trend.slope`. A regression has one for each coefficient
    that varies. Steps before the first observation are NaN. For counts, the results are those of
    the approximating Gaussian model, and the family's entry marks the outliers.

    >>> model = jts.dlm.Level(0.1) + jts.dlm.Noise()
    >>> level = jts.dlm.smooth_disturbances(model, [0, 0, 0, 5, 5, 5])["level"]
    >>> int(np.nanargmax(level.auxiliary_residual))
    3
    """
    model = check_model(model)
    data = pad_to_bucket(model, prepare_data(model, y, x, dtype))
    tables = map_series(_smooth_series)(**data.get_arguments(model))
    return OrderedDict(  # JAX would sort a plain dict.
        (name, Disturbance(*(table[..., -y.shape[-1] :, index] for table in tables)))
        for index, name in enumerate(_build_rows(model))
    )


def _build_rows(model: DLM) -> dict[str, np.ndarray]:
    """The weights of each named disturbance on the states' noise. The observation's are zeros."""
    identity = np.eye(sum(part.size for _, part in model.terms))
    rows: dict[str, np.ndarray] = {}
    for name, part in model.terms:
        states = identity[model.slices[name]]
        if isinstance(part, Trend):
            slopes = [f"{name}.slope{degree if degree > 1 else ''}" for degree in range(part.size)]
            rows.update(zip([name, *slopes[1:]], states, strict=True))
        elif not part.is_regressor:
            rows[name] = part.loadings @ states
        elif vars(part)["variance"] is not None:
            rows.update(zip(list_labels(name, part.size), states, strict=True))
    return rows


def _smooth_series(model: DLM, y: Array, columns: Tensor) -> Disturbance:
    panel, factor = build_gaussian_panel(model, y, columns)
    rows = np.reshape(list(_build_rows(model).values()), (-1, panel.model.num_states))
    observation, transition = smooth_panel_disturbances(panel, rows)
    is_valid = panel.mask & find_observed(y, columns).any()

    def merge_tables(noise: Array, states: Array) -> Array:
        # The engine dates a state's disturbance by the step before the one that it changes.
        states = jnp.where(panel.mask[:-1, None], states[:-1], jnp.nan)
        states = jnp.pad(states, ((1, 0), (0, 0)), constant_values=jnp.nan)
        return jnp.where(is_valid[:, None], jnp.where(rows.any(1), states, noise), jnp.nan)

    mean, variance, residual = jax.tree.map(merge_tables, observation, transition)
    return Disturbance(mean, variance * factor, jnp.where(factor > 0, residual, jnp.nan))
