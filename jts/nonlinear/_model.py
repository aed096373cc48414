"""The nonlinear state-space model, and checked calls of its functions."""

import contextlib
import dataclasses
import inspect
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts import kalman
from jts._core.arrays import Tensor
from jts._core.constraints import covariance
from jts._core.parameters import parameter
from jts.nonlinear._function import Function, wrap_function

_FUNCTION_FIELDS = ("transition", "observation", "observation_logpdf", "observation_sampler")


class StateSpace(eqx.Module):
    """A model of observations `y`, with hidden states that follow your own functions.

        y[t]       = observation(state[t]) + noise
        state[t+1] = transition(state[t]) + noise

    The noises are independent and normal, with covariances `observation_cov` and `transition_cov`.
    Axes in front of those shown count a batch of models.

    Each function is written with `jax.numpy` for one state of shape `(n,)`. In a call with inputs
    `x`, every function gets `x[t]` as a further argument. It may be an Equinox module, whose
    float leaves are then parameters of the model. Compilations are cached by its identity, so
    define it once. A file holds only its name: load the model with `jts.load(path, like=model)`.

    >>> model = jts.nonlinear.StateSpace(
    ...     transition=jnp.tanh,
    ...     observation=jnp.exp,
    ...     transition_cov=[[0.1]],
    ...     observation_cov=[[0.5]],
    ...     initial_mean=[0.0],
    ...     initial_cov=[[1.0]],
    ... )
    >>> model.num_states
    1

    Attributes:
        initial_mean: The mean of the first state, before `y[0]` is seen.
        initial_cov: Its covariance.
        observation_logpdf: For the particle filter, `(y, state) -> log p(y | state)`, in place of
            `observation` and `observation_cov`. If it returns one term for each element of `y`,
            the terms of missing elements are dropped. If it returns one number, it must handle
            a `y` that is partly NaN.
        observation_sampler: `(key, state) -> y`, a draw from that density. Only `simulate` and
            `forecast` need it.
    """

    transition: Any = eqx.field(converter=wrap_function, default=None)
    transition_cov: Float[Tensor, "*batch n n"] = parameter(covariance, rank=2, default=None)
    observation: Any = eqx.field(converter=wrap_function, default=None)
    observation_cov: Float[Tensor, "*batch p p"] = parameter(covariance, rank=2, default=None)
    initial_mean: Float[Tensor, "*batch n"] = parameter(rank=1, default=None)
    initial_cov: Float[Tensor, "*batch n n"] = parameter(covariance, rank=2, default=None)
    observation_logpdf: Any = eqx.field(converter=wrap_function, default=None)
    observation_sampler: Any = eqx.field(converter=wrap_function, default=None)

    def __check_init__(self) -> None:
        for name in ("transition", "transition_cov", "initial_mean", "initial_cov"):
            if getattr(self, name) is None:
                raise TypeError(f"{name} must be given.")
        for name in _FUNCTION_FIELDS:
            if not isinstance(value := getattr(self, name), Function | None):
                raise TypeError(
                    f"{name} must be a function, got {type(value).__name__}. For a model of "
                    "matrices, use jts.kalman.StateSpace."
                )
        is_gaussian = self.observation_logpdf is None
        if {self.observation is not None, self.observation_cov is not None} != {is_gaussian}:
            raise ValueError("Give either observation and observation_cov, or observation_logpdf.")
        if is_gaussian and self.observation_sampler is not None:
            raise ValueError("observation_sampler needs observation_logpdf.")
        # The linear model checks the shapes and covariances, which have the same names there.
        states = (1, *self.transition_cov.shape)[-1]
        noise_cov = self.observation_cov if is_gaussian else np.eye(1)
        loadings = np.zeros(((1, *noise_cov.shape)[-1], states))
        start = self.initial_mean, self.initial_cov
        kalman.StateSpace(np.eye(states), self.transition_cov, loadings, noise_cov, *start)

    @property
    def num_states(self) -> int:
        """The length of the state."""
        return self.initial_mean.shape[-1]

    @property
    def num_observed(self) -> int | None:
        """The length of one step's observation. With `observation_logpdf`, `None`."""
        return None if self.observation_cov is None else self.observation_cov.shape[-1]


def build_model_argument(model: Any, name: str = "model") -> tuple[StateSpace, list[Any]]:
    """The model and the rank of each leaf, as `map_series` takes them."""
    if not isinstance(model, StateSpace):
        kind = f"{type(model).__module__.split('._')[0]}.{type(model).__name__}"
        raise TypeError(f"{name} must be a nonlinear.StateSpace, got {kind}.")
    if not all(isinstance(getattr(model, field), Function | None) for field in _FUNCTION_FIELDS):
        model = dataclasses.replace(model)  # `equinox.tree_at` runs no converter.
    ranks: list[Any] = []
    for field in dataclasses.fields(StateSpace):
        if (value := getattr(model, field.name)) is not None:
            ranks += value.ranks if field.name in _FUNCTION_FIELDS else [field.metadata["rank"]]
    return model, ranks


def _call_function(
    model: StateSpace, name: str, size: int | None, **arguments: Any
) -> Float[Array, "size"]:
    """The result as a vector in the dtype of the state. A `size` of None allows any length."""
    function = getattr(model, name).restore_callable()
    arguments = {key: value for key, value in arguments.items() if value is not None}
    try:
        with contextlib.suppress(ValueError):  # Some callables have no signature.
            inspect.signature(function).bind(*arguments.values())
    except TypeError as error:
        raise TypeError(
            f"{name} must accept ({', '.join(arguments)}): {error}. Every function takes x if, and "
            "only if, the call has x."
        ) from None
    result = jnp.atleast_1d(jnp.asarray(function(*arguments.values())))
    if result.ndim > 1 or size not in (None, len(result)):
        raise ValueError(f"{name} must return shape ({size or 'p'},), got {result.shape}.")
    return result.astype(arguments["state"].dtype)


def apply_transition(model: StateSpace, state: Array, x: Tensor) -> Float[Array, "n"]:
    return _call_function(model, "transition", model.num_states, state=state, x=x)


def apply_observation(model: StateSpace, state: Array, x: Tensor) -> Float[Array, "p"]:
    return _call_function(model, "observation", model.num_observed, state=state, x=x)


def apply_sampler(model: StateSpace, key: PRNGKeyArray, state: Array, x: Tensor) -> Array:
    return _call_function(model, "observation_sampler", None, key=key, state=state, x=x)


def apply_logpdf(model: StateSpace, y: Array, state: Array, x: Tensor) -> Float[Array, "#p"]:
    terms = _call_function(model, "observation_logpdf", None, y=y, state=state, x=x)
    if len(terms) not in (1, len(y)):
        raise ValueError(
            f"observation_logpdf must return one number or shape {y.shape}, got {terms.shape}."
        )
    return terms
