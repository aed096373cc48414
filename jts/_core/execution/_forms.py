"""The choice of how a kernel runs over a block of series on each platform.

On a CPU, a kernel that loops over small arrays takes the inline form: series run in turn, inside
one compiled function. Every other kernel takes the lane form: they run side by side, under `vmap`.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jts._core.execution import _cpu, _devices, _estimates, _jaxprs, _lanes, _partition, _rows
from jts._core.execution._jaxprs import Equation, Jaxpr, as_function

# A CPU block is small enough to balance the threads and to stay in cache.
_CPU_BLOCK_ROWS = 64
_LIGHT_CPU_BLOCK_ROWS = 512
_CPU_BLOCK_BYTES = 1 << 22
# The share of a device's memory that one block may take.
_MEMORY_SHARE = 0.2
# A panel of more series than this repays a compilation of its own, such as for larger blocks.
LARGE_PANEL = 2048


class Cost(enum.Enum):
    """What the author of a kernel says of the time that one series takes."""

    LIGHT = enum.auto()
    NORMAL = enum.auto()
    HEAVY = enum.auto()
    VECTORIZED = enum.auto()


class Form(NamedTuple):
    """How a kernel runs.

    Attributes:
        name: `"inline"` or `"lanes"`.
        max_rows: The most series in one block.
        build: From a number of rows to the function that runs a block of that size.
        is_thread_safe: Whether several host threads may run blocks at once.
        is_partitioned: Whether the inline form is several functions.
    """

    name: str
    max_rows: int
    build: Callable[[int], _rows.BlockFunction]
    is_thread_safe: bool = True
    is_partitioned: bool = False


def choose_form(
    kernel: Jaxpr,
    batched: tuple[bool, ...],
    cost: Cost,
    platform: str,
    size: int,
    *,
    is_rare: bool = False,
) -> Form:
    """The form for `size` series.

    A route that `is_rare` gets smaller blocks, since spare lanes cost time, and compiles faster.
    """
    budget = _MEMORY_SHARE * _devices.get_capacity(platform)
    inputs = [x for x, flag in zip(kernel.in_avals, batched, strict=True) if flag]
    row_bytes = max(_estimates.count_bytes(inputs + list(kernel.out_avals)), 1)
    if platform == _devices.HOST_PLATFORM:
        rows = _count_cpu_rows(cost, size, row_bytes)
        return _choose_cpu_form(specialize(kernel, on_cpu=True), batched, cost, rows, budget)
    kernel = specialize(kernel, on_cpu=False)
    rows = int(budget // (_estimate_lane_bytes(kernel) + row_bytes))
    if is_rare:
        rows = min(rows, _lanes.choose_lane_count(size, _lanes.MIN_LANES["accelerator"]))
    else:
        kernel = _lanes.unroll_scans(kernel)
    return _build_lanes(kernel, batched, rows)


def _count_cpu_rows(cost: Cost, size: int, row_bytes: int) -> int:
    if cost in (Cost.HEAVY, Cost.VECTORIZED):
        return 1
    rows = _LIGHT_CPU_BLOCK_ROWS if cost is Cost.LIGHT and size > LARGE_PANEL else _CPU_BLOCK_ROWS
    return max(1, min(rows, _CPU_BLOCK_BYTES // row_bytes))


def _choose_cpu_form(
    kernel: Jaxpr, batched: tuple[bool, ...], cost: Cost, rows: int, budget: float
) -> Form:
    if (cost is Cost.LIGHT or _jaxprs.has_loop(kernel)) and _cpu.can_inline(kernel):
        return _build_inline(kernel, batched, rows)
    rows = min(rows, int(budget // _estimate_lane_bytes(kernel)))
    if cost is Cost.HEAVY:
        kernel = _partition.inline_marked_calls(kernel)
    form = _build_lanes(_cpu.avoid_faulty_sums(kernel), batched, rows, on_cpu=True)
    return form._replace(is_thread_safe=_cpu.is_thread_safe(kernel))


def _build_inline(kernel: Jaxpr, batched: tuple[bool, ...], rows: int) -> Form:
    kernel = _cpu.protect_long_loops(_cpu.avoid_library_calls(kernel))
    is_partitioned = _partition.has_marked_call(kernel)
    function = as_function(_partition.partition_kernel(kernel) if is_partitioned else kernel)

    def build(size: int) -> _rows.BlockFunction:
        loop = _rows.loop_over_rows(function, batched, kernel.out_avals, size)
        return loop if is_partitioned else _cpu.compile_as_one_function(loop)

    return Form("inline", rows, build, is_partitioned=is_partitioned)


def _estimate_lane_bytes(kernel: Jaxpr) -> int:
    # XLA copies some arrays to change their layout, or to carry them through a loop.
    return 2 * _estimates.estimate_memory(kernel) + 1


def _build_lanes(kernel: Jaxpr, batched: tuple[bool, ...], rows: int, on_cpu: bool = False) -> Form:
    def build(size: int) -> _rows.BlockFunction:
        if size == 1 and on_cpu:
            return _rows.loop_over_rows(as_function(kernel), batched, kernel.out_avals, 1)
        function = as_function(_lanes.prepare_for_lanes(kernel, on_cpu=on_cpu))
        return _rows.vectorize(function, batched, size)

    return Form("lanes", max(rows, 1), build)


@functools.lru_cache(maxsize=256)
def specialize(kernel: Jaxpr, *, on_cpu: bool) -> Jaxpr:
    """Resolve each `select_form`, and inline each `map_series` that is nested in the kernel."""

    def rewrite(equation: Equation) -> Any:
        if equation.primitive.name == "map_series":
            return functools.partial(run_unblocked, **equation.params)
        return _devices.resolve_form(equation, on_cpu=on_cpu)

    return _jaxprs.remove_dead_code(_jaxprs.rewrite_equations(kernel, rewrite))


def run_unblocked(
    route: Any,
    *leaves: Any,
    kernels: tuple[Jaxpr, ...],
    batched: tuple[bool, ...],
    size: int,
    **_: Any,
) -> Any:
    """The `map_series` primitive in plain JAX operations, on all series at once."""

    def run(kernel: Jaxpr) -> Any:
        if size == 1:
            return _rows.loop_over_rows(as_function(kernel), batched[1:], (), 1)(1, *leaves)
        return _rows.vectorize(as_function(kernel), batched[1:], size)(size, *leaves)

    def merge(selected: Any, kernel: Jaxpr, outputs: Any) -> Any:
        pairs = zip(run(kernel), outputs, strict=True)
        return [jnp.where(selected, new.T, old.T).T for new, old in pairs]

    if len(kernels) > 1 and (size == 1 or not batched[0]):
        return jax.lax.switch(route.reshape(()), [functools.partial(run, k) for k in kernels])
    outputs = run(kernels[0])
    for index, kernel in enumerate(kernels[1:], 1):
        update = functools.partial(merge, route == index, kernel)
        outputs = jax.lax.cond(jnp.any(route == index), update, list, outputs)
    return outputs
