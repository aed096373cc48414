"""The networks against the loop-by-loop reference, and the properties that define them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jts import nn
from jts.nn import _convolution, _winograd
from tests.nn import reference

pytestmark = pytest.mark.usefixtures("x64")
XS = np.random.default_rng(1).normal(size=(7, 2))

MODELS = {
    "2D": (nn.TensorizedLSTM, 3, {}),
    "2D, K=2": (nn.TensorizedLSTM, 3, {"kernel_size": 2}),
    "2D, K=4": (nn.TensorizedLSTM, 5, {"kernel_size": 4}),
    "2D, K=7 > P": (nn.TensorizedLSTM, 2, {"kernel_size": 7}),
    "2D, plain": (nn.TensorizedLSTM, 3, {"memory_convolution": False, "normalize": False}),
    "3D": (nn.TensorizedLSTM, 3, {"ndim": 3}),
    "4D, K=2": (nn.TensorizedLSTM, 2, {"ndim": 4, "kernel_size": 2}),
    "2D RNN": (nn.TensorizedRNN, 3, {"normalize": True}),
    "3D RNN, K=5": (nn.TensorizedRNN, 3, {"ndim": 3, "kernel_size": 5}),
    "stacked": (nn.StackedLSTM, 3, {}),
    "stacked, shared": (nn.StackedLSTM, 3, {"shared": True}),
    "stacked RNN": (nn.StackedRNN, 2, {}),
}


def build_model(kind, size, options, channels=4):
    return reference.draw_model(kind, 2, 3, channels, size, **options)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_match_the_reference_and_are_causal(name):
    model, generator = build_model(*MODELS[name]), np.random.default_rng(2)
    cotangent = generator.normal(size=(7, 3))

    @jax.jit
    def outputs_and_gradients(model, xs):
        ys, pull_back = jax.vjp(lambda model, xs: model(xs), model, xs)
        return ys, pull_back(cotangent)

    ys, gradients = outputs_and_gradients(model, XS)
    np.testing.assert_allclose(ys, reference.compute_outputs(model, XS), atol=1e-12)

    changed = find_dependencies(lambda batch: [outputs_and_gradients(model, x)[0] for x in batch])
    np.testing.assert_array_equal(changed, CAUSAL_PATTERN)

    # A complex step gives the derivative along a random direction in each leaf, to full precision.
    leaves, structure = jax.tree.flatten((model, XS))
    for i, gradient in enumerate(jax.tree.leaves(gradients)):
        direction = generator.normal(size=gradient.shape)
        moved = [leaf + 1e-30j * (direction if j == i else 0) for j, leaf in enumerate(leaves)]
        expected = (
            np.sum(reference.compute_outputs(*structure.unflatten(moved)).imag * cotangent) / 1e-30
        )
        np.testing.assert_allclose(np.vdot(gradient, direction), expected, rtol=1e-9)


def find_dependencies(run):
    """Entry `[s, t]` says whether changing `x[s]` changed `y[t]` at all."""
    batch = XS + np.eye(8, 7)[:, :, None]
    ys = np.asarray(run(batch))
    return (ys[:7] != ys[7]).any(-1)


CAUSAL_PATTERN = np.triu(np.ones((7, 7), bool))


def test_normalising_across_locations_would_not_be_causal():
    model = build_model(*MODELS["2D"])
    changed = find_dependencies(
        lambda batch: [reference.run_tensorized(model, xs, None) for xs in batch]
    )
    assert np.tril(changed, -1).any()


def to_stacked(model, depth, taps):
    stack = build_model(nn.StackedLSTM, depth, {"shared": True})
    cell, gates = model.cell, slice(16)
    return eqx.tree_at(
        lambda m: (m.cell.project, m.cell.kernel, m.cell.bias, m.readout),
        stack,
        (cell.project, cell.kernel[None, taps, :, gates], cell.bias[None, gates], model.readout),
    )


def test_without_feedback_it_is_a_skewed_stack_with_shared_weights():
    options = {"kernel_size": 2, "memory_convolution": False, "normalize": False}
    model = build_model(nn.TensorizedLSTM, 3, options)
    model.cell.bias[:4] = 0
    np.testing.assert_allclose(model(XS), to_stacked(model, 3, slice(2))(XS), atol=1e-13)


def test_one_location_is_an_ordinary_lstm():
    model = build_model(nn.TensorizedLSTM, 1, {"normalize": False})
    np.testing.assert_allclose(model(XS), to_stacked(model, 1, slice(2))(XS), atol=1e-13)


@pytest.mark.parametrize(("ndim", "kernel_size"), [(2, 2), (2, 5), (3, 3), (4, 3)])
@pytest.mark.parametrize("size", [1, 6])
def test_only_normalisation_makes_the_parameter_count_depend_on_size(ndim, kernel_size, size):
    taps, options = kernel_size ** (ndim - 1), {"ndim": ndim, "kernel_size": kernel_size}
    expected = (2 + 1) * 4 + (taps * 4 + 1) * (4 * 4 + taps) + (4 + 1) * 3
    assert (
        build_model(nn.TensorizedLSTM, size, options | {"normalize": False}).num_params == expected
    )
    assert build_model(nn.TensorizedLSTM, size, options).num_params == expected + 2 * 4 * size ** (
        ndim - 1
    )


def test_mixing_by_matrix_equals_mixing_by_shifts():
    generator = np.random.default_rng(0)
    memory, weights = generator.normal(size=(3, 3, 2, 4)), generator.random((3, 3, 2, 16))
    by_matrix = jax.jit(lambda: _convolution.mix_memory(memory, weights, 4, on_cpu=True))()
    by_shifts = jax.jit(lambda: _convolution.mix_memory(memory, weights, 4, on_cpu=False))()
    np.testing.assert_allclose(by_matrix, by_shifts, atol=1e-13)


@pytest.mark.parametrize("size", [2, 5])
def test_the_winograd_path_equals_the_direct_one(size):
    generator = np.random.default_rng(size)
    inputs = [generator.normal(size=s) for s in [(3, 3, 4, 6), (size, size, 2, 4), (2, 4)]]

    def value_and_gradients(method):
        def convolve(kernel, hidden, z):
            return method.build_convolution(kernel, np.float64)(hidden, z)

        value, pull_back = jax.vjp(convolve, *map(jnp.asarray, inputs))
        return value, *pull_back(jnp.cos(value))

    is_winograd, direct = (
        jax.jit(value_and_gradients, static_argnums=0)(m) for m in (_winograd, _convolution)
    )
    for actual, expected in zip(is_winograd, direct, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-11)


def test_the_winograd_path_is_exactly_causal():
    model = build_model(nn.TensorizedLSTM, 6, {"ndim": 3}, channels=100)
    assert _winograd.is_faster(model.cell.kernel, np.zeros((6, 6, 8, 100)), np.float64)
    np.testing.assert_array_equal(find_dependencies(model), CAUSAL_PATTERN)
    np.testing.assert_allclose(
        model(np.stack([XS] * 8))[0], reference.compute_outputs(model, XS), atol=1e-9
    )
