"""Values that a kernel's derivative takes from the first run, such as the result of a search.

The derivative recomputes everything else.
"""

import functools
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

from jts._core.execution._jaxprs import Equation, Jaxpr, get_body, get_shapes, remove_dead_code

_NAME = "jts_saved"


def save_for_derivative(values: Any) -> Any:
    """`stop_gradient(values)`. Outside any loop or branch of a kernel, it also saves them."""
    return checkpoint_name(jax.lax.stop_gradient(values), _NAME)


def _is_saved(equation: Equation) -> bool:
    return equation.primitive.name == "name" and equation.params["name"] == _NAME


@functools.lru_cache(maxsize=256)
def split_kernels(kernels: tuple[Jaxpr, ...]) -> tuple[tuple[Jaxpr, ...], tuple[Jaxpr, ...]]:
    """Kernels that also return the saved values, and kernels that take them as last arguments."""
    saved = [[e.invars[0] for e in kernel.eqns if _is_saved(e)] for kernel in kernels]
    if not saved[0] or any(get_shapes(own) != get_shapes(saved[0]) for own in saved):
        return kernels, kernels
    saving, resuming = zip(*map(_split_kernel, kernels), strict=True)
    return saving, resuming


def _split_kernel(kernel: Jaxpr) -> tuple[Jaxpr, Jaxpr]:
    body, equations = get_body(kernel), list(filter(_is_saved, kernel.eqns))
    body = body.replace(debug_info=body.debug_info.with_unknown_names())
    saving = body.replace(outvars=[*body.outvars, *(e.invars[0] for e in equations)])
    resuming = body.replace(
        invars=[*body.invars, *(e.outvars[0] for e in equations)],
        eqns=[e for e in body.eqns if not _is_saved(e)],
    )
    return kernel.replace(jaxpr=saving), remove_dead_code(kernel.replace(jaxpr=resuming))
