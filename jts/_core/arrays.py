"""Array types, the tests that tell a concrete call from a traced one, and argument checks."""

import contextlib
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_flatten, tree_leaves

from jts._core.dataframes import align_columns, get_column_names, get_columns

# A JAX array or, in models and in the results of concrete calls with x64 off, a NumPy one.
# Type checkers cannot follow that choice, so to them it is Any.
Tensor: TypeAlias = Any


def is_traced(*trees: Any) -> bool:
    """Whether any leaf belongs to a running `jit`, `vmap` or `grad`."""
    return has_tracer(tree_leaves(trees))


def has_tracer(leaves: list[Any]) -> bool:
    """`is_traced` for a flat list."""
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, leaves)))


def get_namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, else `numpy`, which keeps float64."""
    for leaf in tree_leaves(trees):
        if type(leaf) is not np.ndarray and isinstance(leaf, jax.Array):
            return jnp
    return np


def is_x64_enabled() -> bool:
    """Whether JAX keeps float64, in this thread."""
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def to_host(value: Any) -> Tensor:
    """A NumPy array unless it is traced, so that arithmetic on it compiles nothing."""
    return value if is_traced(value) else np.asarray(value)


def as_float(value: Any, name: str = "the input") -> Tensor:
    """Turn numbers, lists, columns and dataframes into a float NumPy array.

    Masked values and nulls become NaN, at any depth of a list. JAX arrays and None stay so.
    """
    if value is None or (type(value) is np.ndarray and value.dtype.kind == "f"):
        return value
    if isinstance(value, jax.Array):
        return value if jnp.issubdtype(value.dtype, jnp.inexact) else value.astype(float)
    value = align_columns(value, None, f"each dataframe in {name}")
    try:
        return _convert_to_float(value)
    except jax.errors.TracerArrayConversionError:
        # A list of traced numbers, such as [[variance]].
        leaves, structure = flatten(value)
        return jnp.asarray(structure.unflatten([as_float(leaf, name) for leaf in leaves])) * 1.0
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a rectangular array of real numbers, with NaN where a value is "
            f"missing. Join series of different lengths with jts.stack. ({error})"
        ) from None


def _convert_to_float(value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        is_masked = np.ma.getmaskarray(value)
        return np.where(is_masked, np.nan, _convert_to_float(np.asarray(value.filled(0))))
    if isinstance(value, list | tuple):
        # NumPy would drop the masks of the items.
        if not all(issubclass(cls, int | float | np.number) for cls in set(map(type, value))):
            value = [_convert_to_float(item) for item in value]
    elif get_column_names(value):
        # Column by column, because Polars would convert dates to numbers beside a float column.
        return np.stack([_convert_to_float(column) for column in get_columns(value)], -1)
    array = np.asarray(value)
    if array.dtype.kind in "cmM":
        raise TypeError(f"got {array.dtype}")
    if array.dtype.kind == "O" and hasattr(value, "isna"):  # pandas' NA is not a number.
        array = np.where(value.isna(), np.nan, array)
    return array if array.dtype.kind == "f" else array.astype(float)


def check_integer(value: Any, name: str, minimum: int = 0) -> int:
    """Return an option as a Python int, or refuse it by name."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a Python integer (static under jit), got {value!r}.")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}.")
    return int(value)


def check_flag(value: Any, name: str) -> bool:
    """Return an option as a Python bool, or refuse it by name."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False (static under jit), got {value!r}.")
    return bool(value)


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """Return an option in lower case, or refuse it with the list of choices."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value.lower()


def check_number(
    value: Any, name: str, low: float = 0, high: float = np.inf, *, ends: str = "[)"
) -> Any:
    """Return an option as a Python float, or refuse it by name. A traced one cannot be checked.

    `ends` says which of the bounds are allowed, as intervals are written.
    """
    if is_traced(value):
        return value
    message = f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value!r}."
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(message)
    is_allowed_bound = (value == low and ends[0] == "[") or (value == high and ends[1] == "]")
    if not (low < value < high or is_allowed_bound):
        raise ValueError(message)
    return float(value)


def check_probability(value: Any, name: str) -> Tensor:
    """Return one probability or several, such as the level of an interval, as an array."""
    if is_traced(value):
        return value
    value = np.asarray(as_float(value, name), float)
    if not np.all((value > 0) & (value < 1)):
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.95, got {value}.")
    return value


def check_key(key: Any) -> Any:
    """Refuse anything but one random key, typed or raw."""
    kind = key.dtype if isinstance(key, jax.Array | np.ndarray) else None
    typed = kind is not None and jnp.issubdtype(kind, jax.dtypes.prng_key)
    if not (typed or kind == np.uint32) or key.ndim != (0 if typed else 1):
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), got {key!r}.")
    return key


def check_model_type(model: Any, cls: Any, expected: str, name: str = "model") -> Any:
    """Return an instance of `cls`, or refuse it by name. `expected` describes `cls` to a user."""
    if not isinstance(model, cls):
        raise TypeError(f"{name} must be {expected} or a fit of one, got {type(model).__name__}.")
    return model


def check_optimizer(optimizer: Any, name: str = "optimizer") -> Any:
    """Refuse anything but an Optax transformation, or None for the default."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"{name} must be an Optax transformation, such as jts.optimize.lbfgs() or "
            f"optax.adam(0.01), got {optimizer!r}."
        )
    return optimizer


def check_dtype(dtype: Any, choices: tuple[str, ...] = ("float32", "float64")) -> np.dtype:
    """Return a `dtype` option as a NumPy dtype, or refuse it with the list of choices."""
    with contextlib.suppress(TypeError):
        if (dtype := jnp.dtype(dtype)).name in choices:
            return dtype
    raise ValueError(f"dtype must be {' or '.join(choices)}, got {dtype}.")


def safe_sqrt(value: Tensor) -> Tensor:
    """The square root, with a finite gradient at 0."""
    xp = get_namespace(value)
    return xp.where(value == 0, 0, xp.sqrt(xp.where(value == 0, 1, value)))


def safe_divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The ratio where `denominator > 0`. Elsewhere the value and its gradient are only finite."""
    return numerator / get_namespace(numerator, denominator).where(denominator > 0, denominator, 1)


def safe_reciprocal(value: Tensor) -> Tensor:
    """`1 / value`, but 0 at 0, with a finite gradient."""
    return jnp.where(value == 0, 0, 1 / jnp.where(value == 0, 1, value))


def accumulate_maximum(values: Tensor, axis: int) -> Tensor:
    """The running maximum along `axis`."""
    if get_namespace(values) is np:
        return np.maximum.accumulate(values, axis)
    return jax.lax.cummax(values, axis % values.ndim)


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """`jax.tree.flatten`, whose own return type a type checker cannot resolve."""
    return tree_flatten(tree)
