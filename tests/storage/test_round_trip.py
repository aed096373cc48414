import collections
import datetime
import enum
import functools
import io
import subprocess
import sys
import zoneinfo

import dateutil.tz
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jts
from tests.storage import cases
from tests.storage.compare import assert_identical


def save_and_load(tree, like=None):
    jts.save(file := io.BytesIO(), tree)
    return jts.load(file, like)


@pytest.mark.parametrize(
    "name",
    ["plain_data", "dlm", "crf_layer", "forecasts", "hmm_poisson"],
)
def test_fresh_objects_come_back_identical(name, tmp_path):
    tree = cases.MAKERS[name]()
    jts.save(tmp_path / "model", tree)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert_identical(jts.load(str(tmp_path / "model")), tree)


@pytest.mark.parametrize(
    "dtype",
    ["f2", "f4", "f8", ">f8", "c16", "i8", "u1", "?", "U3", "bfloat16", "float8_e4m3fn", "int4"],
)
def test_arrays_keep_their_dtype_in_any_layout(dtype):
    table = np.arange(6).reshape(2, 3).astype(dtype)
    tree = [table, table.T, table[:, ::2], table[:0], table[0, 1, ...], table[0, 1:2]]
    assert_identical(save_and_load(tree), tree)


def test_a_wide_jax_array_is_never_rounded():
    with jax.enable_x64(True):
        jts.save(file := io.BytesIO(), tree := [jnp.array([0.1]), jnp.array(2**40)])
        assert_identical(jts.load(file), tree)
    with jax.enable_x64(False):
        assert_identical(jts.load(file), [np.array([0.1]), np.array(2**40)])


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_keys_keep_their_generator(impl):
    key = jax.random.key(7, impl=impl)
    assert_identical(save_and_load(key), key)


def test_random_nests_come_back_identical():
    generator = np.random.default_rng(0)
    # Text that the format uses for itself must not be mistaken for its markup.
    words = [
        "tuple",
        "class",
        "array",
        "float",
        "nan",
        "",
        "\0",
        "\ud83d\ude00",
        *cases.UNUSUAL_TEXT,
    ]
    leaves = [*words, None, False, 1, 1.0, np.nan, -np.inf, 5e-324, np.float64(1), np.ones(2)]

    def nest(depth):
        kind = generator.integers(4) if depth else 3
        if kind == 3:
            return leaves[generator.integers(len(leaves))]
        items = [nest(depth - 1) for _ in range(generator.integers(4))]
        keys = [words[i] for i in generator.permutation(len(words))]
        return (items, tuple(items), dict(zip(keys, items, strict=False)))[kind]

    tree = [nest(4) for _ in range(200)]
    assert_identical(save_and_load(tree), tree)


def test_a_model_that_its_constructor_would_refuse_still_loads():
    free = jts.unconstrain(cases.build_two_state_hmm(jts.hmm.Poisson([0.5, 2.0])))
    assert_identical(save_and_load(free), free)


def test_a_loaded_model_reuses_compiled_code(compilations):
    model = jts.sarima.SARIMA(ar=[0.5], order=(1, 1, 0))
    total = jax.jit(lambda model: model.ar.sum() + model.order[1])
    total(model), compilations.clear()
    assert float(total(save_and_load(model))) == 1.5 and not compilations


def test_training_goes_on_from_a_file():
    def train(start):
        return jts.nn.train(lambda w, x: jnp.mean((w - x) ** 2), start, cases.E, steps=3)

    half = train(jnp.zeros(()))
    assert_identical(train(save_and_load(half)), train(half))


def test_numpy_alone_can_read_the_arrays(tmp_path):
    jts.save(tmp_path / "model.jts", jts.sarima.SARIMA(ar=[0.5, 0.25]))
    with np.load(tmp_path / "model.jts") as file:
        assert file["0"].tolist() == [0.5, 0.25]


def test_a_new_process_loads_without_the_extras():
    code = (
        "import sys, jts; print(jts.load(sys.argv[1])['saved'].model);"
        "print({'matplotlib', 'narwhals', 'pandas'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, cases.FIXTURES / "v1/sarima_batch.jts"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == ["ARIMA(1,0,0) with mean", "set()"]


class Mode(enum.Enum):
    FAST = "fast"
    EXACT = "exact"


class Tagging(eqx.Module):
    encoder: eqx.nn.MLP
    layer: jts.crf.CRF
    mode: Mode = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)


def tagging(seed, mode=Mode.FAST, activation=jax.nn.relu):
    key = jax.random.key(seed)
    encoder = eqx.nn.MLP(2, 3, 4, 1, activation, key=key)
    return Tagging(encoder, jts.crf.CRF(3, key=key), mode, np.dtype("f4"))


def test_like_gives_classes_and_functions_and_the_file_all_values():
    model = tagging(0, Mode.EXACT)
    assert_identical(save_and_load(model, like=tagging(1)), model)
    assert_identical(save_and_load(model, like=eqx.filter_eval_shape(tagging, 1)), model)


def test_a_model_serves_as_like_for_its_fit():
    fit = jts.Fit(tagging(0), np.array(1.0), np.array(0), np.array(5))
    assert_identical(save_and_load(fit, like=tagging(1)), fit)
    assert_identical(save_and_load({"fit": [fit]}, like={"fit": [fit]}), {"fit": [fit]})


def test_other_pytrees_load_with_like():
    def build(value):
        state = optax.adam(0.1).init({"w": jnp.ones(2)})
        return jax.tree.map(lambda x: x + value, state), collections.defaultdict(list, a=value)

    assert_identical(save_and_load(build(3), like=build(0)), build(3))
    bound = save_and_load(jax.tree_util.Partial(pow, 2), like=jax.tree_util.Partial(pow, 0))
    assert bound(5) == 32


def test_a_subclass_is_not_mistaken_for_its_parent():
    SARIMA = type("SARIMA", (jts.sarima.SARIMA,), {"__module__": __name__})
    with pytest.raises(ValueError, match="like="):
        save_and_load(SARIMA(ar=[0.5]))
    assert type(save_and_load(SARIMA(ar=[0.5]), like=SARIMA())) is SARIMA


def test_a_like_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"'Tagging' at tree\['a'\].*like="):
        save_and_load({"a": tagging(0)})
    with pytest.raises(ValueError, match="'Tagging' at tree, but like has 'MLP'"):
        save_and_load(tagging(0), like=tagging(0).encoder)
    with pytest.raises(ValueError, match=r"'relu' at tree.encoder.activation, but like has 'tanh'"):
        save_and_load(tagging(0), like=tagging(0, activation=jnp.tanh))
    old, new = (collections.namedtuple("Pair", fields)(1, 2) for fields in ("a b", "a c"))
    with pytest.raises(ValueError, match=r"unknown fields \['b'\] and lacks the fields \['c'\]"):
        save_and_load(old, like=new)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a": [1, {2}]}, r"tree\['a'\]\[1\] is a set"),
        (jts.Fit(object(), 0, 0, 0), "tree.model is a object"),
        (np.poly1d([1.0, 2.0]), "poly1d"),  # Callable, but its numbers would be lost.
        (np.ma.masked_invalid([np.nan]), "masked"),
        (np.array(["a"], "T"), "tolist"),
        (np.zeros(2, [("日", "f8")]), "tolist"),
    ],
)
def test_what_cannot_be_saved_is_named(tree, message):
    with pytest.raises(TypeError, match=message):
        save_and_load(tree)


def test_wrong_calls_are_refused(tmp_path):
    with pytest.raises(TypeError, match="comes first"):
        jts.save(jts.sarima.SARIMA(), tmp_path / "model")
    with pytest.raises(TypeError, match="binary mode"):
        jts.save(io.StringIO(), 1)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(save_and_load)(1.0)
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        save_and_load(loop)


@pytest.mark.parametrize("get_zone", [zoneinfo.ZoneInfo, dateutil.tz.gettz])
def test_a_time_keeps_its_zone(get_zone):
    repeated = datetime.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=get_zone("Europe/Berlin"))
    loaded = save_and_load(repeated)
    assert loaded.isoformat() == "2024-10-27T02:30:00+01:00"
    assert (loaded - datetime.timedelta(days=1)).isoformat() == "2024-10-26T02:30:00+02:00"


def test_pandas_scalars_come_back_identical():
    stamp = pd.Timestamp("2024-01-01 00:00:00.000000123", tz=zoneinfo.ZoneInfo("Europe/Berlin"))
    tree = [stamp, pd.Timestamp("2024-01-01"), pd.Period("2024Q1", "Q-MAR"), pd.Period("2024", "W")]
    assert_identical(save_and_load(tree), tree)


class Static(eqx.Module):
    value: object = eqx.field(static=True)


def make_nested(scale):
    weights = np.full(3, scale)

    def multiply(x):
        return weights * x

    return jax.jit(multiply)


@pytest.mark.parametrize(
    "build",
    [
        lambda scale: lambda x: scale * x,
        lambda scale: lambda x, factor=scale: factor * x,
        lambda scale: (lambda x: 2 * x) if scale == 2 else (lambda x: 3 * x),
        lambda scale: (lambda x: jnp.sin(x)) if scale == 2 else (lambda x: jnp.cos(x)),
        lambda scale: functools.partial(jax.nn.leaky_relu, negative_slope=scale),
        lambda scale: jax.tree_util.Partial(jnp.sin if scale == 2 else jnp.cos),
        lambda scale: Static(frozenset([scale])),
        make_nested,
    ],
)
def test_a_like_that_would_compute_something_else_is_refused(build):
    assert type(save_and_load(build(2), like=build(2))) is type(build(2))
    with pytest.raises(ValueError, match="was saved with .* but like has"):
        save_and_load(build(2), like=build(3))
