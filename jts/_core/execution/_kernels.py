"""A kernel with its static options and argument shapes, and its trace."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jts._core.arrays import Tensor, has_tracer
from jts._core.execution import _disk_cache, _fingerprint, _jaxprs
from jts._core.execution._forms import Cost
from jts._core.execution._jaxprs import Jaxpr


class TracedClosureError(Exception):
    """A call has concrete arguments, but a user's function in it closes over a traced value."""


class Kernel(NamedTuple):
    """Everything that determines a trace, in hashable form.

    Attributes:
        options: The static options, as pairs of a name and a value.
        structure: The pytree structure of the route index and the positional arguments.
        shapes: The shape and dtype of each leaf of those arguments, for one series.
        settings: The settings of JAX under which it is traced.
    """

    function: Callable[..., Any]
    options: tuple
    structure: Any
    shapes: tuple
    settings: tuple

    @property
    def cost(self) -> Cost:
        return getattr(self.function, "cost", Cost.NORMAL)

    def compute_fingerprint(self) -> str | None:
        """A name that holds in any process, or None if this kernel must not be cached on disk."""
        if _disk_cache.get_directory() is None:
            return None
        identity = self.function, self.cost, self.options, self.structure, self.shapes
        return _fingerprint.compute_fingerprint((*identity, repr(self.settings)))


class Trace(NamedTuple):
    """A kernel's jaxpr, and the structure of its outputs."""

    jaxpr: Jaxpr
    output_structure: Any

    def check_concrete(self) -> "Trace":
        if has_tracer(self.jaxpr.consts):
            raise TracedClosureError
        return self


def trace_kernel(kernel: Kernel, fingerprint: str | None = None) -> Trace:
    """The cached trace. With a `fingerprint`, one that was made while the kernel had that one."""
    traces = _get_traces(kernel)
    if fingerprint not in traces:
        traces[fingerprint] = traces[None] = _build_trace(kernel)
    return traces[fingerprint]


@functools.lru_cache(maxsize=512)
def _get_traces(kernel: Kernel) -> dict[str | None, Trace]:
    return {}


def _build_trace(kernel: Kernel) -> Trace:
    def run_series(*leaves: Tensor) -> Any:
        arguments = kernel.structure.unflatten([None, *leaves])[1:]
        return kernel.function(*arguments, **dict(kernel.options))

    inputs = [
        jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype, True))
        for shape, dtype in kernel.shapes
    ]
    return Trace(*_jaxprs.trace_outputs(run_series, inputs))
