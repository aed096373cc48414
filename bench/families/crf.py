"""Training and tagging from lists of strings, beside python-crfsuite, which uses one core."""

import json
import tempfile
import time
import warnings

import numpy as np

from bench.corpora import (
    chunking_features,
    part_of_speech_features,
    read_columns,
    treebank_features,
)
from bench.harness import Row, Timing, data_dir, installed, measure, measure_process


def _read_corpus(name, quick):
    """Training features and labels, then test ones."""
    if name == "ud":
        parts = [
            treebank_features(data_dir() / f"ud/ja_gsd-ud-{x}.conllu.gz") for x in ("dev", "test")
        ]
    else:
        files = (data_dir() / f"conll2000/{x}.txt.gz" for x in ("train", "test"))
        extract = part_of_speech_features if name == "pos" else chunking_features
        parts = [extract(read_columns(file)[: 200 if quick else None]) for file in files]
    return [*parts[0], *parts[1]]


def _train_jts(features, labels, l1, l2):
    from jts import crf

    fit = crf.fit(features, labels, l1=l1, l2=l2)
    active = np.count_nonzero(fit.model.weights) + np.count_nonzero(fit.model.layer.transitions)
    return lambda test: crf.predict(fit.model, test), fit.objective, active


def _train_crfsuite(features, labels, l1, l2):
    import pycrfsuite

    trainer, tagger = (
        pycrfsuite.Trainer(params={"c1": l1, "c2": l2}, verbose=False),
        pycrfsuite.Tagger(),
    )
    for sequence in zip(features, labels, strict=True):
        trainer.append(*sequence)
    with tempfile.TemporaryDirectory() as directory:
        trainer.train(f"{directory}/model")
        tagger.open(f"{directory}/model")
    last = trainer.logparser.last_iteration
    return lambda test: list(map(tagger.tag, test)), last["loss"], last["active_features"]


def run(library, name, quick, l1, l2):
    """One library's whole job, for a process of its own. Imports and compilation are timed."""
    features, labels, test, truth = _read_corpus(name, quick)
    start = time.perf_counter()
    tag, objective, active = globals()[f"_train_{library}"](features, labels, l1, l2)
    training = time.perf_counter() - start
    tagging = measure(lambda: tag(test))

    from jts import crf

    quality = {"objective": objective, "weights not zero": active}
    quality["accuracy"] = crf.accuracy(truth, tag(test))
    if name == "conll":
        quality["chunk F1"] = crf.chunk_f1(truth, tag(test)).f1
    times = {"training": training, "tagging": tagging.seconds, "first": tagging.first_call}
    print(json.dumps(quality | times, default=float))


def _compare(title, *arguments):
    if data_dir() is None:
        return
    training, tagging = {}, {}
    for library in ["jts", "crfsuite"] if installed("pycrfsuite") else ["jts"]:
        process_timing = measure_process(
            f"from bench.families.crf import run; run{(library, *arguments)}"
        )
        scores = process_timing.quality
        tagging[library] = Timing(scores.pop("tagging"), scores.pop("first"))
        training[library] = Timing(
            scores.pop("training"), peak_mb=process_timing.peak_mb, quality=scores
        )
    yield Row(f"{title}: training in a fresh process", training.pop("jts"), training)
    yield Row(f"{title}: tagging the test set", tagging.pop("jts"), tagging)


def conll(quick):
    return _compare("CoNLL-2000, l2 = 1", "conll", quick, 0.0, 1.0)


def conll_l1(quick):
    return _compare("CoNLL-2000, l1 = 1, l2 = 0.1", "conll", quick, 1.0, 0.1)


def part_of_speech(quick):
    return _compare("CoNLL-2000's 44 parts of speech, l2 = 1", "pos", quick, 0.0, 1.0)


def japanese(quick):
    return _compare("UD Japanese GSD, l2 = 1", "ud", quick, 0.0, 1.0)


def japanese_l1(quick):
    return _compare("UD Japanese GSD, l1 = 1, l2 = 0.1", "ud", quick, 1.0, 0.1)


def _generate_corpus(sequence_count, label_count=23, template_count=10, length=25):
    """Each template draws a Zipf-distributed word, whose identity depends on the label."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=(sequence_count, length)).cumsum(1) % label_count
    ranks = rng.zipf(1.3, (*labels.shape, template_count)) % 20_000
    words = (ranks + labels[..., None] * (rng.random(ranks.shape) < 0.3)) * template_count
    names = np.array([f"w{i}" for i in range(words.max() + template_count)], object)
    return names[words + np.arange(template_count)].tolist(), labels.tolist()


def generated_on_device(quick):
    from bench.devices import compare_with_host
    from jts import SeriesWarning, crf

    count, steps = (50, 5) if quick else (8000, 50)
    features, labels = _generate_corpus(count)
    with warnings.catch_warnings(action="ignore", category=SeriesWarning):
        row = compare_with_host(
            f"{steps} L-BFGS steps on {count:,} generated sequences of 25 tokens, 23 labels",
            lambda: crf.fit(features, labels, max_steps=steps),
            lambda fit: {"objective": float(fit.objective)},
        )
    yield row


CASES = [conll, conll_l1, part_of_speech, japanese, japanese_l1, generated_on_device]
