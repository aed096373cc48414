"""A compiled kernel, and its form in the disk cache."""

import contextlib
import functools
import pickle
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable

from jts._core.execution import _disk_cache

_THREAD_STATE = threading.local()


class Plan(NamedTuple):
    """How a kernel runs on blocks of NumPy arrays.

    Attributes:
        executables: One for each device. It takes the count of rows that matter, and a block.
        block_size: The rows in a block.
        skips_padding: Whether the rows past that count cost no time.
        is_thread_safe: Whether several host threads may run blocks at once.
        output_shapes: The shape and dtype of each output, for one series.
    """

    executables: tuple[Any, ...]
    block_size: int
    skips_padding: bool
    is_thread_safe: bool
    output_shapes: tuple[tuple[tuple[int, ...], np.dtype], ...]
    output_structure: Any


def call_compiler(compile_plan: Callable[[], Plan]) -> tuple[Plan, bool]:
    """The plan, and whether it can be stored.

    An executable that came from JAX's own persistent cache serialises without its machine code.
    The result loads, and fails only when it runs.
    """
    _register_listener()
    events = _THREAD_STATE.events = set[str]()
    plan = compile_plan()
    config: Any = jax.config
    if not (config.jax_compilation_cache_dir and config.jax_enable_compilation_cache):
        return plan, "cache_hits" not in events
    return plan, "compile_requests_use_cache" in events and "cache_hits" not in events


@functools.cache
def _register_listener() -> None:
    def record_event(event: str, **_: Any) -> None:
        if hasattr(_THREAD_STATE, "events"):
            _THREAD_STATE.events.add(event.removeprefix("/jax/compilation_cache/"))

    jax.monitoring.register_event_listener(record_event)


def store_plan(key: str, plan: Plan) -> None:
    with contextlib.suppress(Exception):  # Not every executable or static field can be pickled.
        # A pickled structure would hold copies of Equinox's sentinels, so a pytree stands for it.
        structure = plan.output_structure
        stored = plan._replace(
            executables=tuple(map(serialize_executable.serialize, plan.executables)),
            output_structure=structure.unflatten([0] * structure.num_leaves),
        )
        if jax.tree.structure(pickle.loads(pickle.dumps(stored.output_structure))) == structure:
            _disk_cache.write_entry(key, pickle.dumps(stored))


def load_plan(key: str, devices: tuple[Any, ...]) -> Plan | None:
    if (payload := _disk_cache.read_entry(key)) is None:
        return None
    try:
        stored = pickle.loads(payload)
        executables = tuple(
            serialize_executable.deserialize_and_load(
                code, inputs, outputs, device.client, [device]
            )
            for (code, inputs, outputs), device in zip(stored.executables, devices, strict=True)
        )
        structure = jax.tree.structure(stored.output_structure)
    except Exception:
        return None
    return stored._replace(executables=executables, output_structure=structure)
