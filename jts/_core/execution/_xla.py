"""The compiler options and JAX settings under which jts compiles its own top-level calls."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax

from jts._core.arrays import is_traced, is_x64_enabled

# On JAX 0.10, sums that are fused into the YNNPACK library can return NaN, depending on what was in
# memory before. So that library gets matrix products only.
HAS_FAULTY_LIBRARY_SUMS = jax.__version_info__ < (0, 11)
_DEFAULT_OPTIONS: dict[str, Any] = (
    {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    if HAS_FAULTY_LIBRARY_SUMS
    else {}
)
_CONFIG: Any = jax.config
_IS_AT_TOP_LEVEL = contextvars.ContextVar("is_at_top_level", default=False)


def get_cpu_options(*, inline: bool, partitioned: bool, float64: bool) -> dict[str, Any]:
    """Compiler options for a kernel of a plain call. JAX allows them at the top level only."""
    if not inline:
        return _DEFAULT_OPTIONS | _choose_emitter(is_newer=is_optimizing())
    options = _choose_emitter(is_newer=False) | {"xla_cpu_experimental_ynn_fusion_type": ""}
    disabled_passes = ["cpu-parallel-task-assigner"]
    if float64:  # Sums in stages compile and run slower, for accuracy that float64 does not need.
        disabled_passes.append("tree_reduction_rewriter")
    # Level 2 shortens a long compilation. It would slow some small kernels by a tenth.
    if partitioned and is_optimizing():
        options["xla_backend_optimization_level"] = 2
    return options | {"xla_disable_hlo_passes": ",".join(disabled_passes)}


def _choose_emitter(*, is_newer: bool) -> dict[str, Any]:
    """JAX 0.10 has two code generators. The older compiles faster, but its lanes run slower."""
    return {"xla_cpu_use_fusion_emitters": is_newer} if jax.__version_info__ < (0, 11) else {}


def is_optimizing() -> bool:
    """False if JAX was asked for quick compilations, which changes executables but not traces."""
    return not _CONFIG.read("jax_disable_most_optimizations")


def get_tracing_settings() -> tuple:
    """The settings that a jaxpr depends on."""
    generator = _CONFIG.jax_default_prng_impl, _CONFIG.jax_threefry_partitionable
    mesh = jax.sharding.get_abstract_mesh()
    return is_x64_enabled(), _CONFIG.jax_default_matmul_precision, generator, mesh


def is_at_top_level() -> bool:
    """Whether this thread is inside `enter_top_level`."""
    return _IS_AT_TOP_LEVEL.get()


@functools.cache
def _get_first_process_id() -> int:
    return os.getpid()


def enter_top_level() -> contextlib.AbstractContextManager[Any]:
    """Run concrete work outside the caller's `jit`, and unaffected by JAX's debugging switches."""
    return jax.core.eval_context() if is_at_top_level() else _suspend_caller_settings()


@contextlib.contextmanager
def _suspend_caller_settings() -> Iterator[None]:
    if _get_first_process_id() != os.getpid():
        raise RuntimeError(
            "jts was called in a process that was forked after its parent had used jts, where "
            "JAX's threads deadlock. Use multiprocessing.get_context('spawn')."
        )
    with jax.core.eval_context(), contextlib.ExitStack() as stack:
        stack.callback(_IS_AT_TOP_LEVEL.reset, _IS_AT_TOP_LEVEL.set(True))
        # Kernels are too slow to interpret, and use NaN and infinity as data.
        if _CONFIG.jax_disable_jit or _CONFIG.jax_debug_nans or _CONFIG.jax_debug_infs:
            for switch in (jax.disable_jit, jax.debug_nans, jax.debug_infs):
                stack.enter_context(switch(False))
        if not jax.sharding.get_abstract_mesh().empty:
            stack.enter_context(jax.set_mesh(None))
        yield


@contextlib.contextmanager
def allow_promotion() -> Iterator[None]:
    """Restore NumPy's rules for broadcasting and dtype promotion, which kernels are written in."""
    is_standard = _CONFIG.jax_numpy_dtype_promotion == "standard"
    if is_standard and _CONFIG.jax_numpy_rank_promotion == "allow":
        yield
        return
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def jit(
    function: Any,
    *,
    wrap: Any = jax.jit,
    wide_vectors: bool = False,
    debuggable: bool = False,
    **settings: Any,
) -> Any:
    """`jax.jit`, or `wrap`, with our compiler options, which JAX allows at the top level only.

    `wide_vectors` asks for 512 bits, which suit a network's long rows. A `debuggable` function
    holds a user's code, and so obeys JAX's debugging switches.
    """
    options = _DEFAULT_OPTIONS | ({"xla_cpu_prefer_vector_width": 512} if wide_vectors else {})
    inner, top = wrap(function, **settings), wrap(function, compiler_options=options, **settings)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        with allow_promotion():
            if is_traced(args):
                return inner(*args)
            with jax.core.eval_context() if debuggable else enter_top_level():
                return top(*args)

    return call
