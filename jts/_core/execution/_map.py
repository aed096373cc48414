"""Running a kernel that is written for one series over a whole panel."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jts._core.arrays import Tensor, flatten, has_tracer, is_traced
from jts._core.execution import _devices, _jaxprs, _kernels, _plain, _xla
from jts._core.execution._arguments import Arguments, Rank, flatten_arguments
from jts._core.execution._forms import Cost
from jts._core.execution._jaxprs import Jaxpr
from jts._core.execution._kernels import Kernel, TracedClosureError
from jts._core.execution._traced import run_traced


@dataclasses.dataclass(frozen=True)
class Routes:
    """A static option of a kernel that differs between series: each gets `choices[index]`.

    Series are grouped by it, so that none pays for another's route. The usual route comes first,
    and all return the same shapes. If `index` is concrete, only the routes that occur are compiled.
    """

    choices: tuple[Hashable, ...]
    index: Tensor

    def find_used(self) -> list[int]:
        if is_traced(self.index):
            return list(range(len(self.choices)))
        return [i for i in range(len(self.choices)) if (self.index == i).any()] or [0]


def map_series(kernel: Callable[..., Any], /, **static: Any) -> "SeriesMap":
    """Make a function that applies `kernel(*arrays, **static)` to each series of a panel.

    Call the result with one `name=(value, rank)` pair for each of the kernel's positional
    arguments, in order. Leading axes broadcast, and every output gains them:

        map_series(_loglik, period=12)(model=(model, "model"), y=(y, 1), x=(x, 2))

    NumPy inputs run in blocks of one fixed size, on every core or device, and come back as NumPy
    arrays. Their compilations are cached by the kernel's identity, the static options and the
    shapes of one series, but not by the number of series. They are also cached on disk, unless
    they hold a user's function or class. Traced inputs, and arrays on an accelerator, give JAX
    arrays. One static option may be a `Routes`.
    """
    return SeriesMap(kernel, *_split_routes(static))


class _Call(NamedTuple):
    """The kernel of each route, and the operands: the route index, then the arguments' leaves."""

    kernels: list[Kernel]
    operands: list[Tensor]
    batched: tuple[bool, ...]
    size: int

    def prepare_jobs(self) -> list[_plain.Job]:
        return _plain.prepare_jobs(self.operands[0], self.kernels, self.batched[1:], self.size)

    def run_traced(self) -> tuple[list[Tensor], Any]:
        traces = [_kernels.trace_kernel(kernel) for kernel in self.kernels]
        jaxprs, cost = tuple(trace.jaxpr for trace in traces), self.kernels[0].cost
        outputs = _run_closed(self.operands, jaxprs, self.batched, self.size, cost)
        return outputs, traces[0].output_structure


class SeriesMap(NamedTuple):
    """The function that `map_series` makes. `variants` has the static options of each route."""

    function: Callable[..., Any]
    variants: list[tuple]
    route: Tensor

    def __call__(self, /, **arguments: tuple[Any, Rank]) -> Any:
        panel = flatten_arguments({"routes": (self.route, 0), **arguments})
        with _xla.allow_promotion():
            if has_tracer(panel.leaves):
                outputs, structure = self._build_call(panel, traced=True).run_traced()
            else:
                outputs, structure = self._run_concrete(panel)
            shape = panel.batch_shape
            return structure.unflatten([x.reshape(shape + x.shape[1:]) for x in outputs])

    def prefetch(self, /, **arguments: tuple[Any, Rank]) -> None:
        """Start compiling for arguments of these shapes, and return while the compiler works."""
        panel = flatten_arguments({"routes": (self.route, 0), **arguments})
        if 0 in panel.batch_shape or _devices.is_off_host(panel.leaves):
            return
        with (
            _xla.allow_promotion(),
            _xla.enter_top_level(),
            contextlib.suppress(TracedClosureError),
        ):
            self._build_call(panel, traced=False).prepare_jobs()

    def _run_concrete(self, panel: Arguments) -> tuple[list[Tensor], Any]:
        try:
            with _xla.enter_top_level():
                call = self._build_call(panel, traced=False)
                if call.size and not _devices.is_off_host(call.operands):
                    jobs = call.prepare_jobs()
                    return _plain.run_jobs(jobs, call.operands[1:], call.batched[1:], call.size)
                trace = _kernels.trace_kernel(call.kernels[0]).check_concrete()
                if call.size:
                    return call.run_traced()
                outputs = [np.empty((0, *x.shape), x.dtype) for x in trace.jaxpr.out_avals]
                return outputs, trace.output_structure
        except TracedClosureError:
            if _xla.is_at_top_level():
                raise
            return call.run_traced()

    def _build_call(self, panel: Arguments, *, traced: bool) -> _Call:
        operands = panel.prepare_leaves(traced=traced)
        batched = tuple(map(bool, panel.leading_shapes))
        pairs = zip(operands[1:], batched[1:], strict=True)
        shapes = tuple([(x.shape[flag:], x.dtype) for x, flag in pairs])
        signature = panel.structure, shapes, _xla.get_tracing_settings()
        kernels = [Kernel(self.function, options, *signature) for options in self.variants]
        return _Call(kernels, operands, batched, math.prod(panel.batch_shape))


def run_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as a kernel, so that it stays fast under the caller's `vmap`.

    It is traced at each call, and may close over traced values.
    """
    leaves, structure = flatten(arguments)
    jaxpr, results = _jaxprs.trace_outputs(
        lambda *leaves: function(*structure.unflatten(leaves)), map(jax.typeof, leaves)
    )
    operands = [np.zeros((), np.int32), *leaves]
    outputs = _run_closed(operands, (jaxpr,), (False,) * len(operands), 1, Cost.NORMAL)
    return results.unflatten([x[0] for x in outputs])


def _split_routes(static: dict[str, Any]) -> tuple[list[tuple], Tensor]:
    """The static options of each route that is used, and each series' index into that list."""
    index: Tensor = np.zeros((), np.int32)
    for name, value in static.items():
        if type(value) is Routes:
            used = value.find_used()
            index = sum(((value.index >= i).astype(np.int32) for i in used[1:]), index)
            return [tuple((static | {name: value.choices[i]}).items()) for i in used], index
    return [tuple(static.items())], index


def _run_closed(
    operands: list[Tensor], kernels: tuple[Jaxpr, ...], batched: tuple, size: int, cost: Cost
) -> list[Tensor]:
    """`run_traced`, with any traced values that the kernels close over as further operands."""
    captured = [x for kernel in kernels for x in kernel.consts if is_traced(x)]
    if captured:
        kernels = tuple(_jaxprs.convert_constants(kernel, captured) for kernel in kernels)
    flags = batched + (False,) * len(captured)
    return run_traced([*operands, *captured], kernels, flags, size, cost)


def mark_heavy(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a kernel in which one series keeps a core busy, so that CPU blocks hold one each."""
    kernel.cost = Cost.HEAVY  # type: ignore[attr-defined]
    return kernel


def mark_vectorized(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Like `mark_heavy`, for a kernel that takes many series at once and is traced unchanged."""
    kernel.cost = Cost.VECTORIZED  # type: ignore[attr-defined]
    return kernel


def mark_light(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a kernel that takes microseconds a series, so that large panels go in larger blocks."""
    kernel.cost = Cost.LIGHT  # type: ignore[attr-defined]
    return kernel
