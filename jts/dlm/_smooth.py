"""The components and their states, given all the data."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import Tensor
from jts._core.execution import get_batch_shape, map_series
from jts._core.forecast import Forecast
from jts._core.inputs import find_observed
from jts._core.precision import apply_precision_policy
from jts.dlm._counts import read_counts
from jts.dlm._data import (
    CentredData,
    find_level_name,
    pad_to_bucket,
    prepare_data,
)
from jts.dlm._differenced_smoother import choose_smoother_routes, smooth_differenced
from jts.dlm._importance import (
    DEFAULT_PATHS,
    compute_weighted_moments,
    draw_normals,
    sample_weighted_paths,
)
from jts.dlm._laplace import build_gaussian_panel
from jts.dlm._system import (
    check_model,
)
from jts.kalman.engine import (
    KalmanPanel,
    smooth_components,
)

if TYPE_CHECKING:
    from jts.dlm._model import DLM, Component

Groups = tuple[tuple[str, ...], ...]


@apply_precision_policy("model", "x", keep_float64=("y",))
def decompose(
    model: DLM | Component,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    groups: Mapping[str, Sequence[str]] | None = None,
    key: PRNGKeyArray | None = None,
    paths: int = DEFAULT_PATHS,
    dtype: DTypeLike | None = None,
) -> dict[str, Forecast]:
    """Each component's share of the series, given all the data. The means add up to `y`.

    The result maps each component's name to a `Forecast`, whose `interval` is its band. Missing
    values are imputed, and steps before the first observation are NaN. With `box_cox`, the
    components are those of the transformed series. For counts, they add up to the signal.

    >>> parts = jts.dlm.decompose(jts.dlm.Level(0) + jts.dlm.Noise(), [1, 2, 6])
    >>> parts["level"].mean.round(6), parts["noise"].mean.round(6)
    (array([3., 3., 3.]), array([-2., -1.,  3.]))

    Args:
        model: The model, or its fit.
        y: The series.
        x: The columns of the model's regressions.
        groups: Sums of components to return in their place, such as
            `{"underlying": ["level", "petrol"]}`. A sum's band includes the covariances.
        key: For counts, correct the approximation by importance sampling.
        paths: How many paths of the states that draws.
        dtype: `float32` to compute in single precision.
    """
    model = check_model(model)
    groups = _check_groups(model, groups)
    data, means, variances = _smooth_panel(model, y, x, dtype, tuple(groups.values()), key, paths)
    parts = OrderedDict()  # JAX would sort a plain dict.
    for index, (name, members) in enumerate(groups.items()):
        mean = means[..., index] + (
            data.compute_shift() if find_level_name(model) in members else 0
        )
        parts[name] = Forecast.normal(mean.astype(dtype), variances[..., index])
    return parts


def _check_groups(model: DLM, groups: Any) -> dict[str, tuple[str, ...]]:
    names = [name for name, part in model.terms if not part.is_family]
    if groups is None:
        return {name: (name,) for name in names}
    if not isinstance(groups, Mapping) or not groups:
        raise TypeError(f"groups must be a dict from names to lists of components, got {groups!r}.")
    groups = {name: tuple(np.ravel(members).tolist()) for name, members in groups.items()}
    for name, members in groups.items():
        if not members or len(set(members) & set(names)) < len(members):
            raise ValueError(
                f"groups[{name!r}] must list distinct components of {names}, got {members}."
            )
    return groups


@apply_precision_policy("model", "x", keep_float64=("y",))
def states(
    model: DLM | Component,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    key: PRNGKeyArray | None = None,
    paths: int = DEFAULT_PATHS,
    dtype: DTypeLike | None = None,
) -> dict[str, Forecast]:
    """Each component's own states given all the data, with shape `(..., time, states)`.

    These hold a trend's slope, and the path of a coefficient that varies. `key` and `paths` are as
    in `decompose`.

    >>> jts.dlm.states(jts.dlm.Trend() + jts.dlm.Noise(), [1, 3, 5])["trend"].mean[:, 1].round(6)
    array([2., 2., 2.])
    """
    model = check_model(model)
    data, means, variances = _smooth_panel(model, y, x, dtype, None, key, paths)
    parts = OrderedDict()
    for name, index in model.slices.items():
        mean = means[..., index]
        if name == find_level_name(model):
            mean = mean + data.compute_shift()[..., None] * (np.arange(mean.shape[-1]) == 0)
        if mean.shape[-1]:
            parts[name] = Forecast.normal(mean.astype(dtype), variances[..., index])
    return parts


def _smooth_panel(
    model: DLM, y: Tensor, x: Tensor, dtype: Any, groups: Groups | None, key: Any, paths: int
) -> tuple[CentredData, Tensor, Tensor]:
    """The data, and the means and variances of each group, or without `groups` of each state."""
    data = pad_to_bucket(model, prepare_data(model, y, x, dtype))
    normals = draw_normals(model, data.y, key, paths)
    get_batch_shape(**data.get_arguments(model))  # Raises if the batch axes do not broadcast.
    routes = groups and choose_smoother_routes(model.replace_box_cox(None), data.y, data.columns)
    run = map_series(_smooth_series, groups=groups, differenced=routes)
    means, variances = run(**data.get_arguments(model), key=(normals, None))
    return data, means[..., -y.shape[-1] :, :], variances[..., -y.shape[-1] :, :]


def _smooth_series(
    model: DLM,
    y: Array,
    columns: Tensor,
    normals: Tensor,
    *,
    groups: Groups | None,
    differenced: bool | None,
) -> tuple[Array, Array]:
    if normals is None:
        panel, factor = build_gaussian_panel(model, y, columns)
        smooth = functools.partial(smooth_components, panel)
        if differenced:
            smooth = functools.partial(smooth_differenced, model, y)
    else:
        paths = sample_weighted_paths(model, read_counts(model, y, columns), normals)
        panel, factor, smooth = paths.panel, 1, functools.partial(compute_weighted_moments, paths)
    is_observed = find_observed(y, columns)[:, None]
    if groups is None:
        means, variances = smooth(None)
    else:
        means, variances = _smooth_groups(model, panel, smooth, groups, is_observed)
    nan_if_padding = jnp.where(panel.mask & is_observed.any(), 0, jnp.nan)[:, None]
    return means + nan_if_padding, variances * factor + nan_if_padding


def _smooth_groups(
    model: DLM, panel: KalmanPanel, smooth: Callable[..., Any], groups: Groups, is_observed: Array
) -> tuple[Array, Array]:
    owners = np.repeat(model.names, [part.size for _, part in model.terms])
    members = np.array([np.isin(owners, group) for group in groups])
    has_noise = np.array([not np.isin(group, owners).all() for group in groups])
    # At an observed step, a sum that includes the noise is the observation minus the other states.
    means, variances = smooth(np.vstack([members, ~members[has_noise]]))
    others, count = len(groups) - 1 + np.cumsum(has_noise), len(groups)
    is_remainder = has_noise & is_observed
    noise = has_noise * panel.model.observation_cov[0] if has_noise.any() else 0
    return (
        jnp.where(is_remainder, panel.y[:, 0] - means[:, others], means[:, :count]),
        jnp.where(is_remainder, variances[:, others], variances[:, :count] + noise),
    )
