"""Rough estimates of the memory and the work that a jaxpr takes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from jts._core.execution._jaxprs import (
    Equation,
    Jaxpr,
    find_last_uses,
    get_inner_jaxprs,
    get_shapes,
    is_loop,
)

# The trip count of a loop that has no static one.
_ASSUMED_TRIP_COUNT = 32


def count_bytes(values: Iterable[Any]) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in get_shapes(values))


def estimate_memory(jaxpr: Jaxpr) -> int:
    """The most bytes of intermediate values that are live at once, if nothing is fused."""
    last_use = find_last_uses(jaxpr)
    released = [0] * (len(jaxpr.eqns) + 1)
    live = peak = 0
    for index, equation in enumerate(jaxpr.eqns):
        inner = max(map(estimate_memory, get_inner_jaxprs(equation)), default=0)
        results = count_bytes(equation.outvars)
        # The results of a call are among its own intermediate values. Those of a loop are not.
        peak = max(peak, live + (results + inner if is_loop(equation) else max(results, inner)))
        for variable in equation.outvars:
            released[last_use.get(id(variable), index)] += count_bytes([variable])
        live += results - released[index]
    return peak


def count_elements(equation: Equation) -> int:
    """How many scalar operations an equation with no inner jaxpr takes, roughly."""
    name, size = equation.primitive.name, max((v.aval.size for v in equation.outvars), default=0)
    if name == "dot_general":
        contracted = equation.params["dimension_numbers"][0][0]
        return size * math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
    if name.startswith(("reduce", "arg")):
        return equation.invars[0].aval.size
    if name == "dynamic_update_slice":
        return equation.invars[1].aval.size
    return equation.invars[2].aval.size if name.startswith("scatter") else size


def estimate_work(jaxpr: Jaxpr, measure: Callable[[Equation], int] = count_elements) -> int:
    """The sum of `measure` over the equations that run, counting each trip of a loop."""
    total = 0
    for equation in jaxpr.eqns:
        costs = [estimate_work(inner, measure) for inner in get_inner_jaxprs(equation)]
        trips = equation.params.get("length", _ASSUMED_TRIP_COUNT) if is_loop(equation) else 1
        total += trips * max(costs) if costs else measure(equation)
    return total
