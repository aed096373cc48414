"""A file from any release opens, whole, in this one."""

import dataclasses
import functools
import inspect
import io
import json
import pkgutil
import zipfile

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import jts
from jts._storage import archive, classes, migrations
from tests.storage.cases import (
    FIXTURES,
    LIKES,
    MAKERS,
    PANEL,
    TAGS,
    UNUSUAL_TEXT,
    USES,
    E,
    X,
    build_plain_data,
    compute_network_loss,
)
from tests.storage.compare import assert_identical

ALL_FIXTURES = sorted(FIXTURES.glob("v*/*.jts"))
CURRENT_FIXTURES = sorted(FIXTURES.glob(f"v{archive.VERSION}/*.jts"))
# Base classes, and what only configures or drives an optimiser.
NEVER_SAVED = {
    "Distribution",
    "Forecaster",
    "hmm.Emission",
    "nn.Network",
    None,  # optimize.Constraint, which holds functions.
    "optimize.LevenbergMarquardtState",
    "optimize.LineSearchState",
}


def read_members(file):
    with zipfile.ZipFile(file) as zipped:
        actual = {name: zipped.read(name) for name in zipped.namelist()}
    return json.loads(actual.pop("jts.json"))["tree"], actual


def find_objects(node):
    """Every node of a description that stands for an object of a class."""
    if isinstance(node, dict):
        if "class" in node or "custom" in node:
            yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from find_objects(child)


def get_label(path):
    return f"{path.parent.name}/{path.stem}"


@pytest.mark.parametrize("path", ALL_FIXTURES, ids=get_label)
def test_a_frozen_file_gives_its_frozen_answer(path):
    loaded = jts.load(path, LIKES.get(path.stem))
    actual, expected = jax.tree.leaves(USES[path.stem](loaded["saved"])), loaded["answer"]
    assert actual
    for a, b in zip(actual, jax.tree.leaves(expected), strict=True):
        if isinstance(b, str):
            assert a == b
        else:
            tolerance = 1e-5 if np.asarray(b).dtype == np.float32 else 1e-9
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("path", CURRENT_FIXTURES, ids=get_label)
def test_saving_again_writes_the_same_description_and_arrays(path):
    jts.save(file := io.BytesIO(), jts.load(path, LIKES.get(path.stem)))
    assert read_members(file) == read_members(path)


def test_every_case_is_frozen():
    assert {path.stem for path in CURRENT_FIXTURES} == set(MAKERS), (
        "run python -m tests.storage.freeze"
    )


def test_every_saved_class_has_a_fixture_with_its_present_fields():
    frozen = [node for path in CURRENT_FIXTURES for node in find_objects(read_members(path)[0])]
    frozen = [node for node in frozen if "class" in node]  # The others are users' own.
    families = [info.name for info in pkgutil.iter_modules(jts.__path__)]
    modules = [jts, *(getattr(jts, family) for family in families if not family.startswith("_"))]
    exports = [getattr(module, name) for module in modules for name in module.__all__]
    models = [
        cls for cls in exports if inspect.isclass(cls) and issubclass(cls, eqx.Module | tuple)
    ]
    models += map(classes.find_class, classes.LOCATIONS)
    expected = set(map(classes.get_class_name, models)) - NEVER_SAVED
    assert expected - {node["class"] for node in frozen} == set()
    for node in filter(lambda node: "fields" in node, frozen):
        assert set(node["fields"]) == set(
            classes.get_field_attributes(classes.find_class(node["class"]))
        ), f"The fields of {node['class']} changed: see 'Changing a class' in docs/saving.md."


def test_migrations_run_in_order_and_reach_a_subclass(monkeypatch):
    class Interval(jts.Forecast):
        pass

    def swap_moments(fields):
        return fields | {"mean": fields["variance"], "variance": fields["mean"]}

    jts.save(file := io.BytesIO(), Interval(1.0, 1.0, 4.0))
    monkeypatch.setitem(migrations.MIGRATIONS, archive.VERSION, {"Forecast": swap_moments})
    assert jts.load(file, like=Interval(0.0, 0.0, 0.0)).mean == 4.0
    old = jts.load(FIXTURES / "v1/forecasts.jts")["saved"][1]
    assert old.distribution is None and np.array_equal(old.mean, PANEL.var(-1))


def test_a_renamed_attribute_keeps_its_name_in_files(monkeypatch):
    monkeypatch.setitem(classes.ATTRIBUTES, "Forecast", {"middle": "median"})
    jts.save(file := io.BytesIO(), jts.Forecast(1.0, 2.0, 4.0))
    assert read_members(file)[0]["fields"]["middle"] == jts.load(file).median == 2.0


@pytest.mark.parametrize("name", ["importlib.Path", "_core.Fit", "sarima.fit", "SeriesWarning"])
def test_a_file_can_name_only_data_classes(name):
    assert classes.find_class(name) is None


def test_training_continues_alike_from_each_version():
    data = X.reshape(4, 6, 2), E.reshape(4, 6, 1)
    old, new = (jts.load(path)["saved"] for path in sorted(FIXTURES.glob("v*/training.jts"))[:2])
    new = eqx.tree_at(lambda fit: fit.model, new, old.model)
    state = dict(reversed(new.optimizer_state.items()))
    assert "ScaleByAdamState.count" in state
    clipped = optax.chain(optax.clip(1e9), optax.adam(1e-3))
    options = {"steps": 2, "batch_size": 2, "optimizer": clipped, "progress": False}
    fits = old, dataclasses.replace(new, optimizer_state=state)
    results = [jts.nn.train(compute_network_loss, fit, *data, **options) for fit in fits]
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-4), *(r.model for r in results)
    )
    with pytest.raises(ValueError, match="differ in ScaleByAdamState"):
        jts.nn.train(compute_network_loss, new, *data, steps=1, optimizer=optax.adabelief(1e-3))


def test_plain_data_is_frozen_exactly():
    assert_identical(jts.load(FIXTURES / "v1/plain_data.jts")["saved"], build_plain_data())


def test_odd_strings_survive_in_a_vocabulary():
    loaded = jts.load(FIXTURES / "v1/crf_tagger.jts")
    tagger = loaded["saved"].model
    assert set(tagger.labels) == set(UNUSUAL_TEXT) and set(tagger.features) == {
        *UNUSUAL_TEXT,
        "bias",
    }
    assert loaded["answer"][0] == TAGS
    assert {weight.source for weight in jts.crf.strongest_weights(tagger, None)} >= set(
        UNUSUAL_TEXT
    )
