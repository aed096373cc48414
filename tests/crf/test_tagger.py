import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax

import jts
from bench.corpora import chunking_features, read_columns
from jts import crf
from tests.chain.enumeration import PathEnumeration

NAMES = ["B-X", "I-X", "O"]


def draw_corpus(count=60, seed=0, longest=9):
    rng = np.random.default_rng(seed)
    features, labels = [], []
    for length in rng.integers(1, longest, count):
        path = [rng.choice([0, 2])]
        while len(path) < length:
            path.append(rng.choice([0, 2] if path[-1] == 2 else 3))
        labels.append([NAMES[i] for i in path])
        words = [(4 * i + rng.integers(7), rng.integers(60)) for i in path]
        features.append([[f"w{word}", f"noise{noise}"] for word, noise in words])
    return features, labels


FEATURES, LABELS = draw_corpus()
EXACT = {"dtype": np.float64, "tolerance": 1e-14}


@pytest.fixture(scope="module")
def fit():
    return crf.fit(FEATURES, LABELS, **EXACT)


def list_weights(fit):
    return {(w.source, w.label): w.value for w in crf.strongest_weights(fit, None)}


def assert_same_weights(left, right, atol=1e-5):
    left, right = (x if isinstance(x, dict) else list_weights(x) for x in (left, right))
    assert left.keys() == right.keys()
    assert_allclose([left[k] for k in left], [right[k] for k in left], atol=atol)


def enumerate_paths(model, sequence, allowed=None):
    weights = list_weights(model)
    scores = [
        [sum(weights.get((f, y), 0) for f in token) for y in model.labels] for token in sequence
    ]
    if allowed is not None:
        within = [[x is None or y == x or y in x for y in model.labels] for x in allowed]
        scores = np.where(within, scores, -np.inf)
    return PathEnumeration(
        scores, **{k: v for k, v in model.layer.weights().items() if v is not None}
    )


@pytest.mark.parametrize("l1", [0, 0.5])
def test_equals_crfsuite(l1, tmp_path):
    pycrfsuite = pytest.importorskip("pycrfsuite")
    options = {"c1": l1, "c2": 0.1, "delta": 1e-12, "epsilon": 1e-9}
    trainer = pycrfsuite.Trainer(params=options, verbose=False)
    valued = [[{a: 1.5, "n": b} for a, b in sequence] for sequence in FEATURES]
    for sequence, labels in zip(valued, LABELS, strict=True):
        trainer.append(sequence, labels)
    trainer.train(str(tmp_path / "model"))
    tagger = pycrfsuite.Tagger()
    tagger.open(str(tmp_path / "model"))
    expected = {(a.replace(":", "="), b): w for (a, b), w in tagger.info().state_features.items()}

    fit = crf.fit(valued, LABELS, l1=l1, l2=0.1, **EXACT)
    assert_allclose(fit.objective, trainer.logparser.last_iteration["loss"], atol=1e-5)
    assert_same_weights(fit, expected, atol=1e-4)
    assert (len(expected) < len(fit.model.weights) / 2) == (l1 > 0)
    transitions = {(w.source, w.label): w.value for w in crf.strongest_transitions(fit, None)}
    assert_same_weights(transitions, tagger.info().transitions, atol=1e-4)
    assert crf.predict(fit.model, valued) == [tagger.tag(sequence) for sequence in valued]


def test_equals_crfsuite_on_negative_values_if_it_keeps_them(tmp_path):
    pycrfsuite = pytest.importorskip("pycrfsuite")
    options = {"c2": 0.1, "delta": 1e-12, "epsilon": 1e-9, "feature.minfreq": -1e9}
    trainer = pycrfsuite.Trainer(params=options, verbose=False)
    valued = [[{a: -1.5, b: 1.0} for a, b in sequence] for sequence in FEATURES]
    for sequence, labels in zip(valued, LABELS, strict=True):
        trainer.append(sequence, labels)
    trainer.train(str(tmp_path / "model"))
    objective = crf.fit(valued, LABELS, l2=0.1, **EXACT).objective
    assert_allclose(objective, trainer.logparser.last_iteration["loss"], atol=1e-5)


def test_the_scale_of_the_objective_does_not_matter(fit):
    weights = np.full(len(FEATURES), 1e-12)
    scaled = crf.fit(FEATURES, LABELS, weights=weights, l2=1e-12, **EXACT)
    assert_same_weights(scaled, fit)


def test_length_one_sequences_are_logistic_regression():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(80, 3)) * [1, 1000, 1]
    y = np.argmax(x / x.std(0) + rng.gumbel(size=x.shape), 1)

    def loss(w):
        w = w.reshape(3, 3) / x.std(0)[:, None]
        return -log_softmax(x @ w, 1)[np.arange(80), y].sum() + 0.5 * np.sum(w**2)

    best = minimize(loss, np.zeros(9), method="BFGS", jac="3-point")
    named = [[{"a": row[0], "b": row[1]}] for row in x]
    fit = crf.fit(named, y[:, None], dense=x[:, None, 2:], l2=0.5, **EXACT)
    assert_allclose(fit.objective, best.fun, rtol=1e-9)
    expected = np.exp(log_softmax(x / x.std(0) @ best.x.reshape(3, 3), 1))
    actual = crf.marginals(fit, named, dense=x[:, None, 2:])
    assert_allclose([[token[k] for k in range(3)] for (token,) in actual], expected, atol=1e-5)


def test_predictions_equal_enumeration(fit):
    sequence, allowed = (
        [["w1", "unseen"], [], ["w9"], ["w5", "w5"]],
        [None, {"O", "I-X"}, None, "O"],
    )
    free, forced = (enumerate_paths(fit.model, sequence, x) for x in (None, allowed))
    names = np.array(fit.model.labels)
    assert crf.predict(fit, [[], sequence]) == [[], names[free.paths[free.order[0]]].tolist()]
    actual = crf.marginals(fit, [sequence], allowed=[allowed])[0]
    assert_allclose([[token[name] for name in names] for token in actual], forced.marginals)
    empty, ranked = crf.nbest(fit, [[], sequence], 20, allowed=[[], allowed])
    assert empty == [([], 1)]
    assert [r.labels for r in ranked] == names[forced.paths[forced.order[:18]]].tolist()
    assert_allclose([r.probability for r in ranked], forced.probabilities[forced.order[:18]])
    expected = forced.log_partition - free.log_partition
    assert_allclose(crf.loglik(fit, [[], sequence], [[], allowed]), [0, expected])
    assert crf.predict(fit, []) == [] and crf.marginals(fit, [[]]) == [[]]


def test_result_fields_are_consistent(fit):
    assert fit.status == jts.Status.OK and len(fit.history) == fit.steps
    assert np.all(np.diff(fit.history) <= 0) and fit.history[-1] == fit.objective
    assert_allclose(fit.history[0], fit.nobs * np.log(3))
    assert fit.num_params == len(fit.model.weights) + 8  # O is never followed by I-X.
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        early = crf.fit(FEATURES, LABELS, max_steps=3, **EXACT)
    assert_allclose(crf.loglik(early, FEATURES, LABELS).sum(), early.loglik)


def test_partial_labels_with_constraints_reach_the_optimum():
    features, labels = draw_corpus(25, 2, 5)
    partial = [
        [(y, None, {y, "O"})[(i + t) % 3] for t, y in enumerate(s)] for i, s in enumerate(labels)
    ]
    fit = crf.fit(features, partial, scheme="bio", boundaries=True, **EXACT)

    def objective(model):
        pairs = zip(features, partial, strict=True)
        chains = [(enumerate_paths(model, x), enumerate_paths(model, x, y)) for x, y in pairs]
        penalty = sum(np.sum(leaf**2) for leaf in jax.tree.leaves(model))
        return penalty + sum(free.log_partition - within.log_partition for free, within in chains)

    assert_allclose(objective(fit.model), fit.objective)
    rng = np.random.default_rng(0)
    perturbation = jax.tree.map(lambda x: 1e-4 * rng.normal(size=x.shape), fit.model)
    for move in (np.add, np.subtract):
        assert objective(jax.tree.map(move, fit.model, perturbation)) > fit.objective
    with pytest.raises(ValueError, match="Sequence 1 has no labelling"):
        crf.fit([[["a"]], [["a"], ["b"]]], [["B-X"], ["O", "I-X"]], scheme="bio", **EXACT)
    with pytest.raises(ValueError, match="Sequence 0 has no labelling"):
        crf.predict(fit, [[["a"]]], allowed=[["I-X"]])


def test_weights_are_repeats_and_order_does_not_matter():
    counts = np.arange(len(LABELS)) % 3
    chosen = np.repeat(np.arange(len(LABELS)), counts)[::-1]
    repeated = crf.fit([FEATURES[i] for i in chosen], [LABELS[i] for i in chosen], **EXACT)
    assert_same_weights(crf.fit(FEATURES, LABELS, weights=counts, **EXACT), repeated)


def test_token_formats_are_equivalent(fit):
    def spell(word, noise):
        return {word: True, noise: np.float32(1), "off": 0, "gap": np.nan, "none": None}

    spelled = (tuple(spell(*token) for token in sequence) for sequence in FEATURES)
    assert_same_weights(crf.fit(spelled, map(np.array, LABELS), **EXACT), fit)
    arrays = [np.array(sequence) for sequence in FEATURES]
    assert crf.predict(fit, arrays) == crf.predict(fit, FEATURES)


def test_unusual_strings_are_preserved():
    odd = ["a\nb", "a:b", "a ", "a", "名詞", "", "a\0"]
    fit = crf.fit([[[x]] for x in odd], [[x] for x in odd], **EXACT)
    assert crf.predict(fit, [[[x]] for x in odd]) == [[x] for x in odd]
    assert set(list_weights(fit)) == {(x, x) for x in odd}


def test_warm_start(fit):
    assert crf.fit(FEATURES, LABELS, start=fit, dtype=np.float64).steps == 1
    features, labels = [*FEATURES, [["new"], ["w1"]]], [*LABELS, ["A", "O"]]
    cold = crf.fit(features, labels, **EXACT)
    warm = crf.fit(features, labels, start=fit, **EXACT)
    assert warm.history[0] < cold.history[0] / 1.5
    assert_same_weights(warm, cold)
    held = crf.fit(FEATURES, LABELS, l2=9, start=fit, fixed="transitions", **EXACT)
    assert_array_equal(held.model.layer.transitions, fit.model.layer.transitions)


def test_options_that_choose_the_weights(fit):
    full = crf.fit(FEATURES, LABELS, all_pairs=True, all_transitions=True, **EXACT)
    assert full.num_params == 3 * len(fit.model.features) + 9 and full.objective < fit.objective
    names, counts = np.unique(np.concatenate([np.ravel(x) for x in FEATURES]), return_counts=True)
    assert set(crf.fit(FEATURES, LABELS, min_count=6, **EXACT).model.features) == set(
        names[counts > 5]
    )


def test_other_optimisers_reach_the_same_optimum(fit):
    zoom = crf.fit(FEATURES, LABELS, optimizer=optax.lbfgs(), dtype=np.float64)
    assert_same_weights(zoom, fit, atol=1e-4)
    adam = optax.adam(optax.cosine_decay_schedule(0.1, 300))
    batched = crf.fit(FEATURES, LABELS, optimizer=adam, batch_size=16, epochs=100)
    assert batched.steps == 300 and batched.model.weights.dtype == np.float32
    assert_allclose(batched.objective, fit.objective, rtol=2e-3)
    assert batched.model.layer.transitions[2, 1] == 0


def test_one_full_mini_batch_takes_the_steps_of_the_full_batch():
    dense = [np.random.default_rng(i).normal(size=(len(row), 2)) for i, row in enumerate(LABELS)]
    options = {"dense": dense, "dtype": np.float64}
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        full = crf.fit(FEATURES, LABELS, optimizer=optax.sgd(0.01), max_steps=4, **options)
    sgd = optax.sgd(0.01 * len(LABELS))  # A mini-batch's loss is a mean over the sequences.
    batched = crf.fit(FEATURES, LABELS, optimizer=sgd, batch_size=1000, epochs=4, **options)
    assert_allclose(batched.history, full.history, rtol=1e-10)


def test_one_long_sequence_beside_short_ones():
    features, labels = draw_corpus(1, 3, 30_000)
    assert len(labels[0]) > 10_000
    fit = crf.fit(FEATURES + features, LABELS + labels)
    assert_allclose(crf.loglik(fit, FEATURES + features, LABELS + labels).sum(), fit.loglik, 1e-5)
    assert crf.predict(fit, FEATURES + features)[:-1] == crf.predict(fit, FEATURES)


def test_a_new_vocabulary_compiles_nothing(fit, compilations):
    crf.predict(fit, FEATURES)
    compilations.clear()
    crf.predict(crf.fit(*draw_corpus(90, 5), **EXACT), draw_corpus(70, 6)[0])
    assert not compilations


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        ([["the", "dog"]], [["A", "B"]], {}, "Found the token 'the'"),
        ([[[1, 2]]], [["A"]], {}, "must be strings"),
        ([[{"a": np.inf}]], [["A"]], {}, "infinite value, for 'a'"),
        ([[["a"]]], [["A", "B"]], {}, r"labels\[0\] must have an item"),
        ([[["a"]]], [[np.nan]], {}, "None for an unknown label"),
        ([[["a"]]], [[None]], {}, "at least one token"),
        ([], [], {}, "at least one token"),
        ([[["a"]]], [["A"]], {"l2": -1}, "l2 must be"),
        ([[["a"]]], [["A"]], {"weights": [1, 2]}, "weights has 2"),
        ([[["a"]]], [["A"]], {"l1": 1, "batch_size": 8}, "exact zeros"),
        ([[["a"]]], [["A"]], {"dense": [np.ones((2, 3))]}, r"dense\[0\]"),
    ],
)
def test_wrong_input_is_named(features, labels, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        crf.fit(features, labels, **options)


@pytest.mark.slow
def test_conll_2000(data_dir):
    train, test = (read_columns(data_dir / "conll2000" / f"{x}.txt.gz") for x in ("train", "test"))
    fit = crf.fit(*chunking_features(train))
    assert (len(fit.model.features), fit.num_params) == (335_674, 452_755)
    assert 13_139 < fit.objective <= 13_141
    features, labels = chunking_features(test)
    assert crf.chunk_f1(labels, crf.predict(fit, features)).f1 >= 0.9355
