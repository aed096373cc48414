"""Which device runs a concrete call, and which form of a kernel each platform compiles."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

from jts._core.arrays import has_tracer
from jts._core.execution._jaxprs import Equation, as_call

# Every other platform is an accelerator. Tests change this to run the accelerator forms on a CPU.
HOST_PLATFORM = "cpu"
# No platform has this name. It marks the branches of `select_form` in a jaxpr.
_FORM_MARKER = "jts_cpu"
# Assumed when compiling for a device that is absent, or that does not report its memory.
_DEFAULT_CAPACITY = {"cpu": 4 << 30, "tpu": 16 << 30}
_DEFAULT_GPU_CAPACITY = 60 << 30


def select_form(*args: Any, cpu: Callable[..., Any], accelerator: Callable[..., Any]) -> Any:
    """Apply the function for the platform that is being compiled for. Both are traced."""
    branches = {HOST_PLATFORM: cpu, _FORM_MARKER: cpu}
    return jax.lax.platform_dependent(*args, default=accelerator, **branches)


def resolve_form(equation: Equation, *, on_cpu: bool) -> Equation:
    """If `equation` is a `select_form`, its branch for a CPU or for an accelerator."""
    platforms = equation.params.get("branches_platforms")
    if not platforms or _FORM_MARKER not in (platforms[0] or ()):
        return equation
    return as_call(equation, equation.params["branches"][0 if on_cpu else -1], equation.invars[1:])


def is_accelerator(device: Any) -> bool:
    return device.platform != HOST_PLATFORM


def is_on_accelerator(array: Any) -> bool:
    """Whether `array` is a concrete JAX array in an accelerator's memory."""
    if type(array) is np.ndarray or not isinstance(array, jax.Array) or has_tracer([array]):
        return False
    return is_accelerator(next(iter(array.devices())))


def is_off_host(*trees: Any) -> bool:
    """Whether any leaf is traced or on an accelerator, so that NumPy must not read its values."""
    leaves = jax.tree.leaves(trees)
    return has_tracer(leaves) or any(map(is_on_accelerator, leaves))


def choose_devices(arrays: Any, *, fills_accelerator: bool) -> tuple[Any, ...]:
    """The devices for a concrete call on the pytree `arrays`.

    Arrays on an accelerator and `jax.default_device` are obeyed, in that order. Otherwise work
    goes to JAX's default backend if it `fills_accelerator`, and to the CPU if it does not.
    """
    for array in filter(is_on_accelerator, jax.tree.leaves(arrays)):
        return tuple(sorted(array.devices(), key=lambda device: device.id))
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is not None and not isinstance(chosen, str):
        return (chosen,)
    # JAX_PLATFORMS can leave out the CPU.
    host_devices = () if chosen or fills_accelerator else find_devices("cpu")
    return host_devices or tuple(jax.local_devices(backend=chosen))


def follow_device(leaves: list[Any]) -> AbstractContextManager[Any]:
    """A context whose default device is that of the first leaf that is placed on one device."""
    for leaf in leaves:
        if type(leaf) is np.ndarray or not isinstance(leaf, jax.Array):
            continue
        if (leaf.committed or is_on_accelerator(leaf)) and len(leaf.devices()) == 1:
            return jax.default_device(*leaf.devices())
    return nullcontext()


def place_result(array: Any) -> jax.Array:
    """Convert to a JAX array, on the CPU by default, so that later calls on it run there too."""
    if isinstance(array, jax.Array):
        return array
    # An array that is made on the default device is not committed to it.
    with jax.default_device(choose_devices((), fills_accelerator=False)[0]):
        return jax.device_put(array)


def find_devices(platform: str) -> tuple[Any, ...]:
    """This process's devices of a platform, which may be none."""
    try:
        return tuple(jax.local_devices(backend=platform))
    except RuntimeError:
        return ()


def get_capacity(platform: str) -> int:
    """How many bytes JAX may allocate on one device of a platform."""
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in find_devices(platform)]
    default = _DEFAULT_CAPACITY.get(platform, _DEFAULT_GPU_CAPACITY)
    return min(filter(None, limits), default=default)


@functools.cache
def count_cores() -> int:
    """How many cores this process may use, given its affinity mask and its container's quota."""
    from loky import cpu_count  # Slow to import, so not at the top.

    return cpu_count()
