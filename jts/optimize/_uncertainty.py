"""The sampling distribution of maximum-likelihood estimates, from the observed information."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jts._core.arrays import Tensor, check_integer, check_key, flatten, get_namespace
from jts._core.derivatives import forbid_derivatives
from jts._core.parameters import invert_constraints, name_leaves
from jts._core.results import Fit, take_series
from jts._core.status import Status
from jts.optimize._fit import SplitModel, map_models
from jts.optimize._implicit import (
    differentiate_along_axes,
    factor_hessian,
    find_independent_columns,
)
from jts.optimize._local import get_local_coordinates, move_parameters

Model = TypeVar("Model")

_MAX_ATTEMPTS = 1000


class Uncertainty(eqx.Module, Generic[Model]):
    """The normal approximation to the distribution of a fit's estimates.

    A parameter that is fixed or on its boundary has a variance of 0. A series that is not at a
    strict maximum of its likelihood has NaN throughout.

    Attributes:
        model: The estimates.
        root: A square root of the covariance, which is `root @ root.mT`.
    """

    model: Model
    root: Float[Tensor, "*batch parameters coordinates"]

    @property
    def covariance(self) -> Float[Tensor, "*batch parameters parameters"]:
        """The covariance of the entries of the model's float leaves, in the order of `names`."""
        return (self.root[..., None, :] * self.root[..., None, :, :]).sum(-1)

    @property
    def names(self) -> list[str]:
        """A name such as `"ar[0]"` for each row of `covariance`."""
        leaves = name_leaves(eqx.filter(self.model, eqx.is_inexact_array))
        return [
            name + (str(list(index)) if index else "")
            for name, leaf in leaves.items()
            for index in np.ndindex(leaf.shape[self.root.ndim - 2 :])
        ]

    @property
    def stderr(self) -> Model:
        """The model with a standard error in place of each estimate, or NaN if there is none."""
        xp, (leaves, structure) = get_namespace(self.root), flatten(self.model)
        errors, offset = xp.sqrt((self.root**2).sum(-1)), 0
        errors = xp.where(errors > 0, errors, xp.nan)
        for i, leaf in enumerate(leaves):
            if eqx.is_inexact_array(leaf):
                size = int(np.prod(leaf.shape[errors.ndim - 1 :]))
                leaves[i] = errors[..., offset : (offset := offset + size)].reshape(leaf.shape)
        return structure.unflatten(leaves)

    def sample(self, key: PRNGKeyArray, count: int) -> Model:
        """Draw `count` models for each series, along a new first axis.

        The normal distribution is truncated to the models that meet their constraints.
        """
        shape = (check_integer(count, "count", 1), *self.root.shape[:-2])
        index = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
        zeros = np.zeros(shape[1:], np.int32)
        fit, data = Fit(self.model, zeros, zeros, zeros), (self.root, check_key(key))
        options: Any = {"ranks": (2, None), "dtype": None, "index": index}
        return map_models(_draw_model, fit, data, {}, **options).model

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, self.root.shape[:-2])


def estimate_uncertainty(
    loss: Callable[..., Float[Array, ""]],
    model: Model | Fit[Model],
    *data: PyTree,
    fixed: Any = None,
    ranks: Sequence[int | None] | None = None,
    dtype: DTypeLike | None = None,
) -> Uncertainty[Model]:
    """Standard errors, the covariance and draws of the estimates, from the exact Hessian.

    >>> def loss(model, y):
    ...     return jnp.sum((y - model["level"]) ** 2) / 2
    >>> fit = jts.optimize.fit(loss, {"level": 0.0}, y := [1, 2, 3, 6])
    >>> print(jts.optimize.estimate_uncertainty(loss, fit, y).stderr["level"].round(6))
    0.5

    Args:
        loss: The negative log-likelihood of one series, as in `fit`.
        model: A fit, of any family, or the model at the optimum.
        data: The data that it was fitted to, with `ranks` as in `fit`.
        fixed: What the fit held, as it was given to `fit`.
        dtype: `float32` to compute in single precision.
    """
    if not callable(loss):
        raise TypeError("loss must be a function, and comes first.")
    remedy = "Pass its inputs through jax.lax.stop_gradient."
    model, data = forbid_derivatives((model, data), "jts.optimize.estimate_uncertainty", remedy)
    status = model.status if isinstance(model, Fit) else np.int32(Status.OK)
    options: Any = {"fixed": fixed, "ranks": ranks, "dtype": dtype, "status": status}
    return map_models(_estimate_series, model, data, {"loss": loss}, **options)


def _estimate_series(
    split: SplitModel, status: Array, *data: PyTree, restore_static: Any, loss: Any
) -> Uncertainty:
    def compute_loss(change: Array) -> tuple[Array, Array]:
        params = move_parameters(change, split.params, split.fixed_mask)
        model = restore_static(eqx.combine(params, split.constants))
        return loss(model, *data), ravel_pytree(params)[0]

    origin, is_logarithmic = get_local_coordinates(split.params)
    (gradient, _), (hessian, jacobian) = differentiate_along_axes(
        jax.grad(compute_loss, has_aux=True), jnp.zeros_like(origin)
    )
    # Where a logarithm tends to infinity, its Newton step stays near 1 instead of tending to 0.
    is_on_boundary = is_logarithmic & (jnp.abs(gradient) > jnp.abs(jnp.diag(hessian)) / 2)
    is_free = find_independent_columns(jacobian.T * ~is_on_boundary)
    root = factor_hessian(hessian, gradient, jnp.abs(origin) + is_logarithmic, is_free)
    root = jnp.sum(jacobian.T[:, :, None] * root, 1)
    is_success = (status == Status.OK) | (status == Status.COLLINEAR)
    return Uncertainty(
        eqx.combine(split.params, split.constants), jnp.where(is_success, root, jnp.nan)
    )


class _Draw(NamedTuple):
    model: PyTree


def _draw_model(
    split: SplitModel, index: Int[Array, ""], root: Array, key: PRNGKeyArray, **_: Any
) -> _Draw:
    estimates, unravel = ravel_pytree(split.params)
    key = jax.random.fold_in(key, index)

    def count_violations(values: Array) -> Array:
        return jnp.isnan(ravel_pytree(invert_constraints(unravel(values)))[0]).sum()

    def draw(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        noise = jax.random.normal(jax.random.fold_in(key, state[0]), root.shape[1:], root.dtype)
        values = estimates + jnp.sum(root * noise, 1)
        # A fixed value, such as a singular covariance, may have no free coordinates either.
        is_valid = count_violations(values) <= count_violations(estimates)
        return state[0] + 1, jnp.where(is_valid, values, jnp.nan), is_valid | jnp.isnan(root).any()

    start = jnp.uint32(0), estimates, jnp.array(False)
    values = jax.lax.while_loop(lambda s: ~s[2] & (s[0] < _MAX_ATTEMPTS), draw, start)[1]
    return _Draw(eqx.combine(unravel(values), split.constants))
