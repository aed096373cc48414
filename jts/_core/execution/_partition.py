"""Compiling a very large CPU kernel as several functions.

LLVM's time grows faster than the size of a function, and one function gets one core. So the loops
and branches around each `compile_separately` call are left to XLA's runtime, and each run of
equations between them becomes a function of its own.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from jts._core.execution import _cpu, _jaxprs
from jts._core.execution._jaxprs import Equation, Jaxpr

_MARKER = "jts_separate_function"
_INLINE_MARKER = "jts_inline_function"


def compile_separately(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a large part of a kernel. A call costs about 10 µs, so it must take far longer."""
    return _mark_function(function, _MARKER)


def compile_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a loop over small arrays in a heavy kernel that cannot be inlined as a whole."""
    return _mark_function(function, _INLINE_MARKER)


def inline_marked_calls(kernel: Jaxpr) -> Jaxpr:
    """Make one function of each `compile_inline` call that allows it."""

    def rewrite(equation: Equation) -> Any:
        body = equation.params["jaxpr"] if equation.params.get("name") == _INLINE_MARKER else None
        if body is None or not _cpu.can_inline(body):
            return equation
        body = _cpu.protect_long_loops(_cpu.avoid_library_calls(body))
        return _cpu.compile_as_one_function(_jaxprs.as_function(body))

    return _jaxprs.rewrite_equations(kernel, rewrite)


def _mark_function(function: Callable[..., Any], marker: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        return function(*arguments)

    call.__name__ = marker
    return jax.jit(call)


def has_marked_call(jaxpr: Jaxpr) -> bool:
    """Whether `compile_separately` is used at any depth."""
    return any(map(_is_marked, _jaxprs.iterate_equations(jaxpr)))


def _is_marked(equation: Equation) -> bool:
    return equation.params.get("name") == _MARKER


def _encloses_marked_call(equation: Equation) -> bool:
    return any(map(has_marked_call, _jaxprs.get_inner_jaxprs(equation)))


def partition_kernel(jaxpr: Jaxpr) -> Jaxpr:
    """Make one function of each run of equations that encloses no marked call."""
    body, equations = _jaxprs.get_body(jaxpr), []
    last_use = _jaxprs.find_last_uses(jaxpr)
    end = 0
    for is_enclosing, group in itertools.groupby(body.eqns, _encloses_marked_call):
        run = list(group)
        end += len(run)
        if is_enclosing:
            equations += [_jaxprs.map_inner_jaxprs(partition_kernel, e) for e in run]
            continue
        results = [v for e in run for v in e.outvars if last_use.get(id(v), -1) >= end]
        is_trivial = len(run) == 1 and not _jaxprs.get_inner_jaxprs(run[0])
        if is_trivial or not any(v.aval.size for v in results):
            equations += run
        else:
            equations.append(_outline_equations(body, run, results))
    return _jaxprs.replace_equations(jaxpr, equations)


def _outline_equations(body: Any, equations: list[Equation], results: Sequence[Any]) -> Equation:
    """One call that computes `results` as `equations` of the jaxpr `body` do."""
    defined = {v for equation in equations for v in equation.outvars}
    used = (v for equation in equations for v in equation.invars if not isinstance(v, core.Literal))
    operands = [v for v in dict.fromkeys(used) if v not in defined]
    part = core.Jaxpr(
        (), operands, results, equations, debug_info=body.debug_info.with_unknown_names()
    )
    function = _cpu.compile_as_one_function(functools.partial(jax.core.eval_jaxpr, part, ()))
    template = equations[-1].replace(outvars=list(results))
    return _jaxprs.as_call(template, _jaxprs.trace_outputs(function, operands)[0], operands)
