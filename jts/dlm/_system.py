"""From a sum of components to its regressor columns and its state-space form."""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import get_batch_shape
from jts.kalman import StateSpace
from jts.kalman.engine import MIN_BANDED_STATES, BandedStateSpace, Bands, GaplessStateSpace

if TYPE_CHECKING:
    from jts.dlm._model import DLM, Component

MAX_STATES = 1000
_VARIANCE_NAMES = ("variance", "variances", "dispersion")


class Span(NamedTuple):
    """The index in `y` of each series' first observation, and the length of `y`."""

    first: Int[Tensor, "*batch"]
    length: int


def check_model(model: Any) -> DLM:
    if not hasattr(model, "to_dlm"):
        raise TypeError(
            f"model must be a sum of components, such as dlm.Level() + dlm.Noise(), got "
            f"{type(model).__name__}."
        )
    model = model.to_dlm()
    sizes = [component.size for _, component in model.terms]
    if sizes.count(0) > 1 or not any(sizes):
        raise ValueError(
            "model needs at most one Noise or family of counts, and at least one other component."
        )
    if model.family is not None and model.box_cox is not None:
        raise ValueError("box_cox is for a Gaussian model. A family of counts has its own link.")
    if sum(sizes) > MAX_STATES:
        raise ValueError(
            f"model has {sum(sizes)} states, and the limit is {MAX_STATES}. For a long season, "
            "keep a few harmonics: Seasonal(period, harmonics=10)."
        )
    return model


def list_labels(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}[{i}]" for i in range(count)]


def map_states(model: DLM, describe: Any) -> np.ndarray:
    """`describe(component)`, repeated for each of its states."""
    return np.array([describe(c) for _, c in model.terms for _ in range(c.size)])


def find_regressor_states(model: DLM) -> np.ndarray:
    return map_states(model, lambda component: component.is_regressor)


def find_diffuse_columns(model: DLM) -> np.ndarray:
    """Whether each regressor's coefficient is diffuse."""
    return map_states(model, lambda part: not part.has_prior)[find_regressor_states(model)]


def is_static(component: Component) -> bool:
    """Whether its states are constant, diffuse coefficients."""
    return (
        component.is_regressor and not component.has_prior and vars(component)["variance"] is None
    )


def build_regressors(
    model: DLM, x: Tensor, times: np.ndarray, span: Span, dtype: Any, name: str = "x"
) -> Float[Tensor, "*batch time k"] | None:
    """The columns of all regressions and interventions, in the order of their states.

    A model of counts has its exposure, or its number of trials, as one more column at the end.
    """
    parts: list[Any] = [component for _, component in model.terms]
    expected_count = sum(part.column_count for part in parts)
    table = x[:, None] if np.ndim(x) == 1 else x
    if not expected_count and x is not None:
        raise ValueError(f"{name} was given, but the model has no dlm.Regression to use it.")
    if expected_count and np.shape(table)[-2:] != (len(times), expected_count):
        raise ValueError(
            f"{name} must have shape (..., {len(times)}, {expected_count}), a column for each "
            "coefficient of Regression(count) and for exposure or trials that are 'x', got "
            f"{None if x is None else np.shape(x)}."
        )
    exposure = None if model.family is None else get_exposure(model, table)
    columns = []
    for part in parts:
        if part.is_regressor:
            part_columns, table = part.columns(table, times, span)
            columns.append(part_columns)
        elif part.column_count:
            table = table[..., 1:]
    if exposure is not None:
        columns.append((exposure * np.ones(len(times), dtype))[..., None])
    if not columns:
        return None
    xp, batch_shape = get_namespace(columns), get_batch_shape(x=(columns, 2))
    columns = [
        xp.broadcast_to(part_columns, batch_shape + part_columns.shape[-2:])
        for part_columns in columns
    ]
    return xp.concatenate(columns, -1).astype(dtype)


def get_exposure(model: DLM, x: Float[Tensor, "*batch time k"] | None) -> Tensor:
    """The exposure or the trials of a model of counts: a number, or its column of `x` if given."""
    if not model.family.column_count:
        return np.array(model.family.exposure)
    earlier = itertools.takewhile(lambda term: not term[1].is_family, model.terms)
    return None if x is None else x[..., sum(part.column_count for _, part in earlier)]


def get_noise_variance(model: DLM) -> Tensor:
    return sum(vars(part).get("variance", 0) for _, part in model.terms if not part.size)


def build_state_space(
    model: DLM,
    columns: Float[Tensor, "time k"] | None,
    banded: bool = False,
    noise: Float[Tensor, "time"] | None = None,
) -> StateSpace:
    """One series' state-space form. The `banded` one is faster, and is not for users to edit.

    `noise` is the variance of each observation, in place of that of a `Noise`.
    """
    dtype = jnp.result_type(*jax.tree.leaves((model, columns, noise)))
    blocks = [component.block() for _, component in model.terms if component.size]
    transition = jax.scipy.linalg.block_diag(*(jnp.asarray(b.transition, dtype) for b in blocks))
    variances = jnp.concatenate([jnp.asarray(block.variances, dtype) for block in blocks])
    loadings = jnp.asarray(np.concatenate([part.loadings for _, part in model.terms]), dtype)
    identity = jnp.eye(len(variances), dtype=dtype)
    fields: dict[str, Any] = {"observation": loadings[None]}
    if columns is not None:
        is_regressor = find_regressor_states(model)
        rows = jnp.where(
            is_regressor, columns[:, np.maximum(np.cumsum(is_regressor) - 1, 0)], loadings
        )
        fields = {"observation_t": rows[:, None]}
    if noise is None:
        fields["observation_cov"] = jnp.full((1, 1), get_noise_variance(model), dtype)
    else:
        fields["observation_cov_t"] = noise[:, None, None]
    if any(component.has_prior for _, component in model.terms):
        fields["initial_mean"] = _concatenate_priors(model, "initial_mean", dtype)
        fields["initial_cov"] = identity * _concatenate_priors(model, "initial_variance", dtype)
    cls: Any = GaplessStateSpace if banded else StateSpace
    if banded and len(loadings) >= MIN_BANDED_STATES:
        starts = np.cumsum([0, *(len(block.variances) for block in blocks)]).tolist()
        full_rows = [first for first, block in zip(starts, blocks, strict=False) if block.companion]
        cls = functools.partial(BandedStateSpace, bands=Bands(tuple(full_rows)))
    return cls(
        transition=transition,
        transition_cov=identity * variances,
        start=map_states(model, lambda component: component.start).tolist(),
        **fields,
    )


def _concatenate_priors(model: DLM, field: str, dtype: Any) -> Float[Tensor, "n"]:
    pairs = [(getattr(component, field, None), component.size) for _, component in model.terms]
    return jnp.concatenate(
        [jnp.full(n, 0 if value is None else value, dtype) for value, n in pairs]
    )


def build_variance_mask(model: DLM) -> DLM:
    """The model with a boolean for each leaf. A dispersion is the variance of a random factor."""
    return jax.tree.map_with_path(lambda path, _: path[-1].name.endswith(_VARIANCE_NAMES), model)


def replace_zero_variances(model: DLM) -> tuple[DLM, Tensor]:
    """A model that can be filtered, and the factor by which to multiply its variances.

    The fit of a constant series has no variance, and that of a single point has NaN. Their means
    are still well defined: any variances give them.
    """
    flags = build_variance_mask(model)
    pairs = zip(jax.tree.leaves(model), jax.tree.leaves(flags), strict=True)
    total = jax.lax.stop_gradient(sum(jnp.sum(leaf) for leaf, flag in pairs if flag))
    filterable = jax.tree.map(
        lambda a, flag: jnp.where(total > 0, a, 1) if flag else a, model, flags
    )
    return filterable, jnp.where(total > 0, 1, total)
