"""One series' data, laid out for a scan over time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts.nonlinear._model import StateSpace, apply_logpdf, apply_observation


class Data(NamedTuple):
    """The data of each step, or of one. A field that does not apply is `None`.

    Attributes:
        y: The observations, which are NaN at padding and where `lacks_input`.
        filled_y: The same without NaN, for `observation_logpdf`.
        transition_x: The inputs of the transition.
        observation_x: The inputs of the observation, without the NaN behind `lacks_input`.
        lacks_input: Whether an observation depends on an input that is missing.
        mask: False where the state does not move.
    """

    y: Float[Array, "*time p"]
    filled_y: Float[Array, "*time p"]
    transition_x: Float[Tensor, "*time k"] = None
    observation_x: Float[Tensor, "*time k"] = None
    lacks_input: Bool[Tensor, "*time p"] = None
    mask: Bool[Tensor, "*time"] = None

    def select(self, if_valid: Any, if_padding: Any) -> Any:
        """Choose between two pytrees by the mask of one step."""
        return if_valid if self.mask is None else optax.tree.where(self.mask, if_valid, if_padding)

    def mask_predictions(self, values: Float[Array, "*time p"]) -> Float[Array, "*time p"]:
        """NaN for the predictions that depend on a missing input."""
        return values if self.lacks_input is None else jnp.where(self.lacks_input, jnp.nan, values)


def _fill_unused(values: Float[Array, "time k"], is_unused: Bool[Array, "time #k"]) -> Array:
    """Replace entries with a value from their column, which is in the domain of the functions.

    A result that is discarded must still be finite, or it would make the gradient NaN.
    """
    largest = jnp.max(jnp.where(is_unused | ~jnp.isfinite(values), -jnp.inf, values), 0)
    fill = jax.lax.stop_gradient(jnp.where(jnp.isinf(largest), 1, largest))
    return jnp.where(is_unused, fill, values)


def build_data(model: StateSpace, y: Array, x: Tensor, mask: Tensor) -> Data:
    if mask is not None:
        y = jnp.where(mask[:, None], y, jnp.nan)
    filled_y = _fill_unused(y, jnp.isnan(y))
    if x is None:
        return Data(y, filled_y, mask=mask)
    if mask is not None:
        x = _fill_unused(x, ~mask[:, None])

    def find_missing_inputs(y: Array, x: Array) -> Bool[Array, "p"]:
        if model.observation is None:
            values = apply_logpdf(model, y, model.initial_mean, x)
        else:
            values = apply_observation(model, model.initial_mean, x)
        return jnp.broadcast_to(jnp.isnan(values) & jnp.isnan(x).any(), y.shape)

    lacks_input = jax.vmap(find_missing_inputs)(filled_y, x)
    observation_x = _fill_unused(x, jnp.isnan(x) & lacks_input.any(1, keepdims=True))
    return Data(jnp.where(lacks_input, jnp.nan, y), filled_y, x, observation_x, lacks_input, mask)


def drop_final_inputs(data: Data) -> Data:
    """Mask the moves after the last observation, whose inputs a likelihood does not need."""
    if data.transition_x is None:
        return data
    indices = jnp.arange(len(data.y))
    mask = indices < jnp.max(jnp.where(jnp.isnan(data.y).all(1), 0, indices))
    x = _fill_unused(data.transition_x, ~mask[:, None])
    return data._replace(transition_x=x, mask=mask if data.mask is None else mask & data.mask)
