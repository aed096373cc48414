"""How a one-series kernel runs over a panel: plain or traced, on a CPU or an accelerator."""

from jts._core.execution import _differentiation  # noqa: F401  (It registers rules with JAX.)
from jts._core.execution._arguments import Rank, get_batch_shape
from jts._core.execution._chunks import map_chunks
from jts._core.execution._devices import (
    choose_devices,
    count_cores,
    follow_device,
    is_accelerator,
    is_off_host,
    is_on_accelerator,
    place_result,
    select_form,
)
from jts._core.execution._double_word import call_in_double_word
from jts._core.execution._forms import LARGE_PANEL
from jts._core.execution._kernels import TracedClosureError
from jts._core.execution._lanes import is_true_in_any_lane
from jts._core.execution._map import (
    Routes,
    map_series,
    mark_heavy,
    mark_light,
    mark_vectorized,
    run_kernel,
)
from jts._core.execution._partition import compile_inline, compile_separately
from jts._core.execution._saved import save_for_derivative
from jts._core.execution._xla import allow_promotion, enter_top_level, jit

__all__ = [
    "LARGE_PANEL",
    "Rank",
    "Routes",
    "TracedClosureError",
    "allow_promotion",
    "get_batch_shape",
    "call_in_double_word",
    "choose_devices",
    "compile_inline",
    "compile_separately",
    "count_cores",
    "enter_top_level",
    "follow_device",
    "mark_heavy",
    "is_accelerator",
    "is_off_host",
    "is_on_accelerator",
    "is_true_in_any_lane",
    "jit",
    "mark_light",
    "map_chunks",
    "map_series",
    "place_result",
    "run_kernel",
    "save_for_derivative",
    "select_form",
    "mark_vectorized",
]
