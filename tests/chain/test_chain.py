import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jts import chain
from jts.chain import _log_space, _scaled
from jts.chain._chain import build_chain
from jts.chain._packing import pack_sequences, unpack_sequences
from tests.chain.enumeration import PathEnumeration

SCORES, TRANSITIONS = np.array([[1.0, 0], [0, 1]]), np.array([[0.0, 2], [-1, 0]])


def draw_chains(count=24, length=5, size=3):
    """All options at once: small and extreme scales, forbidden transitions, and masks with gaps."""
    rng = np.random.default_rng(0)
    scale = np.resize([1.0, 30, 2000], count)

    def draw(*shape):
        return rng.normal(size=(count, *shape)) * scale.reshape(-1, *[1] * len(shape))

    inputs = {"scores": draw(length, size), "transitions": draw(size, size), "start": draw(size)}
    inputs |= {"end": draw(size), "step_transitions": draw(length - 1, size, size)}
    for name in ("scores", "transitions", "start"):
        forbidden = rng.random(inputs[name].shape) < 0.3
        forbidden[..., 0] = False
        inputs[name][forbidden] = -np.inf
    inputs["mask"] = rng.random((count, length)) < 0.7
    inputs["mask"][np.arange(count), rng.integers(length, size=count)] = True
    inputs["scores"][~inputs["mask"]] = np.nan
    return inputs, [PathEnumeration(**{k: v[i] for k, v in inputs.items()}) for i in range(count)]


INPUTS, TRUTH = draw_chains()


def run_all_queries(inputs):
    return {
        "log_partition": chain.log_partition(**inputs),
        "marginals": chain.marginals(**inputs),
        "pairs": chain.pair_marginals(**inputs),
        "entropy": chain.entropy(**inputs),
    }, chain.viterbi(**inputs)


@pytest.mark.parametrize(
    "run", [run_all_queries, jax.jit(jax.vmap(run_all_queries))], ids=["plain", "traced"]
)
def test_equals_enumeration(x64, run):
    actual, best = run(INPUTS)
    for name, values in actual.items():
        assert_allclose(values, [getattr(truth, name) for truth in TRUTH], rtol=1e-11, atol=1e-10)
    assert_array_equal(best.labels, [truth.paths[truth.order[0]] for truth in TRUTH])
    assert_allclose(best.score, [truth.scores.max() for truth in TRUTH], rtol=1e-12)


def test_nbest_and_path_scores_equal_enumeration(x64):
    labels, scores = map(np.asarray, chain.nbest(**INPUTS, n=7))
    for own, own_scores, truth in zip(labels, scores, TRUTH, strict=True):
        order = truth.order[truth.scores[truth.order] > -np.inf][:7]
        assert_array_equal(own[: len(order)], truth.paths[order])
        assert_allclose(own_scores[: len(order)], truth.scores[order], rtol=1e-11)
        assert np.all(own_scores[len(order) :] == -np.inf) and np.all(own[len(order) :] == -1)
    last = np.array([truth.paths[-1] for truth in TRUTH])
    expected = np.array([truth.scores[-1] for truth in TRUTH])
    assert np.isinf(expected).any() and np.isfinite(expected).any()
    assert_allclose(chain.path_score(**INPUTS, labels=last), expected, rtol=1e-11)
    expected -= [truth.log_partition for truth in TRUTH]
    assert_allclose(chain.log_prob(**INPUTS, labels=last), expected, rtol=1e-11, atol=1e-10)


def test_gradients_are_the_posterior(x64):
    floats = {name: value for name, value in INPUTS.items() if name != "mask"}
    gradients = jax.jit(jax.grad(lambda x: chain.log_partition(**x, mask=INPUTS["mask"]).sum()))(
        floats
    )
    assert_allclose(gradients["scores"], [truth.marginals for truth in TRUTH], atol=1e-10)
    assert_allclose(gradients["step_transitions"], [truth.pairs for truth in TRUTH], atol=1e-10)
    assert_allclose(gradients["transitions"], [truth.pairs.sum(0) for truth in TRUTH], atol=1e-10)
    assert_allclose([gradients["start"].sum(1), gradients["end"].sum(1)], 1)


def test_second_derivatives_are_covariances(x64):
    transitions = np.array([[0, -np.inf], [-1, 0.5]])
    truth = PathEnumeration(SCORES, transitions)
    centred = (truth.paths[..., None] == np.arange(2)) - truth.marginals
    expected = np.einsum("p,pti,psj->tisj", truth.probabilities, centred, centred)
    assert_allclose(
        jax.jit(jax.hessian(chain.log_partition))(SCORES, transitions), expected, atol=1e-12
    )
    assert_allclose(jax.jit(jax.jacrev(chain.marginals))(SCORES, transitions), expected, atol=1e-12)
    gradient = jax.jit(jax.grad(chain.entropy))(SCORES, transitions)
    step = 1e-6 * np.array([[1, 0], [0, 0]])
    rise = (
        PathEnumeration(SCORES + step, transitions).entropy
        - PathEnumeration(SCORES - step, transitions).entropy
    )
    assert_allclose(gradient[0, 0], rise / 2e-6, rtol=1e-6)


def test_samples_follow_the_distribution():
    mask, transitions = np.array([1, 0, 1, 1], bool), np.array([[0, 1], [-np.inf, 0.3]])
    scores = np.random.default_rng(1).normal(size=(4, 2))
    truth = PathEnumeration(scores, transitions, mask)
    draws = chain.sample([scores] * 2, transitions, mask=mask, key=jax.random.key(0), paths=10_000)
    paths = np.asarray(draws)
    assert paths.shape == (10_000, 2, 4)
    assert not np.array_equal(paths[:, 0], paths[:, 1])
    shares = (paths.reshape(-1, 1, 4) == truth.paths).all(2).mean(0)
    assert_allclose(shares, truth.probabilities, atol=0.012)
    assert np.all(shares[truth.probabilities == 0] == 0)


def test_a_masked_position_is_skipped_for_any_value():
    score = jax.jit(jax.value_and_grad(chain.log_prob, (0, 1)))
    for row in range(3):
        scores, labels = np.insert(SCORES, row, np.nan, 0), np.insert([0, 1], row, -100)
        mask = labels >= 0
        assert_allclose(chain.log_partition(scores, TRANSITIONS, mask=mask), 4.101032, rtol=1e-6)
        assert_array_equal(chain.viterbi(scores, TRANSITIONS, mask=mask).labels, labels.clip(-1))
        value, gradients = score(scores, TRANSITIONS, labels, mask=mask)
        assert_allclose(value, -0.101032, atol=1e-6)
        assert all(np.isfinite(x).all() for x in gradients) and not gradients[0][row].any()


def test_lengths_one_and_zero():
    assert_allclose(chain.log_prob([[1, 2]], TRANSITIONS, [1]), -0.313262, atol=1e-6)
    empty = np.zeros((0, 2))
    assert chain.log_prob(empty, TRANSITIONS, []) == 0
    assert chain.viterbi(empty, TRANSITIONS).labels.shape == (0,)
    value, gradient = jax.value_and_grad(chain.log_partition, 1)(
        empty, TRANSITIONS, start=np.ones(2)
    )
    assert value == 0 and not gradient.any()


def test_large_scores():
    assert_allclose(chain.log_partition([[1000, 0], [0, 1]], np.zeros((2, 2))), 1001.313262)
    assert_allclose(
        chain.log_prob(SCORES + 2.0**20, TRANSITIONS - 2.0**20, [0, 1]), -0.101032, atol=1e-6
    )


def test_forbidden_transitions_in_float32():
    with np.errstate(divide="ignore"):
        transitions, start = np.log([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]), np.log([1, 0, 0])
    scores = np.zeros((3, 3), np.float32)
    scores[0, 0] = -200
    run = jax.jit(jax.value_and_grad(chain.log_partition, (0, 1)))
    value, (marginals, counts) = run(scores, transitions, start=start)
    assert value.dtype == np.float32 and np.isfinite(counts).all()
    assert_allclose(value, -200, rtol=1e-7)
    assert_allclose(marginals[-1], [0.25, 0.5, 0.25], rtol=1e-6)

    scores[0, 0] = -np.inf
    value, gradients = run(scores, transitions, start=start)
    assert value == -np.inf and all(np.isfinite(x).all() for x in gradients)
    labels, score = chain.viterbi(scores, transitions, start=start)
    assert score == -np.inf and np.all(labels == -1)


def test_a_bad_label_is_never_clipped():
    traced = jax.jit(chain.log_prob)
    for labels in ([0, 2], [-1, 0]):
        with pytest.raises(ValueError, match="labels must be from 0 to 1"):
            chain.log_prob(SCORES, TRANSITIONS, labels)
        assert np.isnan(traced(SCORES, TRANSITIONS, np.array(labels)))


def test_nan_affects_only_its_own_series():
    panel = np.stack([SCORES, SCORES * [[1, np.nan], [1, 1]]])
    assert_allclose(chain.log_partition(panel, TRANSITIONS), [4.101032, np.nan], rtol=1e-6)
    assert_array_equal(chain.viterbi(panel, TRANSITIONS).labels, [[0, 1], [-1, -1]])


@pytest.mark.parametrize("scale", [1, 300], ids=["scaled", "log space"])
def test_float32_stays_exact_for_100_000_steps(scale):
    rng = np.random.default_rng(2)
    scores = (scale * rng.normal(size=(100_000, 4)) + 1000).astype(np.float32)
    transitions = np.where(np.eye(4, k=1) + np.eye(4, k=-3), -np.inf, rng.normal(size=(4, 4)))
    transitions, valid_mask = transitions.astype(np.float32), np.ones(len(scores), bool)
    with jax.enable_x64(True):
        wide = build_chain(jnp.array(scores, float), jnp.array(transitions, float), valid_mask)
        increments, marginals, counts = jax.device_get(_run_log_space(wide, 3))
        total = increments.sum() + np.sum(np.asarray(wide.offset))
    assert _run_scaled(build_chain(jnp.array(scores), jnp.array(transitions), valid_mask), 1)[
        1
    ] == (scale > 1)
    value, gradients = _value_and_gradients(scores, transitions)
    assert_allclose(value, total, rtol=3e-7)
    assert_allclose(gradients[0], marginals, atol=1e-6 * scale)
    assert_allclose(gradients[1], counts, rtol=3e-6)

    labels, score = chain.viterbi(scores, transitions)
    labels = np.asarray(labels)
    exact = scores[np.arange(len(scores)), labels].sum(dtype=float)
    exact += transitions[labels[:-1], labels[1:]].sum(dtype=float)
    assert_allclose(score, exact, rtol=3e-7)
    assert_allclose(chain.log_prob(scores, transitions, labels), exact - total, rtol=2e-5)
    with jax.enable_x64(True):
        assert_allclose(
            chain.viterbi(scores.astype(float), transitions).score, exact, rtol=0, atol=1e-3
        )


_run_log_space = jax.jit(_log_space.compute_posterior, static_argnums=1)
_run_scaled = jax.jit(_scaled.compute_posterior, static_argnums=1)
_value_and_gradients = jax.jit(jax.value_and_grad(chain.log_partition, (0, 1)))


def test_scaled_recursion_equals_log_space_or_reports_underflow():
    rng = np.random.default_rng(3)
    scale = np.geomspace(1, 200, 600)[:, None, None]
    scores = np.where(
        rng.random((600, 40, 4)) < 0.2, -np.inf, scale * rng.normal(size=(600, 40, 4))
    )
    transitions = np.where(
        rng.random((600, 4, 4)) < 0.4, -np.inf, scale * rng.normal(size=(600, 4, 4)) / 3
    )
    scores[..., 0], transitions[:, 0, 0] = -scale[..., 0], 0
    is_linked = (rng.random((600, 40)) < 0.9) & (np.arange(40) > 0)
    chains = jax.jit(jax.vmap(build_chain))(scores, transitions, np.ones_like(is_linked), is_linked)
    fast, has_underflow = jax.jit(jax.vmap(lambda c: _scaled.compute_posterior(c, 3)))(chains)
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: x if x.dtype == bool else np.array(x, float), chains)
        plain = jax.device_get(
            jax.jit(jax.vmap(lambda c: _log_space.compute_posterior(c, 3)))(wide)
        )
    is_trusted = ~np.asarray(has_underflow)
    assert is_trusted[:100].mean() > 0.9 and is_trusted[-100:].mean() < 0.1
    for actual, expected in zip(fast, plain, strict=True):
        assert_allclose(np.asarray(actual)[is_trusted], expected[is_trusted], rtol=3e-6, atol=3e-6)


def test_nearby_lengths_and_batch_sizes_share_a_compilation(compilations):
    chain.log_partition(np.zeros((2, 20, 2)), TRANSITIONS)
    compilations.clear()
    chain.log_partition(np.zeros((9, 27, 2)), TRANSITIONS)
    assert not compilations


def test_packing_keeps_every_item_and_pads_little():
    lengths = np.append(np.random.default_rng(4).integers(0, 70, 3000), [50_000, 900])
    buckets = pack_sequences(lengths, 128)
    assert_array_equal(
        unpack_sequences(buckets, [rows.indices for rows in buckets]), np.arange(lengths.sum())
    )
    firsts = ~unpack_sequences(buckets, [rows.is_linked for rows in buckets])
    assert_array_equal(np.flatnonzero(firsts), (lengths.cumsum() - lengths)[lengths > 0])
    assert sum(rows.valid_mask.size for rows in buckets) < 1.01 * lengths.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": [1.0, 2.0]}, "scores must be"),
        ({"transitions": np.zeros((3, 3))}, "shape of transitions"),
        ({"step_transitions": np.zeros((2, 2, 2))}, "shape of step_transitions"),
        ({"mask": [True]}, r"mask must be boolean with shape \(..., 2\)"),
        ({"mask": [2, 1]}, "mask must be boolean"),
        ({"scores": np.zeros((3, 2, 2)), "mask": np.ones((4, 2), bool)}, "must broadcast"),
        ({"masks": [True, True]}, "Unknown option 'masks'"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        chain.marginals(**{"scores": SCORES, "transitions": TRANSITIONS, **options})
