import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jts
from jts.nn import evaluate, train

X = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)
Y = X @ np.float32([2, -1]) + 0.5
START = {"weight": np.zeros(2), "bias": np.zeros(())}
SGD = optax.sgd(0.1)


def compute_loss(model, x, y):
    return jnp.mean((x @ model["weight"] + model["bias"] - y) ** 2)


def split_batches():
    return [(X[i : i + 20], Y[i : i + 20]) for i in range(0, 100, 20)]


def test_a_stream_takes_the_steps_of_a_plain_optax_loop():
    optimizer, model = optax.adam(0.1), jax.tree.map(jnp.asarray, START)
    state, losses = optimizer.init(model), []
    for batch in split_batches():
        value, gradient = jax.value_and_grad(compute_loss)(model, *batch)
        updates, state = optimizer.update(gradient, state)
        model, losses = optax.apply_updates(model, updates), [*losses, value]
    fit = train(compute_loss, START, iter(split_batches()), optimizer=optimizer)
    assert isinstance(fit, jts.Fit) and fit.status == jts.Status.OK and fit.steps == 5
    np.testing.assert_allclose(fit.history["loss"], losses, rtol=1e-5)
    np.testing.assert_allclose(fit.model["weight"], model["weight"], rtol=1e-5)


@pytest.mark.parametrize(
    "optimizer", [SGD, optax.lbfgs(), optax.polyak_sgd(), jts.optimize.bfgs()], ids=range(4)
)
def test_any_transformation_finds_the_line(optimizer):
    fit = train(compute_loss, START, X, Y, optimizer=optimizer, steps=60, batch_size=100)
    np.testing.assert_allclose(fit.model["weight"], [2, -1], atol=1e-3)


def test_a_line_search_returns_no_trial():
    fit = train(compute_loss, START, X, Y, optimizer=jts.optimize.bfgs(), steps=1)
    np.testing.assert_array_equal(fit.model["weight"], 0)


def test_an_epoch_sees_each_sample_once_in_an_order_set_by_the_key():
    def loss(model, rows):
        return -jnp.sum(model[rows]), {"first": rows[0]}

    def run(key):
        options = {"optimizer": optax.sgd(1.0), "epochs": 3, "batch_size": 6, "key": key}
        return train(loss, np.zeros(10), np.arange(10), **options)

    one, same, other = run(jax.random.key(0)), run(jax.random.PRNGKey(0)), run(jax.random.key(1))
    np.testing.assert_array_equal(one.model, 3)
    np.testing.assert_array_equal(one.history["first"], same.history["first"])
    assert (one.history["first"] != other.history["first"]).any()


def test_a_list_of_batches_repeats_and_a_generator_is_not_read_too_far():
    assert train(compute_loss, START, split_batches(), optimizer=SGD, epochs=2).steps == 10
    assert train(compute_loss, START, split_batches(), optimizer=SGD, steps=7).steps == 7
    stream = iter(split_batches())
    train(compute_loss, START, stream, optimizer=SGD, steps=3)
    assert len(list(stream)) == 2


def test_validation_weights_samples_equally_and_checks_at_the_end():
    fit = train(
        compute_loss, START, X, Y, optimizer=SGD, steps=7, validation=(X, Y), validate_every=3
    )
    np.testing.assert_array_equal(fit.validation_steps, [3, 6, 7])
    np.testing.assert_allclose(fit.objective, compute_loss(fit.model, X, Y), rtol=1e-5)


def test_early_stopping_returns_the_best_model():
    options = {"validation": (X, Y / 2), "validate_every": 1, "patience": 3}
    fit = train(compute_loss, START, X, Y, optimizer=SGD, steps=100, **options)
    losses = fit.validation_history["loss"]
    assert fit.steps == losses.argmin() + 1 + 3 < 100
    np.testing.assert_allclose(
        [fit.objective, compute_loss(fit.model, X, Y / 2)], losses.min(), 1e-5
    )


def test_a_callback_stops_an_endless_stream():
    def is_converged(step, model, scores):
        return scores["loss"] < 1e-3

    stream = itertools.cycle(split_batches())
    fit = train(compute_loss, START, stream, optimizer=SGD, validate_every=5, callback=is_converged)
    means = fit.history["loss"].reshape(-1, 5).mean(1)
    assert means[-1] < 1e-3 <= means[-2]


def test_a_resumed_run_equals_an_uninterrupted_one():
    whole = train(compute_loss, START, split_batches(), epochs=2)
    resumed = train(compute_loss, train(compute_loss, START, split_batches()), split_batches())
    assert eqx.tree_equal(whole.model, resumed.model)
    np.testing.assert_array_equal(whole.history["loss"], resumed.history["loss"])
    with pytest.raises(ValueError, match="pass its .model"):
        train(compute_loss, whole, split_batches(), optimizer=SGD)


def test_fixed_values_survive_weight_decay():
    optimizer = optax.adamw(0.1, weight_decay=0.5)
    fit = train(
        compute_loss, START, X, Y, optimizer=optimizer, steps=20, fixed={"weight": [7, np.nan]}
    )
    assert fit.model["weight"][0] == 7 and fit.model["weight"][1] != 0


def test_constraints_hold_and_other_leaves_pass_through():
    class Scale(eqx.Module):
        variance: float = jts.optimize.parameter(jts.optimize.positive)
        activation: object = jnp.abs
        count: object = 3

    fit = train(lambda m, x: m.activation(m.variance + x.sum()), Scale(1e-4), np.ones(4), steps=50)
    assert 0 < fit.model.variance < 1e-4 and fit.model.count == 3


def test_state_is_carried_between_batches():
    def loss(model, x, y, state):
        return compute_loss(model, x, y), {"state": state + 1, "seen": state}

    fit = train(loss, START, split_batches(), state=jnp.zeros(()), validation=split_batches()[:3])
    np.testing.assert_array_equal(fit.history["seen"], range(5))
    np.testing.assert_array_equal(fit.validation_history["seen"], [1])


def test_divergence_keeps_the_last_finite_model():
    with pytest.warns(jts.SeriesWarning, match="DIVERGED"):
        fit = train(
            compute_loss, START, X, Y, optimizer=optax.sgd(100.0), steps=100, batch_size=100
        )
    assert fit.steps < 100 and np.isfinite(compute_loss(fit.model, X, Y))
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        fit = train(compute_loss, START, X, Y * np.nan, steps=5)
    np.testing.assert_array_equal(fit.model["weight"], 0)


@pytest.mark.parametrize("bad", [1, 3, 5, 6])
def test_a_bad_batch_anywhere_gives_the_model_of_the_last_finite_loss(bad):
    batches = split_batches() * 2
    batches[bad] = (X[:20], Y[:20] * np.inf)
    with pytest.warns(jts.SeriesWarning, match="DIVERGED"):
        fit = train(compute_loss, START, batches, optimizer=SGD, validate_every=5)
    assert fit.steps == bad
    np.testing.assert_allclose(
        compute_loss(fit.model, *batches[bad - 1]), fit.history["loss"][-1], 1e-5
    )


def test_batches_may_change_shape_and_reuse_a_buffer():
    def stream():
        buffer = np.zeros(3)
        for value, size in enumerate([3, 3, 3, 2, 3, 3, 1]):
            buffer[:] = value
            yield buffer[:size]

    fit = train(lambda model, x: (model * x.sum(), {"sum": x.sum()}), np.zeros(()), stream())
    np.testing.assert_array_equal(fit.history["sum"], [0, 3, 6, 6, 12, 15, 6])


def test_evaluate_is_the_mean_over_all_samples():
    score = evaluate(compute_loss, START, (X, Y), batch_size=32)
    np.testing.assert_allclose(score["loss"], np.mean(Y**2), rtol=1e-5)


def test_a_second_run_compiles_nothing(compilations):
    train(compute_loss, START, X, Y, epochs=2, validation=(X, Y))
    compilations.clear()
    train(compute_loss, START, X[:77], Y[:77], epochs=3, validation=(X, Y))
    assert not compilations


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y), {}, "steps= or epochs="),
        ((X, Y), {"steps": 1, "epochs": 1}, "not both"),
        ((X, Y[:5]), {"steps": 1}, "number of samples"),
        ((X, Y), {"steps": 1, "patience": 2}, "needs validation"),
        ((X, Y), {"steps": 1, "validation": iter([])}, "list of batches"),
        ((iter([]),), {}, "no batches"),
        (([],), {"steps": 3}, "no batches"),
        ((iter([]),), {"epochs": 2}, "read again"),
        ((X, Y), {"steps": 1, "fixed": "slope"}, "fixed names"),
    ],
)
def test_invalid_arguments_raise(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(compute_loss, START, *data, **options)


@pytest.mark.parametrize("data", [(X, Y), (split_batches(),)], ids=["arrays", "list"])
def test_two_short_runs_equal_one_long_one(data):
    whole = train(compute_loss, START, *data, optimizer=SGD, steps=7)
    part = train(compute_loss, START, *data, optimizer=SGD, steps=3)
    rest = train(compute_loss, part, *data, optimizer=SGD, steps=4)
    np.testing.assert_allclose(rest.history["loss"], whole.history["loss"], rtol=1e-6)


def test_resuming_with_patience_remembers_the_best_model():
    options = {"optimizer": SGD, "steps": 50, "batch_size": 100, "validate_every": 1, "patience": 2}
    first = train(compute_loss, START, X, 3 * Y, validation=(X, Y), **options)
    second = train(compute_loss, first, X, 3 * Y, validation=(X, Y), **options)
    assert second.steps > first.steps
    assert second.objective == pytest.approx(first.objective)


def test_a_validation_loss_of_nan_is_reported_and_stops_nothing():
    options = {"optimizer": SGD, "steps": 6, "validate_every": 1, "patience": 2}
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        fit = train(compute_loss, START, X, Y, validation=(X, Y * np.nan), **options)
    assert fit.steps == 6


def test_nan_weights_are_refused():
    with pytest.raises(ValueError, match="model has parameters that are NaN"):
        train(compute_loss, START | {"bias": np.array(np.nan)}, X, Y, steps=1)
