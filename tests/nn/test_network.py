"""State, masks, batches, dtypes, transformations and memory."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jts import nn
from jts.nn import _network
from tests.nn import reference

XS = np.random.default_rng(0).normal(size=(3, 8, 2)).astype(np.float32)
TOLERANCE = {"atol": 2e-5}


@pytest.fixture(params=[nn.TensorizedLSTM, nn.StackedLSTM, nn.TensorizedRNN])
def model(request):
    return reference.draw_model(request.param, 2, 3, 4, 3)


@pytest.fixture(params=[nn.TensorizedLSTM, nn.StackedLSTM])
def lstm(request):
    return reference.draw_model(request.param, 2, 3, 4, 3)


def assert_close(actual, expected, **tolerance):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, **tolerance or TOLERANCE), actual, expected
    )


def test_chunks_and_single_steps_agree_with_the_whole_sequence(model):
    whole, final = model.run(XS)
    assert_close(whole[1], reference.compute_outputs(model, XS[1]))
    state, pieces = None, []
    for chunk in np.split(XS, [1, 2], axis=1):
        ys, state = model.run(chunk, state)
        pieces.append(ys)
    assert_close((np.concatenate(pieces, 1), state), (whole, final))


def test_the_cell_alone_outputs_after_its_delay(model):
    cell, state, hidden = model.cell, model.cell.initial_state(), []
    for x in np.concatenate([XS[0], np.ones((cell.delay, 2), np.float32)]):
        state = cell(x, state)
        hidden.append(cell.output(state))
    ys = np.array(hidden[cell.delay :]) @ model.readout.weight + model.readout.bias
    assert_close(ys, reference.compute_outputs(model, XS[0]))


def test_padding_anywhere_changes_nothing(lstm):
    rows = ["11111000", "00011111", "10110101", "00000000"]
    mask = np.array([list(row) for row in rows]) == "1"
    padded = np.full((4, 8, 2), np.inf, np.float32)
    padded[mask] = XS[:, :5].reshape(-1, 2)
    start = jax.tree.map(lambda x: np.asarray(x) + 0.1, lstm.initial_state())
    expected, final = jax.device_get(lstm.run(XS[:, :5], start))

    ys, state = jax.device_get(lstm.run(padded, start, mask=mask))
    assert_close(ys[mask], expected.reshape(-1, 3))
    assert not ys[~mask].any()
    assert_close(state, jax.tree.map(lambda a, b: np.concatenate([a, b[None]]), final, start))
    assert_close(lstm.last(padded, start, mask=mask), np.vstack([expected[:, -1], np.zeros(3)]))

    gradient = jax.jit(jax.grad(lambda model, xs, mask: jnp.sum(model(xs, mask=mask) ** 2)))
    assert_close(gradient(lstm, padded, mask), gradient(lstm, XS[:, :5], None), atol=1e-3)


def test_leading_axes_vmap_and_last_agree(lstm):
    ys = np.asarray(lstm(XS))
    assert_close(jax.vmap(lstm)(XS), ys)
    assert_close(lstm(np.stack([XS, XS[::-1]])), np.stack([ys, ys[::-1]]))
    assert_close(lstm.last(XS), ys[:, -1])


def test_nan_adds_nothing_and_a_bad_sequence_fails_alone(lstm):
    gaps, zeros = XS.copy(), XS.copy()
    gaps[0, 2, 1], zeros[0, 2, 1], gaps[1, 3] = np.nan, 0, np.inf
    np.testing.assert_array_equal(np.asarray(lstm(gaps))[::2], np.asarray(lstm(zeros))[::2])


def test_lists_integers_and_one_feature_series_are_read():
    model = reference.draw_model(nn.StackedRNN, 1, 1, 4, 1)
    assert_close(model([1, 2, 3]), reference.compute_outputs(model, np.array([[1.0], [2], [3]])))


def test_bfloat16_is_close_and_keeps_float32_state_and_gradients(lstm):
    def loss(model, xs):
        ys, state = model.run(xs)
        return jnp.mean(ys.astype(jnp.float32) ** 2), (ys, state)

    step = jax.jit(jax.grad(loss, has_aux=True))
    (exact, (expected, _)), (approximate, (ys, state)) = (
        step(lstm, XS.astype(dtype)) for dtype in (np.float32, jnp.bfloat16)
    )
    assert ys.dtype == jnp.bfloat16
    assert {leaf.dtype for leaf in jax.tree.leaves((approximate, state))} == {np.dtype(np.float32)}
    assert_close(np.asarray(ys, np.float32), expected, atol=0.05)
    exact, approximate = (np.concatenate(jax.tree.leaves(g), None) for g in (exact, approximate))
    assert np.linalg.norm(approximate - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_dtypes_follow_the_input_under_strict_promotion(x64, dtype):
    def trace():
        for model in (
            nn.TensorizedLSTM(2, 3, 100, 6, ndim=3, dtype=dtype, key=jax.random.key(0)),
            nn.StackedLSTM(2, 3, 4, 2, key=jax.random.key(0)),
        ):
            xs, mask = jnp.ones((8, 5, 2), dtype), jnp.ones((8, 5), bool)
            ys, pull_back = jax.vjp(lambda m: m(xs, mask=mask), model)  # noqa: B023
            assert (
                ys.dtype == dtype and pull_back(ys)[0].cell.kernel.dtype == model.cell.kernel.dtype
            )

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        jax.eval_shape(trace)


def test_second_derivatives_match_differences_of_gradients(x64, lstm):
    model = jax.tree.map(lambda x: x.astype(float), lstm)
    direction = jax.tree.map(np.cos, model)
    gradient = jax.grad(lambda model: jnp.sum(model(XS[0].astype(float)) ** 2))
    run = jax.jit(lambda model: jax.jvp(gradient, (model,), (direction,)))
    above, below = (
        run(jax.tree.map(lambda x, d, h=h: x + h * d, model, direction))[0] for h in (1e-6, -1e-6)
    )
    expected = jax.tree.map(lambda a, b: (np.asarray(a) - np.asarray(b)) / 2e-6, above, below)
    assert_close(run(model)[1], expected, rtol=1e-5, atol=1e-6)


def test_rematerialisation_changes_no_value(lstm, monkeypatch):
    xs, count = np.tile(XS, (1, 2, 1)).swapaxes(0, 1)[:13], np.array([13, 6, 0])
    start = nn.State(*np.full((2, 3, 3, 4), 0.1, np.float32))

    def run():
        def loss(cell):
            hidden, state = _network._compute_hidden(cell, xs, count, start)
            return jnp.sum(hidden**2) + jnp.sum(state.memory**2)

        return jax.jit(jax.value_and_grad(loss))(lstm.cell)

    stored = run()
    monkeypatch.setattr(_network, "_MAX_STORED_VALUES", 0)
    assert_close(run(), stored, rtol=1e-4, atol=1e-4)


def lower_gradient(size, steps):
    model = reference.draw_model(nn.TensorizedLSTM, 1, 1, 32, size, ndim=3)
    return jax.jit(jax.grad(lambda m, xs: m.last(xs).sum())).lower(model, np.ones((4, steps, 1)))


def test_a_long_sequence_stores_a_fraction_of_its_hidden_states():
    used = lower_gradient(8, 10_000).compile().memory_analysis().temp_size_in_bytes
    assert used < 0.25 * (10_000 * 4 * 8 * 8 * 32 * 4)


def test_the_program_does_not_grow_with_length_or_size():
    small, long, wide = (
        lower_gradient(*shape).as_text().count("\n") for shape in [(3, 10), (3, 1000), (9, 10)]
    )
    assert small == long == wide


def test_initial_gradients_do_not_explode_with_depth():
    def gradient():
        model = nn.TensorizedLSTM(2, 3, 32, 16, key=jax.random.key(0))
        return optax.tree.norm(jax.grad(lambda model: jnp.mean(model(XS) ** 2))(model))

    assert 1e-3 < jax.jit(gradient)() < 1e3


@pytest.mark.optimized
def test_a_small_model_learns_to_memorise():
    def loss(model, symbols):
        logits = model(3 * jax.nn.one_hot(jnp.pad(symbols, ((0, 0), (0, 4))), 9))[:, 5:]
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, symbols[:, 1:])
        return entropy.mean(), {"accuracy": jnp.mean(logits.argmax(-1) == symbols[:, 1:])}

    symbols = np.pad(np.random.default_rng(0).integers(1, 9, (3300, 3)), ((0, 0), (1, 0)))
    model = nn.TensorizedLSTM(9, 9, 24, 3, key=jax.random.key(0))
    options = {"optimizer": optax.adam(0.01), "validation": symbols[3000:], "batch_size": 30}
    fit = nn.train(loss, model, symbols[:3000], steps=600, **options)
    assert fit.validation_history["accuracy"][-1] > 0.99


def test_invalid_arguments_raise():
    key, model = jax.random.key(0), reference.draw_model(nn.TensorizedLSTM, 2, 3, 4, 3)
    for message, call in {
        "kernel_size must be at least 2": lambda: nn.TensorizedRNN(
            2, 3, 4, 3, kernel_size=1, key=key
        ),
        "ndim must be at least 2": lambda: nn.TensorizedLSTM(2, 3, 4, 3, ndim=1, key=key),
        "at most 256": lambda: nn.TensorizedLSTM(2, 3, 4, 3, ndim=9, key=key),
        "depth must be a Python integer": lambda: nn.StackedLSTM(2, 3, 4, 2.0, key=key),
        "kind must be one of": lambda: nn.StackedCell(2, 4, 2, kind="gru", key=key),
        "dtype must be": lambda: nn.StackedLSTM(2, 3, 4, 2, dtype=int, key=key),
        "in_size = 2": lambda: model(np.ones((8, 5))),
        "at least one step": lambda: model(np.ones((0, 2))),
        "single step": lambda: model(np.ones(2)),
        "mask must be boolean": lambda: model(XS, mask=np.full((3, 8), 0.5)),
        "must broadcast": lambda: model(XS, mask=np.ones((2, 8), bool)),
        "state must come": lambda: model.run(XS, nn.State(np.zeros((3, 4)))),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
