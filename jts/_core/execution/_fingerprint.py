"""Naming a kernel and its static options, so that another process can find it without tracing.

Only what the environment determines has a name: plain data, and the functions and classes of jts
and of the libraries whose versions are recorded. A user's code can change under the same name, so
a kernel that holds any has no fingerprint.
"""

import enum
import functools
import hashlib
import sys
import types
from typing import Any

import jax
import numpy as np

from jts._core.execution import _environment

_SCALAR_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_CONTAINER_TYPES = (tuple, list, dict, set, frozenset)
_KEY_DTYPE_NAMES = ("key<fry>", "key<rbg>", "key<urbg>")  # JAX's own generators.
_MAX_TEXT_LENGTH = 200
_TRUSTED_PACKAGES = frozenset({"jts", *_environment.LIBRARIES})
# What the modules of jts may also hold. Replacements from `unittest.mock` are a user's code.
_IMPORTED_PACKAGES = sys.stdlib_module_names - {"unittest"} | {"jaxtyping", "platformdirs", "tqdm"}


class _UntrustedValueError(Exception):
    """The environment does not determine what a value does."""


def compute_fingerprint(value: Any) -> str | None:
    """A digest of `value`, of the jts modules that it can reach, and of the environment."""
    try:
        environment = _environment.describe_environment()
        if environment is None:
            return None
        describer = _Describer()
        return hash_text(environment + describer.describe(value) + describer.describe_modules())
    except Exception:  # Such as from the methods of a user's pytree.
        return None


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _get_package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def _is_importable(value: Any) -> bool:
    """Whether `value` is what its own name refers to, in a trusted package."""
    module_name = getattr(value, "__module__", None)
    if _get_package(module_name) not in _TRUSTED_PACKAGES:
        return False
    target: Any = sys.modules.get(module_name or "")
    for name in getattr(value, "__qualname__", "").split("."):
        target = getattr(target, name, None)
    return target is value


class _Describer:
    """Turns values into text, and collects the jts modules in which their code looks up names."""

    def __init__(self) -> None:
        self.module_names = {__name__.rpartition(".")[0]}
        # Each value is kept alive beside its text, so that no other takes its id.
        self.memo: dict[int, tuple[Any, str]] = {}
        # An option must be described in full. An opaque object in a module comes from the source.
        self.is_in_module = False

    def describe_modules(self) -> str:
        """The constants, functions and classes as they are now, in case any was monkeypatched."""
        self.is_in_module, self.memo = True, {}
        texts: dict[str, str] = {}
        # The top-level package gains an attribute for each family that is imported.
        while pending := self.module_names - {"jts", *texts}:
            for name in sorted(pending):
                texts[name] = self._describe_namespace(vars(sys.modules[name]))
        return repr(sorted(texts.items()))

    def _describe_namespace(self, namespace: Any) -> str:
        texts = []
        for name, value in sorted(namespace.copy().items()):
            if name.startswith("__") and name != "__call__":
                continue
            if isinstance(value, types.ModuleType):
                is_submodule = value.__name__ == f"{namespace.get('__name__')}.{name}"
                if _get_package(value.__name__) == "jts" and not is_submodule:
                    self.module_names.add(value.__name__)
            elif name.isupper() or callable(value) or isinstance(value, property | classmethod):
                texts.append(f"{name}={self.describe(value)}")
        return hash_text(repr(texts))

    def describe(self, value: Any) -> str:
        if type(value) in _SCALAR_TYPES:
            return repr(value)
        if id(value) not in self.memo:
            self.memo[id(value)] = value, "cycle"
            label, parts = self._split_value(value)
            text = f"{label}({','.join(map(self.describe, parts))})"
            self.memo[id(value)] = value, text if len(text) < _MAX_TEXT_LENGTH else hash_text(text)
        return self.memo[id(value)][1]

    def _split_value(self, value: Any) -> tuple[str, Any]:
        """A label, and the values that complete the description."""
        cls = type(value)
        if cls in (set, frozenset):
            return "set", sorted(map(self.describe, value))
        if cls in _CONTAINER_TYPES:
            return cls.__name__, value.items() if cls is dict else value
        if cls is types.FunctionType:
            return self._split_function(value)
        if cls is functools.partial:
            return "partial", (value.func, value.args, value.keywords)
        if cls is jax.tree_util.PyTreeDef:
            return "structure", [value.unflatten([...] * value.num_leaves)]
        is_key_dtype = getattr(cls, "type", None) is jax.dtypes.prng_key
        if isinstance(value, np.dtype) or (is_key_dtype and repr(value) in _KEY_DTYPE_NAMES):
            return repr(value), ()
        if (cls is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            return cls.__name__, (value.dtype, value.shape, value.tobytes())
        if isinstance(value, type):
            return self._split_class(value)
        if isinstance(value, enum.Enum):
            return "enum", (cls, value.value)
        if isinstance(value, tuple):
            return "tuple", (cls, *value)
        if _get_package(cls.__module__) == "jts" and hasattr(value, "__dict__"):
            return "instance", (cls, vars(value))
        if not self.is_in_module and not _is_importable(value):
            raise _UntrustedValueError
        # Such as a function that is wrapped by `jax.jit`, or a property.
        names = ("__qualname__", "__wrapped__", "__func__", "fget")
        return "object", (cls, *(getattr(value, name, None) for name in names))

    def _split_function(self, function: Any) -> tuple[str, Any]:
        # `functools.wraps` can give a function any name, but not another's globals or code.
        module_name, code = function.__globals__.get("__name__"), function.__code__
        label = f"{module_name}.{code.co_qualname}"
        if not self._register_module(module_name) and self.is_in_module and not code.co_freevars:
            return label, ()
        if "<" in code.co_qualname:  # Several lambdas or local functions may share a name.
            label += repr(list(code.co_positions())[:16])
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return label, (*cells, function.__defaults__, function.__kwdefaults__)

    def _split_class(self, cls: type) -> tuple[str, Any]:
        label = f"{cls.__module__}.{cls.__qualname__}"
        if cls.__module__ == "builtins" or not self._register_module(cls.__module__):
            return label, ()
        if not self.is_in_module:  # Its methods are described with its module.
            if not _is_importable(cls):
                raise _UntrustedValueError
            return label, ()
        return label, (self._describe_namespace(vars(cls)), *cls.__bases__)

    def _register_module(self, name: Any) -> bool:
        """Check that code from this module can be trusted, and return whether it is of jts."""
        package = _get_package(name)
        if package == "jts":
            self.module_names.add(name)
        elif package not in _TRUSTED_PACKAGES and not (
            self.is_in_module and package in _IMPORTED_PACKAGES
        ):
            raise _UntrustedValueError(name)
        return package == "jts"
