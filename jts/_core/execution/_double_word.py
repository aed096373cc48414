"""Running float32 code at about 46 bits, on devices and in traces that have no float64.

Each number is the unevaluated sum of two floats (Dekker 1971). The code is traced, and its jaxpr
is evaluated with sums, products and quotients of such pairs. Other functions stay at float32.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jts._core.arrays import flatten
from jts._core.execution._jaxprs import Equation, interpret_jaxpr, trace_function

# These only move or negate entries, and so apply to each word.
_DATA_MOVEMENTS = {
    "broadcast_in_dim",
    "concatenate",
    "dynamic_slice",
    "dynamic_update_slice",
    "neg",
    "pad",
}
_DATA_MOVEMENTS |= {"reshape", "rev", "select_n", "slice", "split", "squeeze", "stack", "transpose"}
_DATA_MOVEMENTS |= {"stop_gradient", "unstack"}


class _Pair(NamedTuple):
    high: Any
    low: Any


def _add_exactly(a: Any, b: Any) -> _Pair:
    # Ordering the operands also keeps XLA from simplifying `(constant + b) - constant`.
    is_first = jnp.abs(a) >= jnp.abs(b)
    return _normalize(jnp.where(is_first, a, b), jnp.where(is_first, b, a))


def _normalize(large: Any, small: Any) -> _Pair:
    total = large + small
    return _Pair(total, small - (total - large))


@jax.jit
def _add(a: _Pair, b: _Pair) -> _Pair:
    total, error = _add_exactly(a.high, b.high)
    return _normalize(total, error + (a.low + b.low))


def _subtract(a: _Pair, b: _Pair) -> _Pair:
    return _add(a, _Pair(-b.high, -b.low))


@jax.jit
def _multiply(a: _Pair, b: _Pair) -> _Pair:
    # Products of 12-bit halves are exact, whether or not they are fused into the next sum.
    a_head, b_head = (jax.lax.reduce_precision(x.high, 8, 11) for x in (a, b))
    a_tail, b_tail = a.high - a_head, b.high - b_head
    total, error = _normalize(a_head * b_head, a_head * b_tail + a_tail * b_head)
    return _normalize(total, error + (a_tail * b_tail + (a.high * b.low + a.low * b.high)))


@jax.jit
def _divide(a: _Pair, b: _Pair) -> _Pair:
    quotient = _widen(a.high / b.high)
    return _normalize(quotient.high, _subtract(a, _multiply(quotient, b)).high / b.high)


def _raise_to_power(a: _Pair, y: int) -> _Pair:
    one = _widen(jnp.ones_like(a.high))
    power = functools.reduce(_multiply, [a] * abs(y)) if y else one
    return power if y >= 0 else _divide(one, power)


_ARITHMETIC: dict[str, Any] = {
    "add": _add,
    "add_any": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": _divide,
}


def _widen(value: Any) -> Any:
    return _Pair(value, jnp.zeros_like(value)) if value.dtype == jnp.float32 else value


def _take_word(values: Sequence[Any], word: int) -> list[Any]:
    return [value[word] if isinstance(value, _Pair) else value for value in values]


def _bind(equation: Equation, operands: Sequence[Any]) -> list[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _apply_equation(equation: Equation, operands: list[Any]) -> list[Any]:
    name, params = equation.primitive.name, equation.params
    if any(isinstance(operand, _Pair) for operand in operands):
        if name in _ARITHMETIC:
            return [_ARITHMETIC[name](*operands)]
        if name == "integer_pow":
            return [_raise_to_power(operands[0], params["y"])]
        if name == "reduce_sum":
            zero = _widen(jnp.float32(0))
            return [jax.lax.reduce(operands[0], zero, _add, params["axes"])]
        if name == "convert_element_type" and params["new_dtype"] == jnp.float32:
            return operands
        if name in _DATA_MOVEMENTS:
            return list(map(_Pair, *(_bind(equation, _take_word(operands, i)) for i in (0, 1))))
    return [_widen(result) for result in _bind(equation, _take_word(operands, 0))]


def _call_on_pairs(function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
    structure = jax.tree.structure(jax.eval_shape(function, *leaves))
    jaxpr, pairs = trace_function(function, leaves), [_widen(leaf) for leaf in leaves]
    results = interpret_jaxpr(jaxpr, pairs, _apply_equation, _widen)
    return jax.tree.unflatten(structure, _take_word(results, 0))


def call_in_double_word(function: Callable[..., tuple[Any, Any]], *arguments: Any) -> Any:
    """`function(*arguments)`, which returns a float32 scalar and auxiliary results.

    The scalar's gradient has the same precision. The auxiliary results count as constants.
    """
    leaves, structure = flatten(arguments)

    def run(*leaves: Any) -> tuple[Any, Any]:
        return function(*structure.unflatten(leaves))

    @jax.custom_jvp
    def call(*leaves: Any) -> tuple[Any, Any]:
        return _call_on_pairs(run, leaves)

    def differentiate(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        indices = [i for i, leaf in enumerate(tangents) if not isinstance(leaf, SymbolicZero)]
        (value, extras), gradients = _call_on_pairs(
            jax.value_and_grad(run, indices, has_aux=True), primals
        )
        terms = [
            jnp.sum(gradient * tangents[i]) for i, gradient in zip(indices, gradients, strict=True)
        ]
        zeros = jax.custom_derivatives.zero_from_primal(extras, symbolic_zeros=True)
        return (value, extras), (sum(terms, jnp.zeros_like(value)), zeros)

    call.defjvp(differentiate, symbolic_zeros=True)
    return call(*map(jnp.asarray, leaves))
