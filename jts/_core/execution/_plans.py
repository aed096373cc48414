"""The executables of a plain call: from memory, from the disk cache, or from the compiler."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jts._core.execution import (
    _devices,
    _environment,
    _fingerprint,
    _forms,
    _jaxprs,
    _kernels,
    _rows,
    _serialization,
    _xla,
)
from jts._core.execution._kernels import Kernel, Trace
from jts._core.execution._serialization import Plan

_SECONDS_BEFORE_NOTICE = 2
_COMPILER_THREADS = ThreadPoolExecutor(thread_name_prefix="jts-compiler")


@functools.lru_cache(maxsize=512)
def request_plan(
    kernel: Kernel,
    batched: tuple[bool, ...],
    devices: tuple[Any, ...],
    size: int,
    is_optimized: bool,
) -> Future[Plan]:
    """Load the plan for `size` series, or else trace the kernel and compile it in a thread."""
    fingerprint, key = kernel.compute_fingerprint(), None
    if fingerprint:
        key = _fingerprint.hash_text(repr((fingerprint, batched, devices, size, is_optimized)))
        if plan := _serialization.load_plan(key, devices):
            future: Future[Plan] = Future()
            future.set_result(plan)
            return future
    notice = threading.Timer(_SECONDS_BEFORE_NOTICE, _print_notice, (kernel, bool(key)))
    notice.start()
    try:
        trace = _kernels.trace_kernel(kernel, fingerprint).check_concrete()
        compile_plan = _lower_plan(trace, kernel.cost, batched, devices, size)
    except BaseException:
        notice.cancel()
        raise

    def compile_and_store() -> Plan:
        try:
            plan, is_serializable = _serialization.call_compiler(compile_plan)
        except BaseException:
            request_plan.cache_clear()  # The cause may pass, as a lack of memory can.
            raise
        finally:
            notice.cancel()
        # A module that was imported during the trace may be from an edited file.
        if key and is_serializable and _environment.is_source_unchanged():
            _serialization.store_plan(key, plan)
        return plan

    return _COMPILER_THREADS.submit(compile_and_store)


def _lower_plan(
    trace: Trace, cost: _forms.Cost, batched: tuple[bool, ...], devices: tuple[Any, ...], size: int
) -> Callable[[], Plan]:
    """Do what depends on this thread's settings of JAX, and return a function for the rest."""
    jaxpr = trace.jaxpr
    form = _forms.choose_form(jaxpr, batched, cost, devices[0].platform, size)
    on_cpu = not _devices.is_accelerator(devices[0])
    block_size = min(size, form.max_rows) if on_cpu else _rows.balance_blocks(size, form.max_rows)
    shapes = [jax.ShapeDtypeStruct((), np.uint32)] + _rows.take_rows(
        _jaxprs.get_shapes(jaxpr.in_avals),
        batched,
        lambda x: jax.ShapeDtypeStruct((block_size, *x.shape), x.dtype),
    )
    is_inline, float64 = form.name == "inline", any(x.dtype == np.float64 for x in shapes)
    options = _xla.get_cpu_options(
        inline=is_inline, partitioned=form.is_partitioned, float64=float64
    )
    function = jax.jit(form.build(block_size))

    def lower_for_device(device: Any) -> Any:
        sharding = jax.sharding.make_single_device_sharding(device)
        placed = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in shapes]
        return function.lower(*placed)

    programs = [lower_for_device(device) for device in devices]
    return lambda: Plan(
        tuple(program.compile(options if on_cpu else {}) for program in programs),
        block_size,
        is_inline,
        form.is_thread_safe,
        tuple((x.shape, x.dtype) for x in jaxpr.out_avals),
        trace.output_structure,
    )


def _print_notice(kernel: Kernel, is_cacheable: bool) -> None:
    """Explain a pause to a person at a terminal or in a notebook, and write nothing to logs."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # Absent or closed stderr.
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            package = ".".join(kernel.function.__module__.split(".")[:2])
            scope = "calls and processes" if is_cacheable else "calls in this process"
            sys.stderr.write(f"Compiling a kernel of {package}. Later {scope} will reuse it.\n")
