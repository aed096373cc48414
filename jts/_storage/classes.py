"""The names that files give to classes and fields, which outlive their names in the source.

A class that a package exports is saved under that public name, such as `sarima.SARIMA`. The two
tables hold every exception, so that a rename or a move changes no file.
"""

import dataclasses
import enum
import functools
import inspect
import pkgutil
from typing import Any

import equinox as eqx

import jts

# The location of each saved class that its own package does not export under its name in files.
LOCATIONS = {
    "BoxCoxNormal": "_core.forecast:BoxCoxNormal",
    "Censored": "_core.distributions:Censored",
    "Empirical": "_core.distributions:Empirical",
    "Mixture": "_core.distributions:Mixture",
    "Normal": "_core.distributions:Normal",
    "NormalMixture": "_core.distributions:NormalMixture",
    "Quantiles": "_core.distributions:Quantiles",
    "TransformedNormal": "_core.distributions:TransformedNormal",
    "dlm.AnchoredIntervention": "dlm:Intervention",
    "dlm.CountDistribution": "dlm._count_distribution:CountDistribution",
    "dlm.MarginalFit": "dlm:DLMFit",
    "frames.Columns": "frames._columns:Columns",
    "frames.ColumnType": "frames._backends:ColumnType",
    "frames.Dataset": "frames._dataset:Dataset",
    "frames.Grid": "frames._grid:Grid",
    "frames.Panel": "frames._panel:Panel",
    "frames.Style": "frames._columns:Style",
    "hierarchy.Rescaled": "hierarchy._distribution:Rescaled",
    "kalman.Belief": "kalman._recursion:Belief",
    "kalman.Unknowns": "kalman._unknowns:Unknowns",
    "conformal.SymmetricErrors": "conformal._model:SymmetricErrors",
    "ensemble.Calibration": "ensemble._model:Calibration",
    "pooled.Dense": "pooled._network:Dense",
    "pooled.Networks": "pooled._model:Networks",
    "pooled.WindowMLP": "pooled._network:WindowMLP",
    "nn.Affine": "nn._cell:Affine",
    "nn.ChannelNorm": "nn._tensorized:ChannelNorm",
    "nonlinear.Function": "nonlinear._function:Function",
    "nn.Training": "optimize._train_log:Training",
}
# For each class, the attribute of each field that has another name in files.
ATTRIBUTES: dict[str, dict[str, str]] = {}


@functools.lru_cache(maxsize=256)
def find_class(name: str) -> Any:
    """The class that a file names, or None. Only modules, named tuples and enums of jts qualify."""
    if name in LOCATIONS:
        return pkgutil.resolve_name(f"jts.{LOCATIONS[name]}")
    package_name, _, class_name = name.rpartition(".")
    if package_name and (package_name.startswith("_") or package_name not in dir(jts)):
        return None
    package = getattr(jts, package_name) if package_name else jts
    cls = getattr(package, class_name) if class_name in getattr(package, "__all__", ()) else None
    is_data = inspect.isclass(cls) and issubclass(cls, eqx.Module | tuple | enum.Enum)
    return cls if is_data and cls.__module__.startswith("jts.") else None


@functools.lru_cache(maxsize=256)
def get_class_name(cls: type) -> str | None:
    """The name of a built-in class in files. Any other has none, even a subclass of one."""
    root, _, module = cls.__module__.partition(".")
    if root != "jts":
        return None
    candidates = [
        *(name for name, location in LOCATIONS.items() if location == f"{module}:{cls.__name__}"),
        f"{module.partition('.')[0]}.{cls.__name__}",
        cls.__name__,
    ]
    return next((name for name in candidates if find_class(name) is cls), None)


def get_field_attributes(cls: type) -> dict[str, str] | None:
    """The attribute of each field of a dataclass or a named tuple, by its name in files."""
    if dataclasses.is_dataclass(cls):
        attributes = [field.name for field in dataclasses.fields(cls)]
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
        attributes = list(cls._fields)
    else:
        return None
    renamed = (ATTRIBUTES.get(name, {}).items() for name in list_class_names(cls))
    file_names = {attribute: name for pairs in renamed for name, attribute in pairs}
    return {file_names.get(attribute, attribute): attribute for attribute in attributes}


def list_class_names(cls: type) -> list[str]:
    """The names of a class and of its bases, for those that are built in."""
    return [name for base in cls.__mro__ if (name := get_class_name(base))]
