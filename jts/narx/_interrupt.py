"""Ctrl-C for a long compiled loop, during which Python would run no signal handler."""

import contextvars
import itertools
import logging
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from jts._core.arrays import is_x64_enabled

_POLL_SECONDS = 0.2
_call_ids = itertools.count()
_cancelled_ids: set[int] = set()


class _FitCancelledError(CancelledError):
    """Raised in the callback, which aborts the compiled call."""


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], _FitCancelledError))


def run_interruptibly(function: Callable[[np.int32], Any]) -> Any:
    """Run `function(call_id)` in a thread, and cancel it if the waiting thread is interrupted."""
    # JAX logs a traceback for any exception in a callback. Adding a filter twice has no effect.
    logging.getLogger("jax._src.callback").addFilter(_is_not_cancellation)
    call_id, config = next(_call_ids), jax.config
    # These settings are thread-local.
    x64, device = is_x64_enabled(), config.jax_default_device  # type: ignore[attr-defined]
    precision = config.jax_default_matmul_precision  # type: ignore[attr-defined]

    def run() -> Any:
        with (
            jax.enable_x64(x64),
            jax.default_device(device),
            jax.default_matmul_precision(precision),
        ):
            return function(np.int32(call_id))

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(contextvars.copy_context().run, run)
        try:
            while not wait([future], _POLL_SECONDS).done:
                pass
        finally:
            _cancelled_ids.add(call_id)
            future.add_done_callback(lambda _: _cancelled_ids.discard(call_id))
    return future.result()


def _raise_if_cancelled(call_id: Any, weight: Any) -> np.ndarray:
    if np.isin(np.asarray(call_id), list(_cancelled_ids)).any():
        raise _FitCancelledError("jts.narx.fit was interrupted.")
    return np.zeros(np.shape(weight), np.int32)


def poll_cancellation(weights: Array, call_id: Int[Array, ""] | None) -> Array:
    """Return `weights`, or abort the compiled call, with all its series, if it was cancelled."""
    if call_id is None:
        return weights
    # The dependence on a weight keeps the callback in the loop. Using its result keeps it alive.
    shape, weight = jax.ShapeDtypeStruct((), np.int32), jax.lax.stop_gradient(weights[0])
    zero = jax.pure_callback(
        _raise_if_cancelled, shape, call_id, weight, vmap_method="broadcast_all"
    )
    return weights + zero.astype(weights.dtype)
