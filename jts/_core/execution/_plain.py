"""Running a kernel over NumPy arrays in blocks, which host threads share among cores or devices."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jts._core.arrays import is_x64_enabled
from jts._core.execution import _devices, _estimates, _forms, _kernels, _plans, _rows, _xla
from jts._core.execution._jaxprs import Jaxpr
from jts._core.execution._kernels import Kernel
from jts._core.execution._serialization import Plan

_SECONDS_BEFORE_PROGRESS_BAR = 3
# While an accelerator computes one worker's block, the other copies its own in and out.
_WORKERS_PER_ACCELERATOR = 2
_MAX_ACCELERATOR_BLOCK_ROWS = 1 << 17
# An accelerator's launches take as long as a core takes for up to this many series.
_MIN_SERIES_PER_CORE = 4096
# A core does this many scalar operations in the time that a byte takes to cross to the device.
_OPERATIONS_PER_TRANSFERRED_BYTE = 10


class Job(NamedTuple):
    """The rows that take one route, its devices, and its plan, which may still be compiling."""

    rows: range | np.ndarray
    devices: tuple[Any, ...]
    plan: Future[Plan]


def prepare_jobs(
    route: np.ndarray, kernels: Sequence[Kernel], batched: tuple[bool, ...], size: int
) -> list[Job]:
    """Start loading or compiling the kernel of each route, so that they compile concurrently."""
    jobs = []
    for index, kernel in enumerate(kernels):
        rows = range(size) if len(kernels) == 1 else np.flatnonzero(route == index)
        devices = _choose_devices(kernel, batched, len(rows))
        size_class = _round_size(len(rows), devices)
        plan = _plans.request_plan(kernel, batched, devices, size_class, _xla.is_optimizing())
        jobs.append(Job(rows, devices, plan))
    return jobs


def run_jobs(
    jobs: list[Job], leaves: list[Any], batched: tuple[bool, ...], size: int
) -> tuple[list[np.ndarray], Any]:
    """The outputs for all `size` series, and their structure."""
    first = jobs[0].plan.result()
    outputs = [np.empty((size, *shape), dtype) for shape, dtype in first.output_shapes]
    for job in jobs:
        _run_job(job, leaves, batched, outputs)
    return outputs, first.output_structure


def _run_job(
    job: Job, leaves: list[Any], batched: tuple[bool, ...], outputs: list[np.ndarray]
) -> None:
    rows, plan, size = job.rows, job.plan.result(), len(job.rows)
    workers = plan.executables
    if size == 1 or not plan.is_thread_safe:
        workers = workers[:1]
    elif _devices.is_accelerator(job.devices[0]):
        workers *= _WORKERS_PER_ACCELERATOR
    elif len(workers) == 1:
        workers *= _devices.count_cores()
    stride = plan.block_size
    if plan.skips_padding:  # A small panel can then still keep every worker busy.
        stride = min(stride, -(-size // len(workers)))

    def run_block(worker: int, start: int) -> int:
        members = rows[start : start + stride]
        count = len(members)
        target: Any = slice(members.start, members.stop) if type(members) is range else members
        source = target
        if count < plan.block_size:
            source = np.pad(members, (0, plan.block_size - count), "edge")
        block = _rows.take_rows(leaves, batched, lambda leaf: leaf[source])
        results = workers[worker](np.uint32(count), *block)
        for output, result in zip(outputs, results, strict=True):
            output[target] = np.asarray(result)[:count]
        return count

    if size <= stride:
        run_block(0, 0)
    else:
        _run_on_workers(run_block, range(0, size, stride), len(workers), size)


def _choose_devices(kernel: Kernel, batched: tuple[bool, ...], size: int) -> tuple[Any, ...]:
    devices = _devices.choose_devices((), fills_accelerator=False)
    if size == 1:
        return devices[:1]
    if size < _MIN_SERIES_PER_CORE:
        return devices
    accelerators = _devices.choose_devices((), fills_accelerator=True)
    # The estimate needs a trace, which a host with no accelerator is spared.
    if accelerators == devices:
        return devices
    jaxpr = _kernels.trace_kernel(kernel).jaxpr
    return accelerators if _repays_transfer(jaxpr, batched, size) else devices


def _repays_transfer(kernel: Jaxpr, batched: tuple[bool, ...], size: int) -> bool:
    """Whether an accelerator would beat the host's cores, counting the copies to it and back."""
    if size < _MIN_SERIES_PER_CORE * _devices.count_cores():
        return False
    threshold = _OPERATIONS_PER_TRANSFERRED_BYTE * _devices.count_cores()
    return _estimate_intensity(kernel, batched) > threshold


@functools.lru_cache(maxsize=512)
def _estimate_intensity(kernel: Jaxpr, batched: tuple[bool, ...]) -> float:
    """Scalar operations for each byte of one series' inputs and outputs."""
    inputs = [x for x, flag in zip(kernel.in_avals, batched, strict=True) if flag]
    work = _estimates.estimate_work(_forms.specialize(kernel, on_cpu=True))
    return work / max(_estimates.count_bytes([*inputs, *kernel.out_avals]), 1)


def _round_size(size: int, devices: tuple[Any, ...]) -> int:
    """One number of series for all the panels that share a compilation."""
    if size == 1:
        return 1
    if not _devices.is_accelerator(devices[0]):
        return _forms.LARGE_PANEL * (1 + (size > _forms.LARGE_PANEL))
    share = -(-size // len(devices))
    # Steps of a quarter or less, because an accelerator may pay for every row of a block.
    step = 1 << max(share.bit_length() - 3, 3)
    return min(share + -share % step, _MAX_ACCELERATOR_BLOCK_ROWS)


def _run_on_workers(
    run: Callable[[int, int], int], starts: Sequence[int], worker_count: int, total: int
) -> None:
    """Let each worker take the next block when it is idle. `run` returns its count of series."""
    from tqdm.auto import tqdm  # Slow to import, so not at the top.

    queue, stop, lock, x64 = iter(starts), threading.Event(), threading.Lock(), is_x64_enabled()
    bar = tqdm(
        total=total, unit="series", delay=_SECONDS_BEFORE_PROGRESS_BAR, leave=False, disable=None
    )

    def work(worker: int) -> None:
        try:
            # These settings belong to a thread, so each worker makes its own.
            with jax.enable_x64(x64), _xla.enter_top_level():
                while not stop.is_set() and (start := next(queue, None)) is not None:
                    row_count = run(worker, start)
                    with lock:
                        bar.update(row_count)
        finally:
            stop.set()  # An error or Ctrl-C ends the others at their next block.

    with bar, ThreadPoolExecutor(worker_count) as pool:
        others = [pool.submit(work, i) for i in range(1, min(worker_count, len(starts)))]
        work(0)
        for future in others:
            future.result()
