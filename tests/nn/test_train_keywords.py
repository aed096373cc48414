"""The `key`, `mask` and `state` that a loss can ask for, and inference mode."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts.nn import evaluate, train
from jts.optimize import _train, _train_step

SGD, ZERO, Y = optax.sgd(0.25), np.zeros((), np.float32), np.ones((4, 50), np.float32)
MODEL = {"level": ZERO, "dropout": eqx.nn.Dropout(0.5)}


def compute_dropout_loss(model, y, key):
    dropped = model["dropout"](y, key=key)
    metrics = {"draw": jax.random.uniform(key), "zeros": jnp.mean(dropped == 0)}
    return jnp.mean((model["level"] - dropped) ** 2), metrics


def test_each_step_gets_a_new_key_and_validation_has_no_dropout():
    run = functools.partial(train, compute_dropout_loss, optimizer=SGD, key=jax.random.key(3))
    whole = run(MODEL, Y, steps=6, validation=Y, validate_every=2)
    assert len(set(whole.history["draw"])) == 6
    assert_allclose(whole.history["zeros"], 0.5, atol=0.15)
    assert_array_equal(whole.validation_history["zeros"], 0)
    assert_allclose(whole.objective, (whole.model["level"] - 1) ** 2, rtol=1e-4)
    assert evaluate(compute_dropout_loss, whole, Y)["loss"] == whole.objective
    assert not whole.model["dropout"].inference
    resumed = run(run(MODEL, Y, steps=2), Y, steps=4)
    assert_array_equal(resumed.history["draw"], whole.history["draw"])
    other = run(MODEL, Y, steps=6, key=jax.random.key(4))
    assert not set(other.history["draw"]) & set(whole.history["draw"])


def test_a_key_that_the_caller_sets_is_not_replaced():
    def compute_loss(level, y, key):
        return jnp.mean(key)

    assert evaluate(compute_loss, ZERO, (Y, 7 * Y))["loss"] == 7
    assert evaluate(functools.partial(compute_loss, key=7.0), ZERO, Y)["loss"] == 7


def compute_running_sum(level, y, state):
    state = state + y
    return (level - state.mean()) ** 2, {"state": state, "sum": state.mean()}


@pytest.mark.parametrize("size", [1, 3, 9])
def test_a_validation_set_of_any_size_takes_the_first_rows_of_the_state(size):
    y, state = np.arange(size, dtype=np.float32), np.float32([0, 10, 20, 30])
    expected = np.mean([state[i % 4] + y[i % 4 : i + 1 : 4].sum() for i in range(size)])
    options = {"optimizer": SGD, "steps": 1, "state": state, "validation": y}
    fit = train(compute_running_sum, ZERO, Y[:, 0], **options)
    assert_allclose(fit.validation_history["sum"], expected, rtol=1e-6)


def test_the_carried_state_is_saved_and_resumed(tmp_path):
    run = functools.partial(train, compute_running_sum, optimizer=SGD)
    first = run(ZERO, Y[:, 0], steps=3, state=np.zeros(4, np.float32))
    assert_array_equal(first.state, 3)
    jts.save(tmp_path / "fit.jts", first)
    for state in (None, np.zeros(4, np.float32)):
        resumed = run(jts.load(tmp_path / "fit.jts"), Y[:, 0], steps=2, state=state)
        assert_array_equal(resumed.history["sum"], [1, 2, 3, 4, 5])


def test_batch_norm_is_validated_with_its_trained_statistics(tmp_path):
    def compute_loss(model, y, state):
        outputs, state = jax.vmap(model, (0, None), (0, None), "batch")(y, state)
        return jnp.mean(outputs**2), {"state": state, "mean": outputs.mean()}

    model, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(1, "batch", mode="ema")
    y = np.float32([[9], [11], [9], [11]])
    options = {"optimizer": optax.sgd(0.0), "steps": 3, "state": state, "validation": y[:3] + 2}
    fit = train(compute_loss, model, y, **options)
    assert_allclose(fit.validation_history["mean"], (1 + 3 + 1) / 3, rtol=1e-3)
    jts.save(tmp_path / "fit.jts", fit)
    loaded = jts.load(tmp_path / "fit.jts", like=model)
    assert_allclose(evaluate(compute_loss, loaded, y + 2, state=state)["mean"], 2, rtol=1e-3)


def test_ragged_lists_are_padded_for_a_loss_that_takes_a_mask():
    labels = [np.arange(1, length + 1) for length in (1, 5, 7, 8, 9, 10, 11, 12)]
    shapes = set()

    def compute_loss(level, xs, labels, *, mask):
        shapes.add((xs.shape, labels.dtype.kind))
        metrics = {"count": mask.sum(), "sum": labels.sum(where=mask), "all": xs.sum()}
        return level**2, metrics

    xs = [np.float32(row[:, None]) for row in labels]
    fit = train(compute_loss, ZERO, xs, labels, optimizer=SGD, epochs=1, batch_size=4)
    assert shapes == {((4, 8, 1), "i"), ((4, 12, 1), "i")}
    assert fit.history["count"].sum() == 63
    assert fit.history["sum"].sum() == fit.history["all"].sum() == np.concatenate(labels).sum()
    assert evaluate(compute_loss, ZERO, ([xs[1]] * 2, [labels[1]] * 2))["count"] == 10
    with pytest.raises(ValueError, match="lengths must match"):
        train(compute_loss, ZERO, xs, labels[::-1], steps=1)


def test_stack_pads_integer_labels_and_returns_the_mask():
    rows = [np.uint8([1, 2, 3]), np.uint8([4]), []]
    labels, mask = jts.stack(rows, fill=-100, return_mask=True)
    assert labels.dtype.kind == "i" and labels.tolist() == [[1, 2, 3], [-100, -100, 4], [-100] * 3]
    assert_array_equal(mask, labels >= 0)
    values, mask = jts.stack([[np.nan, 1.5], [2]], fill=0, return_mask=True)
    assert_array_equal(values, [[np.nan, 1.5], [0, 2]])
    assert mask.tolist() == [[True, True], [False, True]]
    assert jts.stack([jnp.arange(2), jnp.arange(1)], fill=-1).tolist() == [[0, 1], [-1, 0]]


@pytest.mark.filterwarnings("ignore::jts.SeriesWarning")
def test_the_accelerator_loop_is_static_and_equals_the_cpu_loop(monkeypatch):
    def compute_loss(level, y):
        return jnp.mean((level - y) ** 2)

    batches = [(Y * (np.inf if step == 25 else step),) for step in range(40)]
    expected = train(compute_loss, ZERO, batches, optimizer=SGD)
    trip_counts, run_loop = [], _train_step._run_loop
    monkeypatch.setattr(_train_step.execution, "is_on_accelerator", lambda _: True)
    monkeypatch.setattr(_train, "_SECONDS_PER_WINDOW", 1e9)
    monkeypatch.setattr(
        _train_step, "_run_loop", lambda *args: trip_counts.append(args[-1]) or run_loop(*args)
    )
    actual = train(compute_loss, ZERO, batches, optimizer=SGD)
    assert set(trip_counts) == {1, 16} and set(map(type, trip_counts)) == {int}
    assert actual.steps == expected.steps == 25
    assert_allclose(actual.history["loss"], expected.history["loss"], rtol=1e-5)
    assert_allclose(actual.model, expected.model, rtol=1e-6)
