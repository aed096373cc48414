"""Compiling a kernel so that the CPU runs its loops as machine code.

XLA's CPU runtime dispatches each operation of a loop body on its own, which costs far more than
the arithmetic in one step of a small filter. A call with the `xla_cpu_small_call` attribute is
emitted as one function instead, 20 to 50 times faster. That needs no compiler option, so it works
inside a user's `jit` too.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array

from jts._core.execution import _estimates, _jaxprs
from jts._core.execution._jaxprs import Equation, Jaxpr
from jts._core.execution._xla import HAS_FAULTY_LIBRARY_SUMS

_LAPACK = frozenset(
    {"cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "qr"}
    | {"ormqr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"}
)
_RUNTIME_CALLS = _LAPACK | {"sort", "top_k", "fft", "conv_general_dilated", "ffi_call"}
# Past about 16 x 16 x 16, a matrix product is faster in the runtime's own library.
_MAX_INLINE_PRODUCT = 4096
# XLA gives a reduction of this many elements to its YNNPACK library, which cannot be inlined.
_MIN_LIBRARY_REDUCTION = 4096
_CHECKS_CONCURRENCY = jax.__version_info__ >= (0, 12)
_MIN_CONCURRENT_BYTES = 1 << 16
# Each reduction's identity, and its operation in a spelling that XLA does not recognise.
_REDUCERS: dict[str, tuple[float, Callable[[Array, Array], Array]]] = {
    "reduce_sum": (0, lambda a, b: a - -b),
    "reduce_max": (-np.inf, lambda a, b: -jax.lax.min(-a, -b)),
    "reduce_min": (np.inf, lambda a, b: -jax.lax.max(-a, -b)),
}


def can_inline(kernel: Jaxpr) -> bool:
    has_results = any(x.size for x in kernel.out_avals)
    return has_results and all(map(_can_inline_equation, _jaxprs.iterate_equations(kernel)))


def is_thread_safe(kernel: Jaxpr) -> bool:
    """On JAX 0.10, two threads that are both inside batched LAPACK calls deadlock."""
    return all(e.primitive.name not in _LAPACK for e in _jaxprs.iterate_equations(kernel))


def _can_inline_equation(equation: Equation) -> bool:
    name = equation.primitive.name
    if name.startswith("scatter"):
        return equation.invars[1].aval.ndim == 1  # One index becomes an update of a slice.
    if name == "dot_general":
        sizes = (operand.aval.size for operand in equation.invars)
        return _estimates.count_elements(equation) <= max(_MAX_INLINE_PRODUCT, *sizes)
    return name not in _RUNTIME_CALLS and "callback" not in name and name != "debug_print"


def avoid_library_calls(kernel: Jaxpr) -> Jaxpr:
    """Respell the products and reductions that XLA would hand to YNNPACK."""

    def rewrite(equation: Equation) -> Any:
        if equation.primitive.name == "dot_general" and not _is_matrix_vector_product(equation):
            return functools.partial(_multiply_and_sum, equation)
        return _respell_reduction(equation, _MIN_LIBRARY_REDUCTION)

    return _jaxprs.rewrite_equations(kernel, rewrite)


def avoid_faulty_sums(kernel: Jaxpr) -> Jaxpr:
    """Respell reductions of any size, since `vmap` makes them larger."""
    if not HAS_FAULTY_LIBRARY_SUMS:
        return kernel
    return _jaxprs.rewrite_equations(kernel, functools.partial(_respell_reduction, min_size=2))


def _respell_reduction(equation: Equation, min_size: int) -> Any:
    if _is_inner_product(equation) and equation.invars[0].aval.size >= min_size:
        return functools.partial(_multiply_and_sum, equation)
    if equation.primitive.name not in _REDUCERS:
        return equation
    operand = equation.invars[0].aval
    if operand.size < min_size or not jnp.issubdtype(operand.dtype, jnp.floating):
        return equation
    return functools.partial(_reduce, name=equation.primitive.name, axes=equation.params["axes"])


def _is_inner_product(equation: Equation) -> bool:
    """Whether it is a product with no free axis, which XLA turns into a reduction."""
    if equation.primitive.name != "dot_general":
        return False
    shape, batch_axes = equation.invars[0].aval.shape, equation.params["dimension_numbers"][1][0]
    return equation.outvars[0].aval.size == math.prod(shape[axis] for axis in batch_axes)


def _is_matrix_vector_product(equation: Equation) -> bool:
    return min(operand.aval.ndim for operand in equation.invars) <= 1


def _reduce(operand: Array, name: str, axes: tuple[int, ...]) -> Array:
    identity, reducer = _REDUCERS[name]
    return jax.lax.reduce(operand, np.array(identity, operand.dtype), reducer, axes)


def _multiply_and_sum(equation: Equation, left: Array, right: Array) -> Array:
    contracted, batch = equation.params["dimension_numbers"]
    aligned = []
    for side, operand in enumerate((left, right)):
        free = [i for i in range(operand.ndim) if i not in (*batch[side], *contracted[side])]
        operand = operand.astype(equation.outvars[0].aval.dtype)
        aligned.append((operand.transpose(*batch[side], *free, *contracted[side]), len(free)))
    (left, left_rank), (right, right_rank) = aligned
    first = len(batch[0])
    left = jnp.expand_dims(left, range(first + left_rank, first + left_rank + right_rank))
    product = left * jnp.expand_dims(right, range(first, first + left_rank))
    axes = tuple(range(first + left_rank + right_rank, product.ndim))
    if not jnp.issubdtype(product.dtype, jnp.floating):
        return product.sum(axes, product.dtype)
    return _reduce(product, "reduce_sum", axes)


def protect_long_loops(kernel: Jaxpr) -> Jaxpr:
    """Keep JAX 0.12 from dispatching each operation of a loop that indexes large arrays.

    It ignores the attribute if a loop body has two independent operations on large arrays, which
    it hopes to run concurrently. A body that is itself one function counts as one operation.
    """

    def rewrite(equation: Equation) -> Any:
        if not _jaxprs.is_innermost_loop(equation):
            return equation
        if _estimates.count_bytes([*equation.invars, *equation.outvars]) < _MIN_CONCURRENT_BYTES:
            return equation
        if equation.primitive.name == "scan":
            return _as_small_call(functools.partial(_run_scan, equation))
        return _as_small_call(
            functools.partial(_jaxprs.run_while, equation, wrap_body=_as_loop_body)
        )

    return _jaxprs.rewrite_equations(kernel, rewrite) if _CHECKS_CONCURRENCY else kernel


def _run_scan(equation: Equation, *operands: Array) -> list[Array]:
    constants, carry, xs = _jaxprs.split_scan(equation, operands)
    length, carry_count = equation.params["length"], len(carry)

    @_as_loop_body
    def step(count: Array, *state: Array) -> list[Array]:
        index = length - 1 - count if equation.params["reverse"] else count
        rows = [x[index] for x in xs]
        body = _jaxprs.as_function(equation.params["jaxpr"])
        results = body(*constants, *state[:carry_count], *rows)
        pairs = zip(state[carry_count:], results[carry_count:], strict=True)
        store = jax.lax.dynamic_update_index_in_dim
        return [count + 1, *results[:carry_count], *(store(y, row, index, 0) for y, row in pairs)]

    ys = [jnp.zeros(y.aval.shape, y.aval.dtype) for y in equation.outvars[carry_count:]]
    state = [jnp.uint32(0), *carry, *ys]
    if length:
        state = jax.lax.while_loop(lambda state: state[0] < length, lambda s: step(*s), state)
    return state[1:]


def _as_loop_body(step: Callable[..., Any]) -> Callable[..., Any]:
    """`_as_small_call`, with the results in reverse order inside the call.

    In their own order, the call would become the root of the loop's body. XLA mistakes the operands
    of that root for the next state, so it takes the state for constant and the loop never ends.
    """
    call = _as_small_call(lambda *state: step(*state)[::-1])
    return lambda *state: call(*state)[::-1]


def _as_small_call(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Array) -> Any:
        results = jax.jit(function)(*arguments)
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    return call


def compile_as_one_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function from arrays to a list of arrays, so that XLA emits it whole."""

    # XLA aborts the process if the function has a parameter that it never reads, and can fail if
    # it has only one result. So a spare result depends on every argument.
    @_as_small_call
    def inlined(*arguments: Array) -> tuple[list[Array], Array]:
        arguments = tuple(x if x.size else jnp.zeros(x.shape, x.dtype) for x in arguments)
        count = sum((_is_first_entry_set(x) for x in arguments if x.size), jnp.int32(0))
        return list(function(*arguments)), count

    def call(*arguments: Array) -> list[Array]:
        # XLA would fold a constant argument into the function, and so leave its parameter unread.
        results, count = inlined(*jax.lax.optimization_barrier(arguments))
        # A test that is never true keeps JAX from removing the spare result.
        index = min(range(len(results)), key=lambda i: results[i].size or np.inf)
        results[index] = jnp.where(count < 0, jnp.zeros_like(results[index]), results[index])
        return results

    return call


def _is_first_entry_set(array: Array) -> Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return (array[(0,) * array.ndim] != 0).astype(jnp.int32)
