"""Preparing a kernel for `vmap`, which puts each series in a lane of every array.

Left alone, `vmap` runs every branch of a `cond` in every lane, and steps a `while` loop in every
lane until the slowest has finished. Here the lanes that have work are packed together instead.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jts._core.execution import _estimates, _jaxprs
from jts._core.execution._jaxprs import Equation, Jaxpr, as_function
from jts._core.execution._rows import allocate_rows, update_rows, vectorize

# Fewer lanes than this leave a CPU's vector units or an accelerator's cores idle.
MIN_LANES = {"cpu": 32, "accelerator": 8192}
_PACKED_BLOCKS = 4
# An accelerator pays for each launch, and XLA fuses only within one trip of a loop.
_MAX_UNROLLED_STEPS = 16
# Over all the loops of a kernel. This bounds the time that it takes to compile.
_MAX_UNROLLED_EQUATIONS = 3000
# Packing lanes costs about as much as this many operations.
_MIN_PACKED_OPERATIONS = 1000


def choose_lane_count(size: int, min_lanes: int) -> int:
    """How many of `size` lanes to run at a time when only some have work."""
    return min(size, max(min_lanes, -(-size // _PACKED_BLOCKS)))


def prepare_for_lanes(kernel: Jaxpr, *, on_cpu: bool) -> Jaxpr:
    min_lanes = MIN_LANES["cpu" if on_cpu else "accelerator"]

    def rewrite(equation: Equation) -> Any:
        name, inner = equation.primitive.name, _jaxprs.get_inner_jaxprs(equation)
        if name == "while" and any(map(_jaxprs.has_loop, inner)):
            return _pack_loop(equation, min_lanes)
        if name == "cond" and not equation.params.get("branches_platforms"):
            operations = max(_estimates.estimate_work(branch, lambda _: 1) for branch in inner)
            if operations > _MIN_PACKED_OPERATIONS:
                return _pack_branches(equation, min_lanes)
        return equation

    return _jaxprs.rewrite_equations(kernel, rewrite)


@functools.lru_cache(maxsize=256)
def unroll_scans(kernel: Jaxpr) -> Jaxpr:
    """Put several steps of each innermost scan into one trip."""
    scans = filter(_is_innermost_scan, _jaxprs.iterate_equations(kernel))
    size = sum(1 for scan in scans for _ in _jaxprs.iterate_equations(scan.params["jaxpr"]))
    steps = min(_MAX_UNROLLED_STEPS, max(_MAX_UNROLLED_EQUATIONS // max(size, 1), 1))
    # A power of two divides most bucket lengths, which leaves no remainder to compile.
    unroll = {"unroll": 1 << steps.bit_length() - 1}

    def rewrite(equation: Equation) -> Equation:
        is_unrolled = _is_innermost_scan(equation)
        return equation.replace(params=equation.params | unroll) if is_unrolled else equation

    return _jaxprs.rewrite_equations(kernel, rewrite)


def _is_innermost_scan(equation: Equation) -> bool:
    return equation.primitive.name == "scan" and _jaxprs.is_innermost_loop(equation)


def _broadcast_lanes(values: Any, batched: list[bool], size: int) -> list[Array]:
    pairs = zip(values, batched, strict=True)
    return [x if flag else jax.lax.broadcast(jnp.asarray(x), (size,)) for x, flag in pairs]


def _pack_loop(equation: Equation, min_lanes: int) -> Callable[..., Any]:
    test, body = _jaxprs.get_while_functions(equation)

    def run_loop(*operands: Array) -> list[Array]:
        return _jaxprs.run_while(equation, *operands)

    def run_lanes(size: int, batched: list[bool], *operands: Array) -> tuple[Any, Any]:
        test_constants, body_constants, state = _jaxprs.split_while(equation, operands)
        test_flags, body_flags, start_flags = _jaxprs.split_while(equation, batched)
        state = _broadcast_lanes(state, start_flags, size)
        state_flags, lanes = [True] * len(state), choose_lane_count(size, min_lanes)
        if lanes == size:
            run = vectorize(run_loop, test_flags + body_flags + state_flags, size)
            return run(size, *test_constants, *body_constants, *state), state_flags
        test_lanes, flags = (
            vectorize(test, test_flags + state_flags, size),
            body_flags + state_flags,
        )

        def find_running(state: list[Array]) -> Array:
            return test_lanes(size, *test_constants, *state)[0]

        def step(state: list[Array]) -> list[Array]:
            run, leaves = vectorize(body, flags, lanes), [*body_constants, *state]
            return update_rows(run, lanes, leaves, flags, state, find_running(state))

        return jax.lax.while_loop(lambda s: find_running(s).any(), step, state), state_flags

    return _with_batching_rule(run_loop, run_lanes)


def _pack_branches(equation: Equation, min_lanes: int) -> Callable[..., Any]:
    branches = [as_function(branch) for branch in equation.params["branches"]]

    def run_switch(index: Array, *operands: Array) -> list[Array]:
        return jax.lax.switch(index, branches, *operands)

    def run_lanes(size: int, batched: list[bool], index: Array, *operands: Array) -> tuple:
        output_flags = [True] * len(equation.outvars)
        if not batched[0]:
            return vectorize(run_switch, batched, size)(size, index, *operands), output_flags
        lanes, outputs = choose_lane_count(size, min_lanes), allocate_rows(size, equation.outvars)
        for number, branch in enumerate(branches):
            run = vectorize(branch, batched[1:], lanes)
            outputs = update_rows(run, lanes, operands, batched[1:], outputs, index == number)
        return outputs, output_flags

    return _with_batching_rule(run_switch, run_lanes)


def is_true_in_any_lane(flag: Array) -> Array:
    """One predicate for all the lanes of a `vmap`, so that a `cond` runs only one branch.

    The true branch must be right for every lane. Use it where `_pack_branches` does not apply:
    outside a kernel, in a kernel with no loop, and for branches too small to repay packing.
    """

    def reduce_lanes(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
        return is_true_in_any_lane(flags.any()), False

    return _with_batching_rule(lambda flag: flag, reduce_lanes)(flag)


def _with_batching_rule(function: Callable[..., Any], rule: Callable[..., Any]) -> Any:
    wrapped = jax.custom_batching.custom_vmap(function)
    wrapped.def_vmap(rule)
    return wrapped
