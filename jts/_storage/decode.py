"""From a description back to objects. A file gives only data: classes come from jts or `like`."""

import dataclasses
import enum
import reprlib
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jts._core.results import Fit
from jts._storage import classes
from jts._storage.archive import LoadError
from jts._storage.captured import fingerprint_captured
from jts._storage.encode import (
    JSON_TYPES,
    flatten_one_level,
    get_auxiliary_data,
    get_children,
    get_code_name,
)
from jts._storage.migrations import migrate_fields
from jts._storage.scalars import PARSERS


class Decoder:
    """Rebuilds a tree. `like` is walked alongside it, and is `None` where it has no such part."""

    def __init__(self, read_array: Callable[[str], np.ndarray], version: int) -> None:
        self.read_array, self.version = read_array, version
        self.arrays: dict[tuple, Any] = {}

    def decode(self, node: Any, like: Any, location: str) -> Any:
        """The object that `node` describes."""
        if isinstance(node, list):
            return self._decode_items(node, like, location)
        if not isinstance(node, dict):
            return node
        if len(node) == 1 and (tag := next(iter(node))) in PARSERS:
            return PARSERS[tag](node[tag])
        match node:
            case {"tuple": list(items), **rest} if not rest:
                return tuple(self._decode_items(items, like, location))
            case {"dict": list(keys), "values": list(values), **rest} if not rest:
                return self._decode_dict(keys, values, like, location)
            case {"ordered_dict": list(keys), "values": list(values), **rest} if not rest:
                return OrderedDict(self._decode_dict(keys, values, like, location))
            case {"array": str(name), "kind": str(kind), **rest} if set(rest) <= {"dtype"}:
                return self._load_array(name, kind, rest.get("dtype"))
            case {"key": {"array": str(name)}, "impl": str(impl), **rest} if not rest:
                return jax.random.wrap_key_data(self._load_array(name, "jax", None), impl=impl)
            case {"objects": list(items), "shape": list(shape), **rest} if not rest:
                return np.fromiter(self._decode_items(items, None, location), object).reshape(shape)
            case {"class": str(name), **body}:
                if (cls := classes.find_class(name)) is None:
                    raise LoadError(
                        f"holds a {name!r} at {location}, which this jts lacks: upgrade it."
                    )
                return self._decode_object(cls, body, like, location)
            case {"custom": str(name), **body}:
                _check_like(like, type(like).__name__, name, location)
                if "captured" in body:
                    _check_captured(get_auxiliary_data(like), body.pop("captured"), location)
                return self._decode_object(type(like), body, like, location)
            case {"code": str(name), **rest} if set(rest) <= {"captured"}:
                _check_like(like, get_code_name(like), name, location)
                _check_captured(like, rest.get("captured", {}), location)
                return like
        raise ValueError(f"{location} is described as {reprlib.repr(node)}")

    def _load_array(self, name: str, kind: str, dtype: str | None) -> Any:
        """Convert a member once however often it is named, so that memory follows file size."""
        key = (name, kind, dtype and np.dtype(dtype))
        if key not in self.arrays:
            self.arrays[key] = _restore_array_kind(self.read_array(name), kind, dtype)
        return self.arrays[key]

    def _decode_items(self, nodes: list[Any], like: Any, location: str) -> list[Any]:
        if JSON_TYPES.issuperset(map(type, nodes)):
            return nodes
        likes = dict(enumerate(like)) if isinstance(like, list | tuple) else {}
        return [self.decode(node, likes.get(i), f"{location}[{i}]") for i, node in enumerate(nodes)]

    def _decode_dict(
        self, keys: list[Any], values: list[Any], like: Any, location: str
    ) -> dict[Any, Any]:
        likes = like if isinstance(like, Mapping) else {}
        pairs = zip(self._decode_items(keys, list(likes), f"list({location})"), values, strict=True)
        return {
            key: self.decode(node, likes.get(key), f"{location}[{key!r}]") for key, node in pairs
        }

    def _decode_object(self, cls: Any, body: dict[str, Any], like: Any, location: str) -> Any:
        if set(body) != {"value" if issubclass(cls, enum.Enum) else "fields"}:
            raise ValueError(f"the {cls.__name__} at {location} is described by {list(body)}")
        if "value" in body:
            return cls(self.decode(body["value"], None, location))
        likes = get_children(like) or {}
        if issubclass(cls, Fit) and not isinstance(like, Fit):
            likes = {"model": like}
        attributes = classes.get_field_attributes(cls)
        saved = migrate_fields(body["fields"], classes.list_class_names(cls), self.version)
        names = list(likes if attributes is None else attributes)
        _check_fields(cls, names, saved, location)
        if "state" in names and likes.keys() == {"model"} and _has_custom_node(saved["state"]):
            # A model cannot give the classes of a Training's state, and `train` needs only leaves.
            saved = saved | {"state": _find_array_nodes(saved["state"])}
        values = [self.decode(saved[name], likes.get(name), f"{location}.{name}") for name in names]
        if attributes is None:
            return flatten_one_level(like)[1].unflatten(values)
        if not dataclasses.is_dataclass(cls):
            return tuple.__new__(cls, values)
        # As when JAX rebuilds a pytree, no constructor runs. Most take sizes and keys, not fields,
        # and their checks would refuse an unconstrained model or a gradient.
        result = object.__new__(cls)  # type: ignore[arg-type]
        for name, value in zip(attributes.values(), values, strict=True):
            object.__setattr__(result, name, value)
        return result


def _has_custom_node(node: Any) -> bool:
    if isinstance(node, dict):
        return "custom" in node or _has_custom_node(list(node.values()))
    return isinstance(node, list) and any(map(_has_custom_node, node))


def _find_array_nodes(node: Any) -> list[Any]:
    if isinstance(node, dict):
        is_array = node.keys() >= {"array", "kind"} or node.keys() == {"key", "impl"}
        return [node] if is_array else _find_array_nodes(list(node.values()))
    return [x for child in node for x in _find_array_nodes(child)] if isinstance(node, list) else []


def _restore_array_kind(array: np.ndarray, kind: str, dtype: Any) -> Any:
    if dtype is not None:
        array = array.view(np.dtype(dtype))
    if kind not in ("numpy", "scalar", "jax"):
        raise ValueError(f"an array is of the kind {kind!r}")
    if kind == "scalar":
        return array[()]
    # With x64 off JAX would round a 64-bit array, so that stays in NumPy.
    if kind == "jax" and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return jax.device_put(array)
    return array


def _check_like(like: Any, actual: str, name: str, location: str) -> None:
    if like is None or actual != name:
        problem = "" if like is None else f", but like has {actual!r} there"
        raise LoadError(
            f"holds {name!r} at {location}{problem}. It is not part of jts, and files hold no "
            "code: pass like=, an object built the same way as the one that was saved."
        )


def _check_captured(like: Any, saved: dict[str, str], location: str) -> None:
    """Compare the values that both have, so that renaming a variable does not lock a file."""
    for path, text in fingerprint_captured(like).items():
        if saved.get(path, text) != text:
            raise LoadError(
                f"was saved with {path or 'the value'} = {saved[path]} at {location}, but like has "
                f"{text} there. Files hold no code: pass a like built with the same values."
            )


def _check_fields(cls: type, names: list[str], fields: dict[str, Any], location: str) -> None:
    unknown = [name for name in fields if name not in names]
    missing = [name for name in names if name not in fields]
    if unknown or missing:
        faults = [f"has the unknown fields {unknown}"] * bool(unknown)
        faults += [f"lacks the fields {missing}"] * bool(missing)
        remedy = "The class in like has changed since."
        if classes.get_class_name(cls):
            remedy = "It was edited, or comes from a newer jts."
        raise LoadError(
            f"holds a {cls.__name__} at {location} that {' and '.join(faults)}. {remedy}"
        )
