"""Checking the arguments of the public functions."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jts._core.arrays import Tensor, is_traced
from jts._core.execution import choose_devices, is_accelerator, select_form
from jts._core.series import as_mask, as_table
from jts.kalman._model import StateSpace, get_varying_lengths
from jts.kalman._system import System


def check_model(model: Any, steps: int) -> None:
    if not isinstance(model, StateSpace):
        raise TypeError(
            f"model must be a kalman.StateSpace, got {type(model).__name__}. A DLM or a SARIMA "
            "model gives one with model.state_space()."
        )
    for name, length in get_varying_lengths(model).items():
        if length < steps:
            raise ValueError(f"{name} has {length} steps, but this call needs {steps}.")


def check_table(value: Tensor, name: str, width: int | None, steps: int | None = None) -> Tensor:
    table = as_table(value, name, width, steps)
    if table.shape[-2] == 0:
        raise ValueError(f"{name} needs at least one step. A missing one is NaN.")
    return table


def check_inputs(model: StateSpace, x: Tensor, steps: int, name: str = "x") -> Tensor:
    weights = model.transition_input if model.observation_input is None else model.observation_input
    if (weights is None) != (x is None):
        raise ValueError(
            f"Give {name} if, and only if, the model has transition_input or observation_input."
        )
    return None if x is None else check_table(x, name, weights.shape[-1], steps)


def check_data(model: Any, y: Tensor, x: Tensor, mask: Any) -> tuple[Tensor, Tensor, Tensor]:
    check_model(model, 0)
    y = check_table(y, "y", model.num_observed)
    steps = y.shape[-2]
    check_model(model, steps)
    mask = None if mask is None else as_mask(mask, steps)
    return y, check_inputs(model, x, steps), mask


def check_parallel(parallel: Any, y: Tensor) -> bool | None:
    """Whether to scan in parallel, or None if that depends on the platform compiled for.

    By default it is done where an accelerator would otherwise wait on one step at a time.
    """
    if parallel is None:
        if y.shape[-2] < 256 * max(math.prod(y.shape[:-2]), 4):
            return False
        if is_traced(y):
            return None
        return is_accelerator(choose_devices(y, fills_accelerator=False)[0])
    if not isinstance(parallel, bool):
        raise TypeError(f"parallel must be True, False or None, got {parallel!r}.")
    return parallel


def select_scan(parallel: bool | None, system: System, run: Callable[[bool], Any]) -> Any:
    """`run(parallel)`, for a result of `check_parallel`. Only the sequential scan can rebase."""

    def run_parallel() -> Any:
        if "rebase" not in system.varying:
            return run(True)
        return jax.lax.cond(system.varying["rebase"].any(), lambda: run(False), lambda: run(True))

    if parallel is None:
        return select_form(cpu=lambda: run(False), accelerator=run_parallel)
    return run_parallel() if parallel else run(False)
