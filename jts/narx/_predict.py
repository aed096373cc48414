"""One-step prediction and closed-loop simulation."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int

from jts._core.arrays import Tensor, check_integer, get_namespace, is_traced
from jts._core.execution import get_batch_shape, map_series
from jts._core.limits import check_size
from jts._core.precision import apply_precision_policy
from jts._core.series import as_table, pad_left, round_up_size
from jts._core.status import warn_statuses
from jts.narx._arguments import Skeleton, check_model, get_ranks, partition_module, read_inputs
from jts.narx._fields import AbstractNARX
from jts.narx._loops import (
    build_step_function,
    classify_simulation,
    run_closed_loop,
    run_open_loop,
    standardize,
    unstandardize,
)


@apply_precision_policy("model", "y", "x")
def predict(
    model: AbstractNARX, y: ArrayLike, x: ArrayLike | None = None, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "..."]:
    """Predict each step from the measured values before it: the open loop.

    Returns:
        An array like `y`. It is NaN where a tap is missing, as in the first `model.max_lag` steps.
    """
    check_model(model)
    return match_rank(y, predict_steps(model, as_table(y, "y", model.y_mean.shape[-1]), x))


def predict_steps(model: AbstractNARX, y: Float[Tensor, "... time k"], x: Tensor) -> Tensor:
    """`predict`, for `y` with an axis of outputs."""
    predicted = map_model(_predict, model, y, read_inputs(x, "x", model, y.shape[-2]))
    return predicted[..., predicted.shape[-2] - y.shape[-2] :, :]


@apply_precision_policy("model", "y_start", "x")
def simulate(
    model: AbstractNARX,
    y_start: ArrayLike,
    x: ArrayLike | None = None,
    *,
    steps: int | None = None,
    return_status: bool = False,
    dtype: DTypeLike | None = None,
) -> Any:
    """Run the model on its own outputs, with no noise: the closed loop.

    Args:
        model: A fitted model.
        y_start: The first outputs, at least `model.max_lag` of them. The model fills their gaps.
        x: The inputs for the whole simulation, beginning at the same step as `y_start`.
        steps: How many steps to add after `y_start`. By default, as many as `x` has left.
        return_status: Also return each series' `Status`. It is `DIVERGED` if the outputs passed a
            million standard deviations, and `INVALID` if a tap was missing. Outputs that depend
            on such a step are NaN.
        dtype: `float32` to compute in single precision.

    Returns:
        `y_start` and then the simulated outputs.
    """
    check_model(model)
    start = as_table(y_start, "y_start", model.y_mean.shape[-1])
    inputs = read_inputs(x, "x", model)
    get_batch_shape(y_start=(start, 2), x=(inputs, 2))
    start_length = start.shape[-2]
    if start_length < model.max_lag:
        raise ValueError(f"y_start must have at least {model.max_lag} steps, got {start_length}.")
    if steps is None and inputs is None:
        raise ValueError("The model has no inputs, so say how many steps= to simulate.")
    available = start_length if inputs is None else max(start_length, inputs.shape[-2])
    length = available if steps is None else start_length + check_integer(steps, "steps")
    if inputs is not None and inputs.shape[-2] < length:
        raise ValueError(
            f"x must cover y_start and the steps after it, {length} in all, got {inputs.shape[-2]}."
        )
    value_count = length * max(start.size // max(start_length, 1), model.y_mean.size)
    input_count = start.size + (0 if inputs is None else inputs.size)
    check_size(value_count, input_count, f"Simulating {length:,} steps", "Lower steps.")
    future = [(0, 0)] * (start.ndim - 2) + [(0, length - start_length), (0, 0)]
    measured = get_namespace(start).pad(start, future, constant_values=np.nan)
    inputs = None if inputs is None else inputs[..., :length, :]
    outputs, status = map_model(_simulate, model, measured, inputs, np.int32(length - start_length))
    warn_statuses(status, "jts.narx.simulate")
    outputs = match_rank(y_start, outputs[..., outputs.shape[-2] - length :, :])
    return (outputs, status) if return_status else outputs


def map_model(
    kernel: Any, model: AbstractNARX, y: Tensor, x: Tensor, *shared: Any, **static: Any
) -> Any:
    """Apply a kernel to each series. Concrete ones are padded on the left to a bucket's length."""
    padding = 0 if is_traced(model, y, x, shared) else round_up_size(y.shape[-2]) - y.shape[-2]
    y, x = (None if a is None else pad_left(a, a.shape[-2] + padding, axis=-2) for a in (y, x))
    arrays, skeleton = partition_module(model)
    return map_series(kernel, skeleton=skeleton, **static)(
        model=(arrays, get_ranks(arrays)), y=(y, 2), x=(x, 2), options=(shared, None)
    )


def match_rank(y: Any, result: Float[Tensor, "... time k"]) -> Tensor:
    """Leave out the axis of outputs if the caller did."""
    return result[..., 0] if y.ndim == 1 else result


def _predict(
    arrays: AbstractNARX, y: Array, x: Array | None, _: tuple, *, skeleton: Skeleton
) -> Array:
    model = skeleton.combine(arrays)
    outputs, x_taps = standardize(model, y, x)
    y_taps = outputs.take_lags(model.y_lags)
    return unstandardize(model, run_open_loop(build_step_function(model), y_taps, x_taps))


def _simulate(
    arrays: AbstractNARX, y: Array, x: Array | None, options: tuple[Array], *, skeleton: Skeleton
) -> tuple[Float[Array, "time k"], Int[Array, ""]]:
    model = skeleton.combine(arrays)
    measured, x_taps = standardize(model, y, x)
    outputs, diverged = run_closed_loop(build_step_function(model), model.y_lags, measured, x_taps)
    is_requested = jnp.arange(len(y)) >= len(y) - options[0]
    is_complete = jnp.all(outputs.is_complete | ~is_requested)
    status = classify_simulation(is_complete, diverged)
    return jnp.where(measured.known, y, unstandardize(model, outputs)), status
