"""From a tree of objects to a JSON description, and the arrays that it names."""

import dataclasses
import enum
import functools
import math
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jts._storage import classes
from jts._storage.captured import fingerprint_captured
from jts._storage.scalars import find_text_format

# JSON holds these exactly. A vocabulary of millions of them passes through with no Python loop.
JSON_TYPES = frozenset([type(None), bool, int, str])


class Encoder:
    """Describes a tree, and gathers its arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any, location: str, static: bool = False) -> Any:
        """The description of `value`. `static` marks the settings of a user's own class."""
        cls = type(value)
        if cls in JSON_TYPES or (cls is float and math.isfinite(value)):
            return value
        if cls is np.str_:
            return str(value)
        if text_format := find_text_format(cls):
            return {text_format.tag: text_format.format(value)}
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return self._encode_array(value, location)
        if cls is list or cls is tuple:
            items = self._encode_items(value, location, static)
            return items if cls is list else {"tuple": items}
        if cls is dict or cls is OrderedDict:
            keys = self._encode_items(list(value), f"list({location})", False)
            values = [self.encode(v, f"{location}[{k!r}]", static) for k, v in value.items()]
            return {"dict" if cls is dict else "ordered_dict": keys, "values": values}
        return self._encode_object(value, location, static)

    def _encode_items(self, items: Any, location: str, static: bool) -> Any:
        if JSON_TYPES.issuperset(map(type, items)):
            return items
        return [self.encode(item, f"{location}[{i}]", static) for i, item in enumerate(items)]

    def _encode_array(self, value: Any, location: str) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise TypeError(f"{location} is being traced. Call save outside jit, vmap and grad.")
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            data = self._encode_array(np.asarray(jax.random.key_data(value)), location)
            return {"key": data, "impl": str(jax.random.key_impl(value))}
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{location} is a masked array. Save its .filled(np.nan).")
        array = np.asarray(value)
        if array.dtype == object:
            return {
                "objects": self._encode_items(list(array.flat), location, False),
                "shape": array.shape,
            }
        if array.dtype.hasobject or array.dtype.names:
            raise TypeError(f"{location} has dtype {array.dtype}. Save its .tolist().")
        kind = "scalar" if isinstance(value, np.generic) else "numpy"
        name = f"{len(self.arrays)}.npy"
        node = {"array": name, "kind": "jax" if isinstance(value, jax.Array) else kind}
        if array.dtype.type.__module__ == "ml_dtypes":  # NPY has no name for bfloat16 and its kin.
            node["dtype"], array = array.dtype.name, array.view(f"u{array.itemsize}")
        self.arrays[name] = array
        return node

    def _encode_object(self, value: Any, location: str, static: bool) -> Any:
        cls: Any = type(value)
        name = classes.get_class_name(cls)
        head = {"class": name} if name else {"custom": cls.__name__}
        if isinstance(value, enum.Enum):
            return {**head, "value": self.encode(value.value, location)}
        if (fields := get_children(value)) is not None:
            declared = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            settings = {f.name for f in declared if f.metadata.get("static") and not name}
            encoded = {
                field: self.encode(part, f"{location}.{field}", static or field in settings)
                for field, part in fields.items()
            }
            return {**head, "fields": encoded, **_describe_captured(get_auxiliary_data(value))}
        # Any other callable object may hold fitted values, which its name would not bring back.
        is_function = callable(value) and hasattr(value, "__name__")
        if static or is_function or isinstance(value, functools.partial):
            return {"code": get_code_name(value), **_describe_captured(value)}
        raise TypeError(
            f"{location} is a {cls.__name__}, which cannot be saved. Turn it into arrays, numbers, "
            "text, lists, tuples or dicts."
        )


def _describe_captured(value: Any) -> dict[str, Any]:
    captured = {} if value is None else fingerprint_captured(value)
    return {"captured": captured} if captured else {}


def get_auxiliary_data(value: Any) -> Any:
    """What a registered pytree holds besides its children. None for a class with fields."""
    if classes.get_field_attributes(type(value)) is not None:
        return None
    return {"auxiliary": flatten_one_level(value)[1].node_data()[1]}


def get_children(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or a named tuple, or the children of any other JAX pytree."""
    if (attributes := classes.get_field_attributes(type(value))) is not None:
        return {name: getattr(value, attribute) for name, attribute in attributes.items()}
    if not jax.tree_util.is_tree_node(type(value)):
        return None
    children = flatten_one_level(value)[0]
    return {jax.tree_util.keystr(path, simple=True): child for path, child in children}


def flatten_one_level(value: Any) -> tuple[list[Any], Any]:
    """A pytree's own children with their keys, and the structure that holds them."""
    return jax.tree.flatten_with_path(value, is_leaf=lambda node: node is not value)


def get_code_name(value: Any) -> str:
    """What a file keeps of a function, to check it against the one in `like`."""
    return str(getattr(value, "__name__", type(value).__name__))
