"""No public name escapes the contract."""

import importlib
import inspect
import pkgutil

import jts
from tests.contract.entry import CLAUSES
from tests.contract.table import TABLE


def list_exports():
    names = {name for name in jts.__all__ if not inspect.ismodule(getattr(jts, name))}
    for module in pkgutil.iter_modules(jts.__path__):
        if not module.name.startswith("_"):
            members = importlib.import_module(f"jts.{module.name}").__all__
            names |= {f"{module.name}.{name}" for name in members}
    return names


def test_every_public_name_has_an_entry():
    assert list_exports() == {entry.export for entry in TABLE}


def test_entries_are_distinct_and_give_a_reason_for_each_exemption():
    assert len({entry.name for entry in TABLE}) == len(TABLE)
    for entry in TABLE:
        assert set(entry.exempt) <= set(CLAUSES), entry.name
        assert all(entry.exempt.values()), entry.name


def test_whatever_can_be_traced_is_lowered():
    for entry in TABLE:
        if {"vmap", "float32"} & set(entry.clauses):
            assert "lowering" in entry.clauses, entry.name
