"""Saving and loading large models. No peer reads these files, so NumPy's own cost is a quality."""

import os
import tempfile
from pathlib import Path

import jax
import numpy as np

import jts
from bench.harness import Row, measure


def _rows(work, tree):
    def savez(path):
        with open(path, "wb") as file:
            np.savez(file, *jax.tree.leaves(tree))
            file.flush()
            os.fsync(file.fileno())

    with tempfile.TemporaryDirectory() as folder:
        path, arrays = Path(folder) / "model.jts", Path(folder) / "arrays.npz"
        saving, loading = measure(lambda: jts.save(path, tree)), measure(lambda: jts.load(path))
        saving.quality["MB"] = path.stat().st_size / 1e6
        saving.quality["np.savez of the arrays, s"] = measure(lambda: savez(arrays)).seconds
        loading.quality["np.load, s"] = measure(lambda: dict(np.load(arrays))).seconds
    return [Row(f"save {work}", saving), Row(f"load {work}", loading)]


def panel(quick):
    y = np.random.default_rng(0).normal(size=(100, 60))
    fit = jts.sarima.fit(y, (0, 1, 1), (0, 1, 1), 12)
    for count in (1000,) if quick else (100_000, 1_000_000):
        yield from _rows(f"{count:,} airline fits", fit[np.arange(count) % 100])


def vocabulary(quick):
    for count in (1000,) if quick else (100_000, 1_000_000):
        tagger = jts.crf.Tagger(
            weights=np.random.default_rng(0).normal(size=2 * count),
            layer=jts.crf.CRF(20, key=None),
            dense=None,
            labels=tuple(range(20)),
            features=tuple(f"word[-1]={i}" for i in range(count)),
            pairs=tuple(range(0, 20 * count, 10)),
        )
        yield from _rows(f"a tagger of {count:,} features", tagger)


CASES = [panel, vocabulary]
