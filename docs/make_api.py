"""Write api.md from the docstrings: python docs/make_api.py"""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import jts

MODULES = [
    info.name for info in pkgutil.iter_modules(jts.__path__) if not info.name.startswith("_")
]
TARGET = Path(__file__).with_name("api.md")


class Verbatim(str):
    __repr__ = str.__str__


def format_signature(function):
    """Names and defaults. The annotations are long, and their text differs between versions."""

    def strip_annotation(parameter):
        default = parameter.default
        if default is not parameter.empty and not isinstance(
            default, str | int | float | tuple | None
        ):
            default = Verbatim("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(
        inspect.Signature(
            [strip_annotation(p) for p in parameters if p.name not in ("self", "cls")]
        )
    )


def convert_docstring(docstring):
    """Fence the examples, and turn `Args:` and `Attributes:` into lists."""
    blocks = []
    for block in inspect.cleandoc(docstring or "").split("\n\n"):
        if block.startswith(">>>"):
            block = f"```pycon\n{block}\n```"
        elif re.match(r"[A-Z]\w+:\n", block):
            block = re.sub(r"(?m)^    ([\w*][\w*, ]*): ", r"- `\1`: ", block)
            block = re.sub(r"(?m)^ +", "  ", block).replace(":\n", ":\n\n", 1)
        blocks.append(block)
    return "\n\n".join(blocks)


def format_entry(name, value):
    if isinstance(value, enum.EnumType):
        members = ", ".join(f"`{member.name}`" for member in value)
        return [f"### `{name}`", convert_docstring(value.__doc__), f"Members: {members}."]
    if inspect.isfunction(value):
        return [
            f"### `{name}`",
            f"`{value.__name__}{format_signature(value)}`",
            convert_docstring(value.__doc__),
        ]
    if not inspect.isclass(value):
        return []
    parts = [f"### `{name}`", convert_docstring(value.__doc__)]
    if not issubclass(value, tuple | dict | Exception):
        parts.insert(1, f"`{value.__name__}{format_signature(value.__init__)}`")
    methods = {}
    for owner in reversed(value.__mro__):
        if owner.__module__.startswith("jts"):
            methods |= {key: getattr(value, key, None) for key in vars(owner) if key[0] != "_"}
    lines = []
    for key, method in methods.items():
        is_property = isinstance(method, property)
        if (is_property or inspect.isroutine(method)) and method.__doc__:
            summary = " ".join(inspect.cleandoc(method.__doc__).split("\n\n")[0].split())
            lines.append(f"- `.{key}{'' if is_property else format_signature(method)}`: {summary}")
    return [*parts, "\n".join(lines)]


def render():
    names = ["jts", *(f"jts.{name}" for name in MODULES)]
    links = " · ".join(f"[{name}](#{name.replace('.', '')})" for name in names)
    parts = [
        "# API reference",
        "Generated from the docstrings by `python docs/make_api.py`.",
        links,
    ]
    for name in names:
        module = importlib.import_module(name)
        parts += [f"## {name}", convert_docstring(module.__doc__)]
        for export in sorted(module.__all__, key=str.lower):
            parts += format_entry(f"{name}.{export}", getattr(module, export))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    TARGET.write_text(render(), encoding="utf-8")
