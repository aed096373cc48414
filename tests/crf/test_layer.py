import itertools

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jts import crf
from tests.chain.enumeration import PathEnumeration

NAMES = ["O", "B-X", "I-X", "E-X", "S-X"]
SCORES = np.random.default_rng(0).normal(size=(4, 5))


@pytest.fixture(scope="module")
def layer():
    return crf.CRF(5, allowed=crf.bioes(NAMES), key=jax.random.key(0))


def test_partial_labels_and_forced_decoding_equal_enumeration(layer):
    allowed = np.ones((4, 5), bool)
    allowed[1], allowed[2, :2] = np.arange(5) == 2, False
    free = PathEnumeration(SCORES, **layer.weights())
    forced = PathEnumeration(np.where(allowed, SCORES, -np.inf), **layer.weights())
    score = jax.jit(jax.value_and_grad(lambda s: layer.loglik(s, allowed=allowed)))
    value, gradient = score(SCORES)
    assert_allclose(value, forced.log_partition - free.log_partition, rtol=1e-5)
    assert_allclose(gradient, forced.marginals - free.marginals, atol=1e-6)
    assert_allclose(layer.marginals(SCORES, allowed=allowed), forced.marginals, atol=1e-6)
    assert_array_equal(layer.decode(SCORES, allowed=allowed).labels, forced.paths[forced.order[0]])
    assert layer.loglik(SCORES, [0, 2, 3, 0]) == -np.inf


def test_constraints_survive_training_over_an_encoder(layer):
    rng = np.random.default_rng(1)
    labels = np.tile([1, 2, 3, 0, 4, 0], (8, 1))
    x, mask = np.eye(5)[labels] + 0.1 * rng.normal(size=(8, 6, 5)), np.arange(6) < [[4], [6]] * 4
    model = (eqx.nn.Linear(5, 5, key=jax.random.key(1)), layer)
    optimizer = optax.adamw(0.1)

    def loss(model):
        return -model[1].loglik(jax.vmap(jax.vmap(model[0]))(x), labels, mask=mask).mean()

    @jax.jit
    def step(model, state):
        value, gradients = jax.value_and_grad(loss)(model)
        transitions, state = optimizer.update(gradients, state, model)
        return optax.apply_updates(model, transitions), state, value

    state = optimizer.init(model)
    for _ in range(60):
        model, state, value = step(model, state)
    assert 0 < value < 0.05 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model))
    assert model[1].weights()["transitions"][0, 2] == -np.inf


@pytest.mark.parametrize("scheme", [crf.bio, crf.bioes])
def test_a_scheme_allows_exactly_the_canonical_labellings(scheme):
    def spell(chunks):
        labels = ["O"] * 4
        for kind, start, stop in chunks:
            roles = ["B"] + ["I"] * (stop - start - 1)
            if scheme is crf.bioes:
                roles[-1] = "S" if len(roles) == 1 else "E"
            labels[start:stop] = [f"{role}-{kind}" for role in roles]
        return labels

    names = ["O"] + [f"{a}-{b}" for a in ("BI" if scheme is crf.bio else "BIES") for b in "XY"]
    transitions, start, end = scheme(names)
    for path in map(list, itertools.product(range(len(names)), repeat=4)):
        legal = (
            transitions[path[:-1], path[1:]].all()
            and start[path[0]]
            and (end is None or end[path[-1]])
        )
        labels = [names[i] for i in path]
        assert legal == (spell(crf.chunks(labels)) == labels)


def test_scores_by_token_and_by_chunk():
    truth = [["B-NP", "I-NP", "O", "B-VP"], ["B-NP", "B-NP"]]
    predicted = [["B-NP", "I-NP", "O", "I-VP"], ["B-NP", "I-NP"]]
    assert crf.accuracy(truth, predicted) == 4 / 6
    assert crf.chunk_f1(truth, predicted) == (2 / 3, 2 / 4, 4 / 7)
    with pytest.raises(ValueError, match="got 'NOUN'"):
        crf.chunk_f1([["NOUN"]], [["NOUN"]])
    with pytest.raises(TypeError, match="lists of sequences"):
        crf.accuracy(truth[0], predicted[0])


def test_wrong_arguments_are_named(layer):
    with pytest.raises(ValueError, match="allowed must come from"):
        crf.CRF(4, allowed=crf.bioes(NAMES), key=None)
    with pytest.raises(ValueError, match="scores must be"):
        layer.decode(SCORES.T)
    with pytest.raises(TypeError, match="either labels or"):
        layer.loglik(SCORES)


def test_padding_counts_in_no_score():
    for padding in (-1, -100, None):
        assert crf.accuracy([[0, 1, padding, padding]], [[0, 0, -1, -1]]) == 0.5
        assert crf.accuracy([[0, 1, padding, padding]], [[0, 0, 2, 2]]) == 0.5
    assert crf.accuracy(np.array([[0, 1, 0], [0, 0, -1]]), [[0, 1, -1], [-1, -1, -1]]) == 0.5
    assert crf.accuracy([[1, -1, 1]], [[1, 1, 1]], mask=[[True, True, False]]) == 0.5
    assert crf.chunk_f1([["B-X", "I-X", None]], [["B-X", "I-X", "I-X"]]).f1 == 1


def test_masked_arrays_are_not_read_as_data():
    layer = crf.CRF(2, key=None)
    assert np.isnan(layer.log_partition(np.ma.masked_equal([[0, -999], [1, 2]], -999)))
    with pytest.raises(ValueError, match="Mark padding with mask="):
        layer.loglik(np.zeros((2, 2)), np.ma.array([0, 1], mask=[False, True]))
