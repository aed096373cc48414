"""A fitting function of jts and its options as plain data, so that a saved fit can fit again."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import numpy as np

import jts
from jts.frames._method import Method, Methods, build_methods, list_models


def describe_methods(methods: Methods) -> dict[str, Any] | None:
    """The recipe of each method by name, with "" for a single one. None if any holds user code."""
    recipes = [_describe_method(method) for method in list_models(methods)]
    names = list(methods) if isinstance(methods, dict) else [""]
    return None if None in recipes else dict(zip(names, recipes, strict=True))


def rebuild_methods(recipe: dict[str, Any] | None, horizon: int | None = None) -> Methods:
    """The reverse of `describe_methods`."""
    if recipe is None:
        raise TypeError(
            "Pass model= and its options again. A fit keeps its fitting function only if that is "
            "one of jts, with options that are plain data."
        )
    functions = {}
    for key, (name, args, options) in recipe.items():
        if (function := _find_function(name)) is None:
            raise ValueError(f"The fit names {name!r}, which is no fitting function of jts.")
        functions[key] = functools.partial(function, *args, **options)
    return build_methods(functions[""] if list(functions) == [""] else functions, horizon)


def _describe_method(method: Method) -> tuple[str, tuple, dict[str, Any]] | None:
    bound = functools.partial(method.function, **method.options)  # Nested partials merge.
    module, name = (getattr(bound.func, key, None) or "" for key in ("__module__", "__name__"))
    name = f"{module.removeprefix('jts.').partition('.')[0]}.{name}"
    if _find_function(name) is bound.func and _is_plain_data([bound.args, bound.keywords]):
        return name, bound.args, bound.keywords
    return None


def _find_function(name: str) -> Any:
    """Only fitting functions qualify, because the name may come from a file."""
    package, _, function = name.partition(".")
    is_fitting = package in jts.__all__ and function.startswith(("fit", "auto"))
    return getattr(getattr(jts, package), function, None) if is_fitting else None


def _is_plain_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain_data, value.items() if type(value) is dict else value))
    if isinstance(value, eqx.Module) and type(value).__module__.startswith("jts."):
        return _is_plain_data([getattr(value, field.name) for field in dataclasses.fields(value)])
    return value is None or eqx.is_array(value) or (np.isscalar(value) and not callable(value))
