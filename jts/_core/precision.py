"""The precision policy of the statistical modules, as one decorator."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jts._core import execution
from jts._core.arguments import ArgumentReader
from jts._core.arrays import as_float, check_dtype, flatten, is_traced, is_x64_enabled
from jts._core.regressor_names import replace_regressor_names
from jts._core.results import get_model

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# True inside a concrete call whose caller has x64 off. That call enables x64, but the calls that it
# makes still return NumPy arrays: each eager operation on a JAX array would compile.
_RETURNS_NUMPY = contextvars.ContextVar("returns_numpy", default=False)


def apply_precision_policy(
    *names: str, keep_float64: tuple[str, ...] = ()
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Run a function at the precision that its inputs and the x64 setting call for.

    | x64 | Inputs     | Computes in      | Returns      |
    |-----|------------|------------------|--------------|
    | on  | any        | the data's dtype | JAX arrays   |
    | off | concrete   | float64          | NumPy arrays |
    | off | any traced | float32          | JAX arrays   |

    The function must have a `dtype` keyword. A caller's value overrides the table, and the
    function always receives the dtype that was chosen. In a concrete call the arguments named
    here arrive as NumPy arrays, so that the function can schedule its work without compiling.
    Those that are on an accelerator stay there.

    Args:
        names: The arguments that hold data or models. Their float leaves are cast. A fit that is
            given as `model` or `start` arrives as its model.
        keep_float64: Data arguments that, while concrete, arrive as float64 NumPy arrays at any
            dtype, because the function centres or differences them before it casts them.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        parameters = signature.parameters
        reader = ArgumentReader(signature, keep_float64)
        positional = [name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY]
        without_default = {name for name, p in parameters.items() if p.default is p.empty}
        required = [name for name in (*names, *keep_float64) if _is_required(parameters[name])]

        @functools.wraps(function)
        def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            arguments: Any = dict(zip(positional, args, strict=False), **kwargs)
            if len(arguments) < len(args) + len(kwargs) or not arguments.keys() >= without_default:
                signature.bind(*args, **kwargs)  # Too slow for every call. It raises here.
            for name in required:
                if arguments[name] is None:
                    raise TypeError(f"{name} must be given, and cannot be None.")
            regressor_names = reader.read(arguments)
            result = dispatch(arguments)
            return replace_regressor_names(result, regressor_names) if regressor_names else result

        def dispatch(arguments: dict[str, Any]) -> Any:
            inputs = {
                name: flatten(_convert_argument(arguments.pop(name), name))
                for name in (*names, *keep_float64)
                if name in arguments
            }
            options = [value for value in arguments.values() if not isinstance(value, list)]
            traced, x64 = (
                is_traced(options, [leaves for leaves, _ in inputs.values()]),
                is_x64_enabled(),
            )
            with jax.default_matmul_precision("highest"), execution.allow_promotion():
                if not traced:
                    # Only tracing a user's function shows what it closes over.
                    with contextlib.suppress(execution.TracedClosureError):
                        return call_concrete(arguments, inputs, x64)
                dtype = _choose_dtype(arguments.get("dtype"), inputs, x64, traced=True)
                return call(arguments, inputs, dtype)

        def call(options: dict[str, Any], inputs: dict[str, Any], dtype: np.dtype) -> Any:
            arguments: Any = options | {"dtype": dtype}
            for name, (leaves, structure) in inputs.items():
                arguments[name] = structure.unflatten(
                    [_cast_leaf(x, dtype, name in keep_float64) for x in leaves]
                )
            return function(**arguments)  # type: ignore[call-arg]

        def call_concrete(options: dict[str, Any], inputs: dict[str, Any], x64: bool) -> Any:
            dtype = _choose_dtype(options.get("dtype"), inputs, x64, traced=False)
            arrays = [leaf for leaves, _ in inputs.values() for leaf in leaves]
            returns_numpy = not x64 or (_RETURNS_NUMPY.get() and not execution.is_off_host(arrays))
            convert: Any = np.asarray if returns_numpy else execution.place_result
            # Stepping out of a caller's jit keeps it from staging this work and rounding it.
            with execution.enter_top_level(), jax.enable_x64(True), execution.follow_device(arrays):
                context = contextvars.copy_context()
                context.run(_RETURNS_NUMPY.set, returns_numpy)
                leaves, structure = flatten(context.run(call, options, inputs, dtype))
                return structure.unflatten([convert(x) if _is_number(x) else x for x in leaves])

        return wrapper

    return decorate


def _is_required(parameter: inspect.Parameter) -> bool:
    takes_none = parameter.annotation is Any or type(None) in get_args(parameter.annotation)
    return parameter.default is parameter.empty and not takes_none


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return True
    return isinstance(leaf, jax.Array) and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_float(leaf: Any) -> bool:
    if type(leaf) is np.ndarray and leaf.dtype.kind == "f":
        return True
    return isinstance(leaf, float) or (
        eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, np.floating)
    )


def _convert_argument(value: Any, name: str) -> Any:
    """Models and dicts keep their structure. Anything else is one array of data."""
    if value is None or (isinstance(value, eqx.Module | dict) and name not in ("x", "y")):
        return get_model(value) if name in ("model", "start") else value
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]) and is_traced(value):
        return jnp.asarray(value, float)
    return as_float(value, name)


def _choose_dtype(requested: Any, inputs: dict[str, Any], x64: bool, traced: bool) -> np.dtype:
    if requested is not None:
        dtype = check_dtype(requested)
        if dtype == np.float64 and traced and not x64:
            raise ValueError(
                "dtype=float64 under jit, vmap or grad needs "
                "jax.config.update('jax_enable_x64', True)."
            )
        return dtype
    if not x64:
        return np.dtype(np.float32 if traced else np.float64)
    # Data decide, because a model built from Python numbers is float64 only by default.
    trees = {name: structure.unflatten(leaves) for name, (leaves, structure) in inputs.items()}
    data = [value for name, value in trees.items() if eqx.is_array(value) or name == "data"]
    leaves = list(filter(_is_float, jax.tree.leaves(data) or jax.tree.leaves(trees)))
    is_float32 = leaves and all(not isinstance(x, float) and x.dtype.itemsize <= 4 for x in leaves)
    return np.dtype(np.float32 if is_float32 else np.float64)


def _cast_leaf(leaf: Any, dtype: np.dtype, keep_float64: bool) -> Any:
    if not _is_float(leaf):
        return leaf
    if isinstance(leaf, jax.core.Tracer):
        return leaf.astype(dtype)
    target = np.dtype(np.float64) if keep_float64 else dtype
    if execution.is_on_accelerator(leaf):  # A TPU has no float64 to widen float32 to.
        return leaf if leaf.dtype == dtype else leaf.astype(target)
    # Always a copy: JAX remembers, by identity, an array that a caller's jit has rounded.
    return execution.map_chunks(lambda rows: np.array(rows, target), leaf)
