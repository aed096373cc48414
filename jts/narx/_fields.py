"""The fields of the model, its lags, and its default network."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_choice, check_integer
from jts._core.forecaster import Forecaster
from jts._core.parameters import parameter

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "silu": jax.nn.silu,
    "relu": jax.nn.relu,
}
# Small output weights start the network near a linear map, whose simulation is well behaved.
_OUTPUT_STD = 0.1


class MLP(eqx.Module):
    """A multilayer perceptron with a linear output. With no hidden layer it is a linear map.

    Attributes:
        weights: Each layer's `(outputs, inputs)` matrix.
        biases: Each layer's offsets.
        skip: A linear map from the inputs that is added to the outputs, or `None`.
        activation: The hidden layers' nonlinearity.
    """

    weights: tuple[Float[Tensor, "outputs inputs"], ...]
    biases: tuple[Float[Tensor, "outputs"], ...]
    skip: Float[Tensor, "outputs inputs"] | None = None
    activation: str = eqx.field(static=True, default="tanh")

    def __check_init__(self) -> None:
        check_choice(self.activation, "activation", tuple(ACTIVATIONS))

    def __call__(self, taps: Float[Array, "inputs"]) -> Float[Array, "outputs"]:
        signal = taps
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            signal = ACTIVATIONS[self.activation.lower()](weight @ signal + bias)
        output = self.weights[-1] @ signal + self.biases[-1]
        return output if self.skip is None else output + self.skip @ taps

    @classmethod
    def spread(cls, sizes: Sequence[int], skip: bool, activation: str) -> Self:
        """The standard deviation of each initial weight, for layers of these sizes."""
        weights = [np.full((rows, columns), columns**-0.5) for columns, rows in pairwise(sizes)]
        biases = [np.ones(size) for size in sizes[1:]]
        weights[-1] *= _OUTPUT_STD
        biases[-1] *= 0
        direct = np.zeros((sizes[-1], sizes[0])) if skip and len(sizes) > 2 else None
        return cls(tuple(weights), tuple(biases), direct, activation)


# The lags of all inputs, or those of each input.
InputLags = tuple[int, ...] | tuple[tuple[int, ...], ...]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or np.ndim(value) > 0


def read_input_lags(lags: Any) -> InputLags:
    """`read_lags` for `x_lags`, which may also hold a list for each input."""
    if not (_is_list(lags) and len(lags) and all(map(_is_list, lags))):
        return read_lags(lags, "x_lags", 0)
    per_input = tuple(read_lags(input_lags, "x_lags", 0) for input_lags in lags)
    return per_input if any(per_input) else ()


def list_input_taps(lags: Any, input_count: int) -> list[tuple[int, int]]:
    """The `(lag, input)` of each tap, in the order in which the network gets them."""
    if not (lags and isinstance(lags[0], tuple)):
        return list(product(lags, range(input_count)))
    if len(lags) != input_count:
        raise ValueError(f"x_lags has {len(lags)} lists of lags, but x has {input_count} inputs.")
    return [(lag, index) for index, input_lags in enumerate(lags) for lag in input_lags]


def read_lags(lags: Any, name: str, minimum: int) -> tuple[int, ...]:
    """Lags as a tuple. A bare number is refused, as it could mean one lag or all up to it."""
    if lags is None:
        return ()
    if not _is_list(lags) or any(map(_is_list, lags)):
        raise TypeError(f"{name} must list the lags, such as (1, 2) or range(1, 5), got {lags!r}.")
    checked = tuple(check_integer(lag, f"each of {name}", minimum) for lag in lags)
    if len(set(checked)) < len(checked):
        raise ValueError(f"{name} must not repeat a lag, got {checked}.")
    return checked


class AbstractNARX(Forecaster):
    """The fields of `NARX`, for the functions that its methods call."""

    network: Any
    y_mean: Float[Tensor, "outputs"] = parameter(rank=1)
    y_scale: Float[Tensor, "outputs"] = parameter(rank=1)
    x_mean: Float[Tensor, "inputs"] | None = parameter(rank=1, default=None)
    x_scale: Float[Tensor, "inputs"] | None = parameter(rank=1, default=None)
    noise_std: Float[Tensor, "outputs"] | None = parameter(rank=1, default=None)
    bounds: Float[Tensor, "2 outputs"] | None = parameter(rank=2, default=None)
    y_lags: tuple[int, ...] = eqx.field(
        static=True, default=(1, 2), converter=lambda lags: read_lags(lags, "y_lags", 1)
    )
    x_lags: InputLags = eqx.field(static=True, default=(), converter=read_input_lags)
    nobs: Float[Tensor, "outputs"] | None = parameter(rank=1, default=None)
    dof: Float[Tensor, "outputs"] | None = parameter(rank=1, default=None)

    def __check_init__(self) -> None:
        if not (self.x_mean is None) == (self.x_scale is None) == (not self.x_lags):
            raise ValueError("Give x_mean, x_scale and x_lags together, or none of them.")
        if (self.nobs is None) != (self.dof is None):
            raise ValueError("Give nobs and dof together, or neither.")

    @property
    def max_lag(self) -> int:
        """How many steps of history the first prediction needs."""
        return max(jax.tree.leaves((self.y_lags, self.x_lags)), default=0)
