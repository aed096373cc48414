"""Maximum likelihood for any function from parameters to a model."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.checksum import record_checksum
from jts._core.execution import is_off_host
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit, get_model
from jts._core.status import warn_statuses
from jts.kalman._gaps import may_have_gap
from jts.kalman._inputs import check_data
from jts.kalman._likelihood import compute_general_loglik, compute_score, loglik
from jts.kalman._model import GaplessStateSpace, StateSpace
from jts.kalman._panel import build_panel
from jts.optimize import engine

Params = TypeVar("Params")


@apply_precision_policy("y", "x")
@record_checksum(y_rank=2)
def fit(
    build: Callable[[Params], StateSpace],
    params: Params | Fit[Params],
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    start: Params | Fit[Params] | None = None,
    fixed: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 1000,
    dtype: DTypeLike | None = None,
) -> Fit[Params]:
    """Maximise `loglik(build(params), y, x)`, separately for each series.

    >>> def random_walk(params):
    ...     return jts.kalman.StateSpace([[1.0]], [[params["step"] ** 2]], [[1.0]], [[0.0]])
    >>> print(abs(jts.kalman.fit(random_walk, {"step": 1.0}, [0, 2, 0, 2]).model["step"]).round(4))
    2.0

    Args:
        build: From one series' parameters to its model, written with `jax.numpy`. Compilations are
            cached by its identity, so define it once.
        params: The start: any pytree, whose float leaves are fitted, or an earlier fit. The
            result's `model` is the best such pytree. Fields of an Equinox module that are declared
            with `jts.optimize.parameter` keep their constraints.
        y: The observations, with `x` and `mask` as in `loglik`.
        start: An earlier fit, with `fixed`, `optimizer` and `max_steps` as in `jts.optimize.fit`.
        dtype: `float32` to compute in single precision.
    """
    if not callable(build):
        raise TypeError("build must be a function from params to a kalman.StateSpace.")
    axes = np.ndim(params.status) if isinstance(params, Fit) else 0

    def make_placeholder(leaf: Any) -> Any:
        if isinstance(leaf, float) or eqx.is_inexact_array(leaf):
            return np.zeros(np.shape(leaf)[axes:], dtype)
        return np.zeros(leaf.shape[axes:], leaf.dtype) if axes and eqx.is_array(leaf) else leaf

    model = eqx.filter_eval_shape(build, jax.tree.map(make_placeholder, get_model(params)))
    y, x, mask = check_data(model, y, x, mask)
    # A route that concrete data cannot take is left out of the compilation.
    has_missing = not is_off_host(y) and bool(np.isnan(y).any())
    loss = _Loss(build, has_missing, may_have_gap(model, y, x, mask))
    options = {"loss": loss, "optimizer": optimizer, "max_steps": max_steps}
    arguments = {"start": start, "fixed": fixed, "ranks": (2, 2, 1), "dtype": dtype}
    result = engine.map_models(_fit_series, params, (y, x, mask), options, **arguments)
    warn_statuses(result.status, "jts.kalman.fit")
    return result


@dataclasses.dataclass(frozen=True)
class _Loss:
    """Equal for equal arguments, so that a second fit finds the first one's compilation."""

    build: Callable[[Any], StateSpace]
    has_missing: bool
    has_gap: bool

    def build_model(self, params: Any, like: Array) -> StateSpace:
        model = jax.tree.map(lambda leaf: jnp.asarray(leaf, like.dtype), self.build(params))
        fields = {
            field.name: getattr(model, field.name) for field in dataclasses.fields(StateSpace)
        }
        return model if self.has_gap else GaplessStateSpace(**fields)

    def __call__(self, params: Any, y: Array, x: Tensor, mask: Tensor) -> Float[Array, ""]:
        model = self.build_model(params, y)
        if self.has_missing:
            return -compute_general_loglik(build_panel(model, y, x, mask))
        return -loglik(model, y, x, mask=mask)


@engine.guard_derivatives
def _fit_series(split: engine.SplitModel, *data: Any, **options: Any) -> Fit:
    result = engine.fit_series(split, *data, **options)
    model = options["loss"].build_model(options["restore_static"](result.model), data[0])
    score = compute_score(build_panel(*jax.lax.stop_gradient((model, *data))))
    return engine.add_likelihood(result, split, score.count)
