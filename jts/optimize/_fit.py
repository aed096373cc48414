"""Fitting any pytree model to each series of a panel."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, PyTree

from jts._core.arrays import (
    Tensor,
    as_float,
    check_integer,
    check_optimizer,
    get_namespace,
    is_traced,
)
from jts._core.execution import map_series
from jts._core.fixed import count_free_parameters, fix_boundaries, fix_parameters
from jts._core.parameters import get_declared_ranks
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit, get_model
from jts._core.status import Status, classify_status, warn_statuses
from jts.optimize._driver import find_minimum
from jts.optimize._free import from_free, merge_start, to_free
from jts.optimize._implicit import guard_derivatives

Model = TypeVar("Model")


def fit(
    loss: Callable[..., Float[Array, ""]],
    model: Model | Fit[Model],
    *data: PyTree,
    start: Model | Fit[Model] | None = None,
    fixed: Any = None,
    nobs: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 1000,
    ranks: Sequence[int | None] | None = None,
    dtype: DTypeLike | None = None,
) -> Fit[Model]:
    """Minimise `loss(model, *data)` separately for each series of a panel.

    >>> def loss(model, y):
    ...     return jnp.sum((y - model["level"]) ** 2)
    >>> jts.optimize.fit(loss, {"level": 0.0}, [[1, 2, 3], [5, 6, 10]]).model["level"].round(6)
    array([2., 7.])

    Args:
        loss: A scalar function of the model and the data of one series. Compilations are cached
            by its identity, so define it once, and pass arrays in `data`, not by closure.
        model: The start: any pytree, whose float leaves are fitted. Fields declared with
            `parameter` keep their constraints, and one that starts on its boundary, such as a
            variance of 0, stays there.
        data: Arrays, or pytrees of them.
        start: An earlier fit, to start each series from its own. It may also be given as `model`.
        fixed: What to hold: names; a dict of values, with NaN for entries left free; or a pytree
            of booleans like the model.
        nobs: How many observations each series has. It declares that `loss` is a negative
            log-likelihood, so the fit has `loglik`, `aic`, `aicc` and `bic`.
        optimizer: Any Optax transformation. The default is `bfgs`, or `lbfgs` for large models.
        max_steps: The most evaluations for one series.
        ranks: For each item of `data`, its number of axes for one series, or `None` if all series
            share it. By default the first is `(..., time)`, and the others have its leading axes.
        dtype: `float32` to compute in single precision.
    """
    if not callable(loss):
        raise TypeError("loss must be a function, and comes first: fit(loss, model, *data).")
    options = {"loss": loss, "optimizer": optimizer, "max_steps": max_steps}
    if nobs is not None:
        nobs = get_namespace(nobs).asarray(nobs)
        if nobs.dtype.kind not in "iu" or (not is_traced(nobs) and (nobs < 0).any()):
            raise ValueError(
                f"nobs must be a count, or an array of one for each series, got {nobs}."
            )
    arguments = {"start": start, "fixed": fixed, "ranks": ranks, "nobs": nobs, "dtype": dtype}
    result = map_models(_fit_loss, model, data, options, **arguments)
    warn_statuses(result.status, "jts.optimize.fit")
    return result


class SplitModel(NamedTuple):
    """One series' model: its float leaves, which of their entries are fixed, and other arrays."""

    params: PyTree
    fixed_mask: PyTree
    constants: PyTree


def map_models(
    kernel: Callable[..., Any],
    model: Any,
    data: tuple[PyTree, ...],
    options: dict[str, Any],
    *,
    start: Any = None,
    fixed: Any = None,
    ranks: Sequence[int | None] | None = None,
    dtype: DTypeLike | None = None,
    **scalars: Tensor,
) -> Any:
    """Read the arguments of `fit`, and run a kernel like `fit_series` on each series.

    The kernel takes a `SplitModel`, `scalars` and `data`. Its keywords are `options` and
    `restore_static`, which adds a model's leaves that are not arrays. Its result has a `model`.
    """
    check_integer(options.get("max_steps", 1), "max_steps", 1)
    check_optimizer(options.get("optimizer"))
    data = tuple(map(_convert_data, data))
    data_ranks = _infer_ranks(data) if ranks is None else list(ranks)
    if len(data_ranks) != len(data):
        raise ValueError(f"ranks needs an entry for each of the {len(data)} items of data.")
    source = model if start is None else start
    batch_axes = np.ndim(source.status) if isinstance(source, Fit) else None
    # Inside dicts, any pytree keeps its structure through `apply_precision_policy`.
    traced_values = list(filter(is_traced, jax.tree.leaves(fixed)))
    inputs = {"model": merge_start(get_model(model), start), "fixed": traced_values}
    arguments = kernel, fixed, options, data_ranks, batch_axes, scalars
    return _map_split_models(inputs, {"items": data}, *arguments, dtype=dtype)


def _convert_data(item: Any) -> PyTree:
    """Turn a list of numbers or a column into an array, and masked entries into NaN."""
    if _is_one_array(item):
        return get_namespace(item).asarray(item)
    return jax.tree.map(lambda leaf: as_float(leaf) if np.ma.isMaskedArray(leaf) else leaf, item)


def _is_one_array(item: Any) -> bool:
    """A list of numbers or a column is one array. Any other container is a pytree."""
    if isinstance(item, list):
        return not any(eqx.is_array(leaf) for leaf in jax.tree.leaves(item))
    return hasattr(item, "__array__") and not eqx.is_array(item)


def _infer_ranks(data: tuple[PyTree, ...]) -> list[Any]:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(data)]
    batch_shape = shapes[0][:-1] if shapes else ()
    if not batch_shape:
        return [None] * len(data)
    if any(
        shape and (shape[: len(batch_shape)] != batch_shape or shape == batch_shape)
        for shape in shapes
    ):
        raise ValueError(
            f"It is not clear which axes of data, with shapes {shapes}, count the series. Pass "
            "ranks=, with each item's number of axes for one series, or None if it is shared."
        )
    return [
        [
            np.ndim(leaf) - len(batch_shape) if np.ndim(leaf) else None
            for leaf in jax.tree.leaves(item)
        ]
        for item in data
    ]


@dataclasses.dataclass(frozen=True)
class _StaticLeaves:
    """Equal for equal leaves, so that a second fit finds the first one's compilation."""

    leaves: tuple[Any, ...]
    structure: Any

    def __call__(self, arrays: PyTree) -> PyTree:
        return eqx.combine(arrays, self.structure.unflatten(self.leaves))


@apply_precision_policy("inputs", "data")
def _map_split_models(
    inputs: dict[str, Any],
    data: dict[str, Any],
    kernel: Callable[..., Any],
    fixed: Any,
    options: dict[str, Any],
    data_ranks: list[Any],
    batch_axes: int | None,
    scalars: dict[str, Tensor],
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    model, fixed_mask = fix_parameters(inputs["model"], fixed)
    is_parameter = jax.tree.map(eqx.is_inexact_array, model)
    params, rest = eqx.partition(model, is_parameter)
    if not jax.tree.leaves(params):
        raise ValueError("model has no float parameters to fit. Write 0.0, not 0.")
    constants, static = eqx.partition(rest, eqx.is_array)
    split = SplitModel(
        params, eqx.filter(fix_boundaries(model, fixed_mask), is_parameter), constants
    )
    model_ranks = get_declared_ranks(split)
    if batch_axes is not None:
        model_ranks = [np.ndim(leaf) - batch_axes for leaf in jax.tree.leaves(split)]
    leaves, structure = jax.tree.flatten(static)
    restore_static = _StaticLeaves(tuple(leaves), structure)
    result = map_series(kernel, restore_static=restore_static, **options)(
        model=(split, model_ranks),
        **{name: (value, 0) for name, value in scalars.items()},
        **{
            f"data[{i}]": pair for i, pair in enumerate(zip(data["items"], data_ranks, strict=True))
        },
    )
    return eqx.tree_at(lambda result: result.model, result, restore_static(result.model))


def fit_series(
    split: SplitModel,
    *data: PyTree,
    restore_static: Callable[[PyTree], PyTree],
    loss: Callable[..., Any],
    **search_options: Any,
) -> Fit:
    """Minimise a user's `loss(model, *data)` for one series."""

    def compute_loss(model: PyTree) -> Float[Array, ""]:
        value = loss(restore_static(model), *data)
        if jnp.ndim(value):
            raise ValueError(f"loss must return one number a series, got shape {value.shape}.")
        return value

    starts = jax.tree.map(lambda x: x[None], to_free(split.params))
    minimum = find_minimum(
        compute_loss, lambda free: from_free(free, *split), starts, **search_options
    )
    return Fit(from_free(minimum.params, *split), minimum.value, minimum.status, minimum.steps)


def add_likelihood(fit: Fit, split: SplitModel, nobs: Tensor) -> Fit:
    """The result of `fit_series`, given that its loss is a negative log-likelihood."""
    num_params = jnp.asarray(count_free_parameters(split.params, split.fixed_mask))
    is_invalid = fit.status == Status.INVALID
    status = classify_status(fit.status, nobs=nobs, min_nobs=num_params, is_invalid=is_invalid)
    counts = nobs.astype(jnp.int32), num_params
    return Fit(fit.model, fit.objective, status, fit.steps, -fit.objective, *counts)


@guard_derivatives
def _fit_loss(split: SplitModel, nobs: Array | None, *data: PyTree, **options: Any) -> Fit:
    result = fit_series(split, *data, **options)
    return result if nobs is None else add_likelihood(result, split, nobs)
