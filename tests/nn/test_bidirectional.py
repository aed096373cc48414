"""`Bidirectional` against each layer run alone on the unpadded sequences."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import nn
from tests.nn import reference

XS = np.random.default_rng(0).normal(size=(4, 8, 2)).astype(np.float32)
MASK = np.array([list(row) for row in ["11111000", "00011111", "10110101", "00000000"]]) == "1"
PADDED = np.where(MASK[..., None], XS, np.inf)
KEY = jax.random.key(0)


def accumulate(xs):
    return xs.cumsum(0)


def build_network():
    network = reference.draw_model(nn.TensorizedLSTM, 2, 3, 4, 2)
    return network, lambda xs: reference.compute_outputs(network, xs)


def build_cell():
    network = reference.draw_model(nn.StackedRNN, 2, 4, 4, 1)
    network.readout.weight[:], network.readout.bias[:] = np.eye(4), 0
    return network.cell, lambda xs: reference.compute_outputs(network, xs)


def build_equinox_cell(cell_type):
    cell = cell_type(2, 3, key=KEY)
    step = jax.jit(lambda x, state: cell(x, state))

    def run_loop(xs):
        zeros = np.zeros(3, np.float32)
        states = [(zeros, zeros) if cell_type is eqx.nn.LSTMCell else zeros]
        for x in xs:
            states.append(step(x, states[-1]))
        return np.array([jax.tree.leaves(state)[0] for state in states[1:]])

    return cell, run_loop


LAYERS = {
    "network and function": lambda: (build_network(), (accumulate, accumulate)),
    "cell and LSTMCell": lambda: (build_cell(), build_equinox_cell(eqx.nn.LSTMCell)),
    "function and GRUCell": lambda: ((accumulate, accumulate), build_equinox_cell(eqx.nn.GRUCell)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_padding_anywhere_equals_each_sequence_alone(name):
    (forward, run_forward), (backward, run_backward) = LAYERS[name]()
    ys = np.asarray(nn.Bidirectional(forward, backward)(PADDED, mask=MASK))
    assert not ys[~MASK].any()
    for xs, mask, actual in zip(XS[:3], MASK, ys, strict=False):
        expected = np.hstack([run_forward(xs[mask]), run_backward(xs[mask][::-1])[::-1]])
        assert_allclose(actual[mask], expected, atol=2e-5)


def test_last_stacked_sequences_and_gradients():
    model = nn.Bidirectional(accumulate, accumulate)
    totals = np.sum(XS * MASK[..., None], 1)
    assert_allclose(model.last(PADDED, mask=MASK), np.tile(totals, 2), atol=1e-6)
    assert_array_equal(
        model(jts.stack([np.ones(9), [1, 2]])[..., None])[1, 6:], [[0, 0], [1, 3], [3, 2]]
    )
    gradient = jax.jit(jax.grad(lambda xs: model(xs, mask=MASK).sum()))(PADDED)
    assert_array_equal(gradient[..., 0], 6 * MASK)


def test_each_sequence_and_direction_gets_its_own_key():
    def draw_noise(xs, *, key):
        return jax.random.normal(key, xs.shape)

    assert np.unique(nn.Bidirectional(draw_noise, draw_noise)(XS, key=KEY)).size == 2 * XS.size


def test_nearby_lengths_share_a_compilation(compilations):
    network = reference.draw_model(nn.StackedRNN, 1, 1, 4, 1)
    for model in (network, nn.Bidirectional(accumulate, accumulate)):
        expected = np.asarray(model(np.ones(40)))[:33, 0]
        compilations.clear()
        for length in range(33, 40):
            assert_array_equal(np.asarray(model(np.ones(length)))[:33, 0], expected)
        assert not compilations


def test_invalid_arguments_raise():
    with pytest.raises(TypeError, match="backward must be"):
        nn.Bidirectional(accumulate, eqx.nn.GRUCell)
    with pytest.raises(ValueError, match=r"to one array \(time, out_size\)"):
        nn.Bidirectional(jnp.sum, jnp.sum)(XS)
