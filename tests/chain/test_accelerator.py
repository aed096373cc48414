"""The accelerator forms of the chain, HMM, CRF and network kernels, against their CPU forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jts import chain, crf, hmm, nn
from jts.chain import _kernels, _paths, _posterior
from jts.chain._chain import build_chain


@pytest.fixture
def no_unrolling(monkeypatch):
    """Unrolling multiplies compile time. The tests without this fixture cover it."""
    monkeypatch.setattr("jts.chain._parallel._UNROLL", 1)


def assert_forms_agree(accelerator_forms, compute, tolerance=1e-9):
    expected = jax.device_get(compute())
    with accelerator_forms():
        actual = jax.device_get(compute())
    for left, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(left, right, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("length", "varying"), [(21, False), (300, True)])
def test_packed_sequences_with_forbidden_transitions(accelerator_forms, x64, length, varying):
    rng = np.random.default_rng(0)
    scores = 30 * rng.normal(size=(length, 3))
    transitions = rng.normal(size=(length, 3, 3) if varying else (3, 3))
    transitions[..., 0, 1] = scores[2, 0] = -np.inf
    scores[6] = -np.inf  # The second sequence has no path, which must not affect the third.
    valid_mask = np.arange(length) < length - 2
    is_linked = valid_mask & ~np.isin(np.arange(length), (0, 5, 9))

    def compute(scores, transitions):
        row = build_chain(scores, transitions, valid_mask, is_linked, weight=jnp.full(length, 2.0))
        path = jnp.delete(_paths.find_best_path(row), np.arange(5, 9))
        return _posterior.compute_posterior(row, 3), _kernels.compute_filtered(row), path

    assert_forms_agree(accelerator_forms, lambda: jax.jit(compute)(scores, transitions))


def test_long_float32_chain_is_accurate(accelerator_forms, no_unrolling):
    rng = np.random.default_rng(0)
    inputs = [3 * rng.normal(size=shape).astype(np.float32) for shape in ((2000, 4), (4, 4))]
    with jax.enable_x64(True):
        expected = np.asarray(chain.marginals(*(x.astype(float) for x in inputs)))
    with accelerator_forms():
        np.testing.assert_allclose(chain.marginals(*inputs), expected, atol=1e-5)


def test_crf_layer_on_device_arrays(accelerator_forms, no_unrolling, x64):
    rng = np.random.default_rng(0)
    layer = crf.CRF(3, allowed=crf.bio(["O", "B-NP", "I-NP"]), key=jax.random.key(0))
    scores, mask = jnp.asarray(rng.normal(size=(2, 6, 3))), jnp.asarray(rng.random((2, 6)) < 0.7)
    labels = jnp.asarray(rng.integers(2, size=(2, 6)))

    def compute():
        gradient = jax.jit(jax.grad(lambda layer: layer.loglik(scores, labels, mask=mask).sum()))
        return layer.decode(scores, mask=mask), gradient(layer)

    assert_forms_agree(accelerator_forms, compute)


@pytest.mark.filterwarnings("ignore::jts.SeriesWarning")
@pytest.mark.parametrize("family", ["gaussian", "full_gaussian"])
def test_pooled_em(accelerator_forms, no_unrolling, x64, family):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(3, 40, 2)) + 4 * (np.arange(40) // 10 % 2)[:, None]
    y[0, 3, 0] = np.nan
    data = [y[0], y[1, :25], y[2]] if family == "gaussian" else jnp.asarray(y)

    emission = hmm.FullGaussian([[0.0, 0], [3, 3]], [np.eye(2)] * 2)
    # The families share the code of random starts, so only one compiles it.
    start = 2 if family == "gaussian" else hmm.HMM([0.5, 0.5], np.full((2, 2), 0.5), emission)

    def compute():
        fit = hmm.fit(start, data, pool=True, restarts=0, max_steps=3)
        return fit.model, fit.history

    assert_forms_agree(accelerator_forms, compute)


@pytest.mark.filterwarnings("ignore::jts.SeriesWarning")
@pytest.mark.parametrize("options", [{"l1": 0.1}, {"optimizer": optax.sgd(0.05)}])
def test_crf_training(accelerator_forms, no_unrolling, options):
    rng = np.random.default_rng(0)
    labels = [rng.integers(6, size=length).tolist() for length in (5, 9, 3, 12)]
    features = [[{"bias": 1.0, f"w{rng.integers(20)}": 0.5} for _ in row] for row in labels]
    dense = [rng.normal(size=(len(row), 2)) for row in labels]

    def compute():
        fit = crf.fit(features, labels, dense=dense, max_steps=5, dtype=np.float64, **options)
        return fit.model, fit.history

    assert_forms_agree(accelerator_forms, compute)


def test_tensorized_lstm_gradient(accelerator_forms):
    model = nn.TensorizedLSTM(3, 2, 4, 2, ndim=3, key=jax.random.key(0))
    xs = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    gradient = jax.grad(lambda model: jnp.mean(model(xs) ** 2))
    assert_forms_agree(accelerator_forms, lambda: jax.jit(gradient)(model), 1e-4)
