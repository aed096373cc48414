"""How much work the compiler does in tests, where most programs run a few times on a few numbers.

Unoptimised code compiles several times faster and runs about ten times slower. It is the default.
A test that runs long, or that checks the optimised code, has the `optimized` marker.
"""

import contextlib

import jax

_FLAG = "jax_disable_most_optimizations"
# JAX 0.10 still has XLA's older code generator, which compiles up to four times faster.
_HAS_TWO_EMITTERS = jax.__version_info__ < (0, 11)
# Splitting a program among threads adds work, and the other workers have the other cores.
XLA_FLAGS = "--xla_cpu_parallel_codegen_split_count=1"
if _HAS_TWO_EMITTERS:
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"
# The `compiler_options` that generate the code that a user's `jit` does.
USER_OPTIONS = {"xla_cpu_use_fusion_emitters": True} if _HAS_TWO_EMITTERS else {}


@contextlib.contextmanager
def set_optimization(is_enabled):
    """Switch the compiler's optimisations on or off, for all threads."""
    previous = jax.config.read(_FLAG)
    jax.config.update(_FLAG, not is_enabled)
    try:
        yield
    finally:
        jax.config.update(_FLAG, previous)
