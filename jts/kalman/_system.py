"""A model and its data, laid out for a scan over time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts.kalman._algebra import matmul
from jts.kalman._bands import Bands
from jts.kalman._model import TIME_VARYING_FIELDS, StateSpace


class Step(NamedTuple):
    """The matrices and the observation of one time step.

    `y` has a column for each of `m` series that share the model and their missing indices.
    `log_det` is what frozen states add to the likelihood's log-determinant (see `_gaps`).
    """

    transition: Float[Array, "n n"]
    transition_cov: Float[Array, "n n"]
    observation: Float[Array, "p n"]
    observation_cov: Float[Array, "p p"]
    transition_offset: Float[Array, "n"]
    observation_offset: Float[Array, "p"]
    y: Float[Array, "p m"]
    bands: Bands | None = None
    log_det: Float[Array, ""] | None = None

    @property
    def is_observed(self) -> Bool[Array, "p"]:
        return ~jnp.isnan(self.y[:, 0])

    @property
    def loadings(self) -> Float[Array, "p n"]:
        """`observation`, with zero rows where `y` is missing."""
        return jnp.where(self.is_observed[:, None], self.observation, 0)

    @property
    def centred_y(self) -> Float[Array, "p m"]:
        """`y - observation_offset`, and 0 where `y` is missing."""
        return jnp.where(self.is_observed[:, None], self.y - self.observation_offset[:, None], 0)

    def apply_transition(self, columns: Float[Array, "n k"]) -> Float[Array, "n k"]:
        """`transition @ columns`."""
        return (self.bands.multiply if self.bands else matmul)(self.transition, columns)

    def apply_transpose(self, columns: Float[Array, "n k"]) -> Float[Array, "n k"]:
        """`transition.T @ columns`."""
        if self.bands is None:
            return matmul(self.transition.T, columns)
        return self.bands.multiply_transpose(self.transition, columns)

    def transform_cov(self, cov: Float[Array, "n n"], *, transpose: bool = False) -> Array:
        """`transition @ cov @ transition.T` for a symmetric `cov`, or that with `transition.T`."""
        if self.bands is None:  # Transposing the constant is cheaper than transposing a product.
            matrix = self.transition.T if transpose else self.transition
            return matmul(matrix, cov, matrix.T)
        apply = self.apply_transpose if transpose else self.apply_transition
        return apply(apply(cov).T)

    def add_to_means(self, columns: Float[Array, "r d+m"], values: Array) -> Float[Array, "r d+m"]:
        """Add a vector, or one for each series, to the last `m` columns."""
        series_count = self.y.shape[1]
        values = jnp.broadcast_to(values.reshape(len(values), -1), (len(values), series_count))
        return columns + jnp.pad(values, ((0, 0), (columns.shape[1] - series_count, 0)))


class System(NamedTuple):
    """The fields of `Step`, split into constant ones and those with a time axis.

    `varying` may also hold `mask`, which is False at padding, and the flags of `mark_gaps`.
    """

    constant: dict[str, Any]
    varying: dict[str, Any]

    @property
    def y(self) -> Float[Array, "time p m"]:
        return self.varying["y"]

    def build_step(self, time_slice: dict[str, Any]) -> Step:
        """Join the constant fields to one slice of the varying ones."""
        fields = self.constant | time_slice
        is_valid, is_frozen = fields.pop("mask", None), fields.pop("frozen", None)
        fields.pop("rebase", None)
        step = Step(**fields)
        if is_valid is not None:
            step = step._replace(y=jnp.where(is_valid, step.y, jnp.nan))
            is_frozen = ~is_valid[None] if is_frozen is None else is_frozen | ~is_valid
        if is_frozen is None:
            return step
        identity = jnp.eye(len(step.transition), dtype=step.y.dtype)
        return step._replace(
            transition=jnp.where(is_frozen[:, None], identity, step.transition),
            transition_cov=jnp.where(is_frozen[:, None] | is_frozen, 0, step.transition_cov),
            transition_offset=jnp.where(is_frozen, 0, step.transition_offset),
        )

    def drop_flags(self) -> "System":
        flags = ("mask", "frozen", "rebase")
        return System(self.constant, {k: v for k, v in self.varying.items() if k not in flags})

    def get_step(self, index: Any) -> Step:
        return self.build_step({name: value[index] for name, value in self.varying.items()})

    def get_first_step(self) -> Step:
        """The first step that is not masked."""
        index = jnp.argmax(self.varying["mask"]) if "mask" in self.varying else 0
        return self.drop_field("mask").get_step(index)

    def drop_field(self, name: str) -> "System":
        return System(self.constant, {k: v for k, v in self.varying.items() if k != name})

    def scan(self, body: Any, carry: Any, *inputs: Any, reverse: bool = False) -> tuple[Any, Any]:
        """Scan `body(carry, step, *slices of inputs)` over time."""
        return jax.lax.scan(
            lambda carry, slices: body(carry, self.build_step(slices[0]), *slices[1:]),
            carry,
            (self.varying, *inputs),
            reverse=reverse,
        )

    def map(self, body: Any, *inputs: Any) -> Any:
        """Apply `body(step, *slices of inputs)` to all steps at once."""
        apply = jax.vmap(lambda fields, *rest: body(self.build_step(fields), *rest))
        return apply(self.varying, *inputs)


class ConvergingSystem(System):
    """A time-invariant system that is not differentiated, so a converged gain may be reused."""


def build_system(
    model: StateSpace,
    y: Float[Array, "time p m"],
    x: Float[Array, "time k"] | None,
    mask: Bool[Array, "time"] | None,
    start_time: Any = 0,
) -> System:
    """Slice the model to the steps of `y`, from `start_time`, and fold inputs into offsets."""
    constant: dict[str, Any] = {"bands": getattr(model, "bands", None)}
    varying = {"y": y}
    for name in TIME_VARYING_FIELDS:
        if (value := getattr(model, name + "_t")) is not None:
            varying[name] = jax.lax.dynamic_slice_in_dim(value, start_time, len(y))
        elif (value := getattr(model, name)) is not None:
            constant[name] = value
    for side, size in (("transition", model.num_states), ("observation", model.num_observed)):
        name = side + "_offset"
        if name not in varying:
            constant.setdefault(name, jnp.zeros(size, y.dtype))
        if (weights := getattr(model, side + "_input")) is not None:
            assert x is not None
            offset = varying[name] if name in varying else constant.pop(name)
            varying[name] = offset + matmul(jnp.where(jnp.isnan(x), 0, x), weights.T)
            # A missing input matters only through a weight that is not zero.
            is_missing = jnp.any(jnp.isnan(x)[:, None] & (weights != 0), -1)
            varying[name] += jnp.where(is_missing, jnp.nan, 0)
    for name in ("observation", "observation_offset"):
        if name in varying:  # An observation whose regressor is missing counts as missing.
            is_missing = jnp.isnan(varying[name]).reshape(*y.shape[:2], -1).any(-1, keepdims=True)
            varying["y"] = jnp.where(is_missing, jnp.nan, varying["y"])
    if mask is not None:
        varying["mask"] = mask
    return System(constant, varying)
