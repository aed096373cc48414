"""Baum-Welch from the same start for the same number of updates, and inference, beside peers."""

import functools
import logging
import warnings

import jax
import numpy as np

import jts
from bench.devices import compare_with_host
from bench.harness import Row, installed, measure, measure_on_all_cores
from jts import hmm

UPDATES = 20


def _draw_problem(num_states, size, count, length):
    """Series from a model with persistent states, and a rough start."""
    rng = np.random.default_rng(num_states)
    uniform = np.full((num_states, num_states), 1 / num_states)
    means = 3 * rng.normal(size=(num_states, size))
    truth = hmm.HMM(uniform[0], 0.8 * np.eye(num_states) + 0.2 * uniform, hmm.Gaussian(means, 1.0))
    start = hmm.HMM(uniform[0], uniform, hmm.Gaussian(means + rng.normal(size=means.shape), 4.0))
    return start, hmm.simulate(truth, length, paths=count, key=jax.random.key(0)).y


def _fit_jts(start, y, dtype=None):
    with warnings.catch_warnings(action="ignore", category=jts.SeriesWarning):
        return hmm.fit(start, y, max_steps=UPDATES, tolerance=0, dtype=dtype).model


def _build_hmmlearn(start):
    from hmmlearn.hmm import GaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options = {"init_params": "", "covars_prior": 0, "implementation": "scaling"}  # Its faster one.
    peer = GaussianHMM(start.num_states, n_iter=UPDATES, tol=-np.inf, **options)
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = map(
        np.copy, jax.tree.leaves(start)
    )
    return peer


def _fit_hmmlearn(problem):
    start, y = problem
    peer = _build_hmmlearn(start)
    peer.fit(np.concatenate(y), list(map(len, y)))
    return [peer.startprob_, peer.transmat_, peer.means_, peer._covars_]


def _build_dynamax(start):
    """Its EM steps in its default float32, compiled once: `fit_em` compiles on every call."""
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    peer = DiagonalGaussianHMM(*start.emission.mean.shape)
    initial, transition, means, variances = jax.device_put(jax.tree.leaves(start))
    params, properties = peer.initialize(
        initial_probs=initial,
        transition_matrix=transition,
        emission_means=means,
        emission_scale_diags=variances**0.5,
    )

    @jax.jit
    def run(y):
        def update(_, carry):
            counts, _ = jax.vmap(lambda one: peer.e_step(carry[0], one))(y)
            return peer.m_step(carry[0], properties, counts, carry[1])

        state = peer.initialize_m_step_state(params, properties)
        *chain, std = jax.tree.leaves(jax.lax.fori_loop(0, UPDATES, update, (params, state))[0])
        return [*chain, std**2]

    return run


def _compare_pooled(num_states, size, count, length):
    start, y = _draw_problem(num_states, size, count, length)
    sequences = list(y)

    def quality(leaves):
        model = jax.tree.structure(start).unflatten(jax.tree.leaves(jax.device_get(leaves)))
        return {"loglik a step": hmm.loglik(model, y).mean() / length}

    timing, peers = measure(lambda: _fit_jts(start, sequences), quality=quality, budget=0.5), {}
    if installed("hmmlearn"):
        peers["hmmlearn"] = measure(lambda: _fit_hmmlearn((start, y)), quality=quality, budget=0.1)
    if installed("dynamax"):
        run = _build_dynamax(start)
        peers["dynamax"] = measure(lambda: run(y), quality=quality, budget=0.1)
    work = f"{count:,} x {length:,} steps, {num_states} states, size {size}"
    yield Row(work, timing, peers)
    float32_timing = measure(
        lambda: _fit_jts(start, sequences, np.float32), quality=quality, budget=0.5
    )
    yield Row(f"{work}, in float32", float32_timing, peers)


def many_sequences(quick):
    for shape in (
        [(3, 2, 10, 50)] if quick else [(8, 2, 1000, 200), (3, 1, 4000, 50), (24, 6, 500, 100)]
    ):
        yield from _compare_pooled(*shape)


def one_sequence(quick):
    for shape in (
        [(3, 2, 1, 500)] if quick else [(8, 2, 1, 200_000), (3, 1, 1, 500), (24, 6, 1, 50_000)]
    ):
        yield from _compare_pooled(*shape)


def model_for_each_series(quick):
    start, y = _draw_problem(3, 1, 20 if quick else 1000, 250)
    peers = {}
    timing = measure(lambda: _fit_jts(start, y))
    if installed("hmmlearn"):
        peers["hmmlearn"] = measure_on_all_cores(_fit_hmmlearn, [(start, [one]) for one in y])
    if installed("dynamax"):
        run = jax.jit(jax.vmap(_build_dynamax(start)))
        peers["dynamax"] = measure(lambda: run(y[:, None]), budget=0.1)
    yield Row(f"{len(y):,} models of 3 states, 250 steps each", timing, peers)


def long_inference(quick):
    """Inference on one sequence, with the model that EM fits to it."""
    start, series = _draw_problem(4, 1, 1, 20_000 if quick else 1_000_000)
    model = _fit_jts(start, series[0, :20_000])
    peer = _build_hmmlearn(model) if installed("hmmlearn") else None
    methods = {hmm.loglik: "score", hmm.marginals: "predict_proba", hmm.decode: "decode"}
    for y in [series[0]] if quick else [series[0, :20_000], series[0]]:
        for function, method in methods.items():
            timing = measure(functools.partial(function, model, y), budget=0.3)
            row = Row(f"{function.__name__}, {len(y):,} steps, 4 states", timing)
            if peer:
                call = functools.partial(getattr(peer, method), y)
                row.peers["hmmlearn"] = measure(call, budget=0.3)
            yield row


def _compare_em_with_host(num_states, size, count, length):
    start, y = _draw_problem(num_states, size, count, length)
    sequences = list(np.asarray(y))
    return compare_with_host(
        f"{UPDATES} EM updates, {count:,} x {length:,} steps, {num_states} states",
        lambda: _fit_jts(start, sequences),
        lambda model: {"first mean": float(model.emission.mean[0, 0])},
    )


def pooled_on_device(quick):
    yield _compare_em_with_host(*((3, 2, 10, 50) if quick else (8, 2, 5000, 200)))


def one_sequence_on_device(quick):
    yield _compare_em_with_host(*((3, 2, 1, 500) if quick else (8, 2, 1, 300_000)))


CASES = [
    many_sequences,
    one_sequence,
    model_for_each_series,
    long_inference,
    pooled_on_device,
    one_sequence_on_device,
]
