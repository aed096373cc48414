"""The derivative rules of the `map_series` primitive, which transform its one-series kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, partial_eval
from jaxtyping import Array

from jts._core.execution import _jaxprs, _saved, _xla
from jts._core.execution._jaxprs import Jaxpr, as_function
from jts._core.execution._traced import Flags, Kernels, map_series_p, run_traced


def _select(values: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [value for value, flag in zip(values, flags, strict=True) if flag]


def _invert(flags: Sequence[bool]) -> Flags:
    return tuple(not flag for flag in flags)


def _merge(flags: Sequence[bool], if_true: Sequence[Any], if_false: Sequence[Any]) -> list[Any]:
    sources = iter(if_false), iter(if_true)
    return [next(sources[flag]) for flag in flags]


def _find_inexact_outputs(kernel: Jaxpr) -> Flags:
    return tuple(bool(jnp.issubdtype(x.dtype, jnp.inexact)) for x in kernel.out_avals)


def _fix_arguments(kernel: Jaxpr, free: Flags, fixed: Sequence[Array]) -> Callable[..., Any]:
    """A function of the `free` arguments, which returns the inexact outputs and the others."""
    inexact = _find_inexact_outputs(kernel)

    def function(*arguments: Array) -> tuple[list[Array], list[Array]]:
        outputs = as_function(kernel)(*_merge(free, arguments, fixed))
        return _select(outputs, inexact), _select(outputs, _invert(inexact))

    return function


@functools.lru_cache(maxsize=256)
def _build_gradient_kernel(kernel: Jaxpr, perturbed: Flags) -> Jaxpr:
    """The outputs of a kernel that has one inexact scalar among them, then its gradient."""

    def run(*arguments: Array) -> list[Array]:
        function = _fix_arguments(kernel, perturbed, _select(arguments, _invert(perturbed)))
        values, pull_back, others = jax.vjp(function, *_select(arguments, perturbed), has_aux=True)
        gradients = pull_back([jnp.ones_like(values[0])])
        return [*_merge(_find_inexact_outputs(kernel), values, others), *gradients]

    return _jaxprs.trace_function(run, kernel.in_avals)


@functools.lru_cache(maxsize=256)
def _build_tangent_kernel(kernel: Jaxpr, perturbed: Flags) -> Jaxpr:
    """From the arguments and the tangents of those `perturbed`, to those of the inexact outputs."""

    def run(*arguments: Array) -> list[Array]:
        primals, tangents = arguments[: len(perturbed)], arguments[len(perturbed) :]
        function = _fix_arguments(kernel, perturbed, _select(primals, _invert(perturbed)))
        return jax.jvp(function, tuple(_select(primals, perturbed)), tangents, has_aux=True)[1]

    return _jaxprs.trace_function(run, [*kernel.in_avals, *_select(kernel.in_avals, perturbed)])


@functools.lru_cache(maxsize=256)
def _build_transposed_kernel(kernel: Jaxpr, linear: Flags) -> Jaxpr:
    """From the other arguments and the outputs' cotangents, to those of the `linear` arguments."""
    fixed_shapes = _select(kernel.in_avals, _invert(linear))

    def run(*arguments: Array) -> Sequence[Array]:
        function = _fix_arguments(kernel, linear, arguments[: len(fixed_shapes)])
        shapes = _jaxprs.get_shapes(_select(kernel.in_avals, linear))
        transposed = jax.linear_transpose(lambda *free: function(*free)[0], *shapes)
        return transposed(list(arguments[len(fixed_shapes) :]))

    return _jaxprs.trace_function(run, [*fixed_shapes, *kernel.out_avals])


def _differentiate(
    operands: Sequence[Array],
    tangents: Sequence[Any],
    *,
    kernels: Kernels,
    batched: Flags,
    **rest: Any,
) -> tuple[list[Array], list[Any]]:
    """Only saved values leave a kernel, so a gradient needs no more memory than a block."""
    perturbed = tuple(type(tangent) is not ad.Zero for tangent in tangents[1:])
    tangents, inexact = _select(tangents[1:], perturbed), _find_inexact_outputs(kernels[0])
    shapes = _select(kernels[0].out_avals, inexact)
    is_scalar = len(shapes) == 1 and shapes[0].size == 1
    is_real = all(jnp.issubdtype(x.dtype, jnp.floating) for x in (*shapes, *tangents))
    with _xla.allow_promotion():
        if is_scalar and is_real:  # A likelihood: one run gives its value and gradient.
            derived = tuple(_build_gradient_kernel(kernel, perturbed) for kernel in kernels)
            results = run_traced(operands, derived, batched, **rest)
            outputs, gradients = results[: len(inexact)], results[len(inexact) :]
            pairs = zip(gradients, tangents, strict=True)
            total: Any = sum(jnp.sum(g * t, tuple(range(1, g.ndim))) for g, t in pairs)
            changes = [total.astype(shapes[0].dtype).reshape(rest["size"], *shapes[0].shape)]
        else:
            saving, resuming = _saved.split_kernels(kernels)
            results = run_traced(operands, saving, batched, **rest)
            outputs, saved = results[: len(inexact)], results[len(inexact) :]
            flags = (*batched, *[True] * len(saved), *_select(batched[1:], perturbed))
            perturbed += (False,) * len(saved)
            derived = tuple(_build_tangent_kernel(kernel, perturbed) for kernel in resuming)
            changes = run_traced([*operands, *saved, *tangents], derived, flags, **rest)
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in _select(outputs, _invert(inexact))]
    return outputs, _merge(inexact, changes, zeros)


def _transpose(
    cotangents: Sequence[Any],
    route: Array,
    *leaves: Any,
    kernels: Kernels,
    batched: Flags,
    **rest: Any,
) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, leaves))
    nonzero = tuple(type(cotangent) is not ad.Zero for cotangent in cotangents)
    if not any(nonzero):
        return [None] * len(batched)
    with _xla.allow_promotion():
        derived = tuple(
            _build_transposed_kernel(_keep_outputs(k, nonzero), linear) for k in kernels
        )
    operands = [route, *_select(leaves, _invert(linear)), *_select(cotangents, nonzero)]
    flags = (batched[0], *_select(batched[1:], _invert(linear)), *[True] * sum(nonzero))
    pairs = zip(
        run_traced(operands, derived, flags, **rest), _select(batched[1:], linear), strict=True
    )
    results = [rows if flag else rows.sum(0) for rows, flag in pairs]
    return [None, *_merge(linear, results, [None] * len(linear))]


ad.primitive_jvps[map_series_p] = _differentiate
ad.primitive_transposes[map_series_p] = _transpose


@functools.lru_cache(maxsize=256)
def _keep_outputs(kernel: Jaxpr, used: Flags) -> Jaxpr:
    return kernel if all(used) else _jaxprs.remove_dead_code(kernel, used)


def _remove_unused_outputs(used: list[bool], *arguments: Any) -> tuple[list[bool], Any]:
    """XLA cannot see into the inline form, so it is told what is not needed."""
    equation = arguments[-1]  # JAX 0.12 passes another argument before it.
    if not any(used):
        return [False] * len(equation.invars), None
    kernels = tuple(_keep_outputs(kernel, tuple(used)) for kernel in equation.params["kernels"])
    return [True] * len(equation.invars), equation.replace(
        params=equation.params | {"kernels": kernels}, outvars=_select(equation.outvars, used)
    )


partial_eval.dce_rules[map_series_p] = _remove_unused_outputs
