"""A switching regression as a `Forecaster`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import Tensor, as_float, get_namespace, is_traced
from jts._core.constraints import positive, simplex
from jts._core.dataframes import align_columns, select_series
from jts._core.execution import get_batch_shape, map_series
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.inputs import check_data, pad_to_bucket
from jts._core.lengths import round_up_horizon
from jts._core.parameters import parameter
from jts._core.series import pad_right
from jts.chain.engine import compute_log_partition, draw_key_bits
from jts.hmm._emissions import as_state_table, check_probabilities
from jts.hmm._switching.likelihood import Parameters, build_design, build_switching_chain
from jts.hmm._switching.predict import build_steps, forecast_series, predict_series
from jts.hmm._switching.simulate import sample_futures
from jts.optimize import estimate_uncertainty

_MAX_HISTORIES = 1024


class SwitchingRegression(Forecaster):
    """A regression on lags of `y` and on `x`, whose parameters follow a hidden Markov chain `s`.

    Give `intercept` or `mean`. With `e[t]` normal, of variance `variance[s[t]]`, the forms are

        y[t] = intercept[s[t]] + coef[s[t]] @ x[t] + Σ ar[s[t], j - 1] y[t - j] + e[t]

        y[t] = mean[s[t]] + coef[s[t]] @ x[t] + z[t],  z[t] = Σ ar[s[t], j - 1] z[t - j] + e[t]

    The second is Hamilton's (1989). A parameter that is given once is shared by all states.

    >>> model = jts.hmm.SwitchingRegression([[0.9, 0.1], [0.2, 0.8]], intercept=[0, 3], ar=0.5)
    >>> jts.forecast(model, [0.2, 0.1, 3.4, 4.5], 2).mean.round(2)
    array([4.64, 4.29])

    Attributes:
        transition: The probability of each transition, `[from, to]`.
        intercept: `(states,)`, or None in the mean form.
        mean: `(states,)`, or None in the intercept form.
        ar: `(states, lags)`, or `(states,)` for one lag, or None.
        coef: `(states, k)`, or `(states,)` for one regressor, or None.
        variance: `(states,)`.
        initial: The probability of each state at the first observation. None is the stationary
            distribution. A fit does not estimate it.
        shared: The parameters that a fit keeps equal in all states, such as `"ar2"`.
        fixed_entries: What the fit held, as flat indices into the transition matrix and then a
            table with a row for each state. Standard errors leave these out.
    """

    transition: Float[Tensor, "*batch states states"] = parameter(simplex, rank=2)
    intercept: Float[Tensor, "*batch states"] | None = parameter(rank=1)
    mean: Float[Tensor, "*batch states"] | None = parameter(rank=1)
    ar: Float[Tensor, "*batch states lags"] | None = parameter(rank=2)
    coef: Float[Tensor, "*batch states k"] | None = parameter(rank=2)
    variance: Float[Tensor, "*batch states"] = parameter(positive, rank=1)
    initial: Float[Tensor, "*batch states"] | None = parameter(rank=1, constant=True)
    shared: tuple[str, ...] = eqx.field(static=True, kw_only=True)
    fixed_entries: tuple[int, ...] = eqx.field(static=True, kw_only=True, repr=False)

    def __init__(
        self,
        transition: Any,
        *,
        intercept: Any = None,
        mean: Any = None,
        ar: Any = None,
        coef: Any = None,
        variance: Any = 1.0,
        initial: Any = None,
    ) -> None:
        self.transition = transition = as_float(transition, "transition")
        check_probabilities(transition, "transition", 2)
        if (count := transition.shape[-1]) != transition.shape[-2]:
            raise ValueError(f"transition must be square, got shape {transition.shape}.")
        if (intercept is None) == (mean is None):
            raise ValueError("Give either intercept or, for Hamilton's form, mean.")
        shared = []
        terms = {"intercept": intercept, "mean": mean, "ar": ar, "coef": coef, "variance": variance}
        for name, value in terms.items():
            value, is_shared = _broadcast_states(value, name, count)
            setattr(self, name, value)
            shared += _name_columns(name, value) * is_shared
        self.initial = initial = as_float(initial, "initial")
        self.shared, self.fixed_entries = tuple(shared), ()
        if initial is not None:
            check_probabilities(initial, "initial", 1)
            if initial.shape[-1] != count:
                raise ValueError(f"initial must have {count} entries, got shape {initial.shape}.")
        if variance is None or not (
            is_traced(self.variance) or np.all(np.asarray(self.variance) > 0)
        ):
            raise ValueError("variance must be positive.")
        if mean is not None and count ** (self.lags + 1) > _MAX_HISTORIES:
            raise ValueError(
                f"The mean form needs states ** (lags + 1) to be at most {_MAX_HISTORIES:,}, got "
                f"{count} states and {self.lags} lags. Use fewer lags, or the intercept form."
            )

    @property
    def num_states(self) -> int:
        return self.transition.shape[-1]

    @property
    def lags(self) -> int:
        return 0 if self.ar is None else self.ar.shape[-1]

    @property
    def regressor_count(self) -> int:
        return 0 if self.coef is None else self.coef.shape[-1]

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        future = read_future(self, x_future, round_up_horizon(horizon))
        return _map_kernel(forecast_series, self, y, x, x_future=(future, 2))[..., :horizon]

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        return _map_kernel(predict_series, self, y, x)[..., -y.shape[-1] :]

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        x, future = regressors.get("x"), read_future(self, regressors.get("x_future"), horizon)
        shape = get_batch_shape(model=(self, "model"), y=(y, 1), x=(x, 2), x_future=(future, 2))
        bits = draw_key_bits(key, (*shape, paths))
        draws = _map_kernel(sample_futures, self, y, x, x_future=(future, 2), key=(bits, 2))
        return get_namespace(draws).moveaxis(draws, -2, 0)

    @property
    def label(self) -> str:
        """In the notation of Krolzig (1997), where I and M are the two forms."""
        return f"MS{'I' if self.mean is None else 'M'}({self.num_states})-AR({self.lags})"

    @property
    def arma_term_count(self) -> int:
        return self.lags

    def get_parameters(self) -> dict[str, Any]:
        params, estimates = pack_parameters(self), {}
        for column, name in enumerate(list_columns(self)):
            title = name
            if name.startswith("coef") and self.regressor_names:
                title = f"coef_{self.regressor_names[column - self.lags - 1]}"
            prefixes = [f"state{i}." for i in range(self.num_states)]
            for state, prefix in enumerate([""] if name in self.shared else prefixes):
                estimates[prefix + title] = params.table[..., state, column]
        return estimates | {"transition": self.transition}

    def estimate_standard_errors(self, y: Tensor, *, x: Tensor = None) -> dict[str, Any]:
        x = align_columns(x, list(self.regressor_names or ()) or None, "x")
        y, x = as_float(select_series(y, "y"), "y"), as_float(x, "x")
        x = check_data(y, x, self.regressor_count)
        is_fixed = build_redundancy_mask(self)
        errors = estimate_uncertainty(_compute_loss, self, y, x, fixed=is_fixed, ranks=(1, 2))
        return errors.stderr.get_parameters()


def _broadcast_states(value: Any, name: str, count: int) -> tuple[Tensor, bool]:
    """A parameter with an entry for each of `count` states, and whether it was given once."""
    if (value := as_float(value, name)) is None:
        return None, False
    value, axis = value.reshape(value.shape or (1,)), -1
    if name in ("ar", "coef"):
        value, axis = as_state_table(value, name), -2
    if value.shape[axis] not in (1, count):
        shape = "(states,)" if axis == -1 else "(states, n), with one row if it is shared,"
        raise ValueError(f"{name} must have shape {shape} for {count} states, got {value.shape}.")
    if not value.shape[-1]:
        return None, False
    is_shared = value.shape[axis] == 1
    return get_namespace(value).repeat(value, count, axis) if is_shared else value, is_shared


def _name_columns(name: str, value: Tensor) -> list[str]:
    if value is None:
        return []
    return [f"{name}{i + 1}" for i in range(value.shape[-1])] if name in ("ar", "coef") else [name]


def list_columns(model: SwitchingRegression) -> list[str]:
    """The name of each column of `Parameters.table`."""
    fields = "intercept", "mean", "ar", "coef", "variance"
    return [column for name in fields for column in _name_columns(name, getattr(model, name))]


def pack_parameters(model: SwitchingRegression) -> Parameters:
    """Join the fields of a model, or of a mask like it, into one table."""
    constant: Any = model.intercept if model.mean is None else model.mean
    parts: list[Any] = [constant[..., None], model.ar, model.coef, model.variance[..., None]]
    parts, xp = [part for part in parts if part is not None], get_namespace(parts)
    shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    table = xp.concatenate([xp.broadcast_to(part, shape + part.shape[-1:]) for part in parts], -1)
    return Parameters(model.transition, table, model.initial, model.lags, model.mean is not None)


def unpack_parameters(params: Parameters, like: SwitchingRegression) -> SwitchingRegression:
    """The inverse of `pack_parameters`, for one series."""
    ar, coef = (part if part.size else None for part in (params.ar, params.coef))
    leaves = params.transition, params.table[:, 0], ar, coef, params.variance, params.initial
    return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(leaves))


def find_shared_columns(model: SwitchingRegression) -> np.ndarray:
    return np.isin(list_columns(model), model.shared)


def build_redundancy_mask(model: SwitchingRegression) -> SwitchingRegression:
    """True at the entries that are no free parameters: fixed, or copies of a shared one."""
    count, is_shared = model.num_states, find_shared_columns(model)
    is_fixed = np.isin(np.arange(count * (count + len(is_shared))), model.fixed_entries)
    transition, table = (part.reshape(count, -1) for part in np.split(is_fixed, [count**2]))
    table = table | is_shared & (np.arange(count) > 0)[:, None]
    initial = None if model.initial is None else np.ones(count, bool)
    mask = Parameters(transition, table, initial, model.lags, model.mean is not None)
    return unpack_parameters(mask, model)


def read_future(model: SwitchingRegression, x_future: Tensor, length: int) -> Tensor:
    """Regressors of `length` rows. A model with none gets no columns, which carry the length."""
    if x_future is None:
        return np.zeros((length, 0), model.transition.dtype)
    return pad_right(x_future, length, axis=-2, fill=0)


def _map_kernel(
    kernel: Callable[..., Any], model: SwitchingRegression, y: Tensor, x: Tensor, **others: Any
) -> Any:
    x = check_data(y, x, model.regressor_count)
    y, x = pad_to_bucket(y.astype(model.transition.dtype), x)
    run = map_series(_apply_to_steps, function=kernel)
    return run(model=(model, "model"), y=(y, 1), x=(x, 2), **others)


def _apply_to_steps(
    model: SwitchingRegression, y: Array, x: Array, *others: Array, function: Callable[..., Any]
) -> Any:
    return function(pack_parameters(model), build_steps(y, x), *others)


def _compute_loss(model: SwitchingRegression, y: Array, x: Array) -> Float[Array, ""]:
    params = pack_parameters(model)
    table = jnp.where(find_shared_columns(model), params.table[0], params.table)
    params = dataclasses.replace(params, table=table)
    design = build_design(params, build_steps(y, x))
    return -compute_log_partition(build_switching_chain(params, design))
