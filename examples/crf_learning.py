"""Animate a CRF as it learns: its transitions, one sentence's marginals, and its objective."""

import argparse
import warnings
from pathlib import Path

import _grammar
import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import jts
from jts import crf, plot

LABELS = ["B-NP", "I-NP", "B-VP", "I-VP", "B-PP", "O"]
SENTENCE = ["the", "old", "guard", "will", "watch", "a", "duck", "near", "the", "park", "."]


def extract_features(words):
    return [[f"word={word}", f"suffix={word[-3:]}"] for word in words]


def draw_frame(fit, final):
    """One frame. Every frame has the axis limits of the final fit."""
    layout = [["transitions", "marginals"], ["transitions", "objective"]]
    options = {"figsize": (8.4, 3.9), "dpi": 90, "width_ratios": (1, 1.25), "height_ratios": (3, 2)}
    figure, axes = plt.subplot_mosaic(layout, layout="constrained", **options)
    order = np.ix_(*[[fit.model.labels.index(label) for label in LABELS]] * 2)
    limit = np.abs(final.model.layer.transitions).max()
    weights = fit.model.layer.weights()["transitions"][order]
    plot.transitions(weights, labels=LABELS, limit=limit, ax=axes["transitions"])
    axes["transitions"].set_title("Transitions (grey: forbidden)")

    tokens = [extract_features(SENTENCE)]
    probabilities, path = crf.marginals(fit.model, tokens)[0], crf.predict(fit.model, tokens)[0]
    plot.marginals(probabilities, labels=LABELS, tokens=SENTENCE, path=path, ax=axes["marginals"])
    axes["marginals"].set_title("Marginals, and the best path")

    plot.learning_curve(final, ax=axes["objective"]).lines[0].set(color="0.85", label=None)
    plot.learning_curve(fit, ax=axes["objective"]).lines[1].set(marker="o", markevery=[-1])
    axes["objective"].set(xlabel="L-BFGS step", ylabel="objective", ylim=(0, None))
    figure.canvas.draw()
    image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    plt.close(figure)
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/crf_learning.gif"))
    parser.add_argument("--frames", type=int, default=14)
    options = parser.parse_args()

    sentences = _grammar.generate_sentences(300, seed=0)
    tokens = [extract_features(word for word, _ in rows) for rows in sentences]
    labels = [[label for _, label in rows] for rows in sentences]

    def fit_for(steps):
        return crf.fit(tokens, labels, scheme="bio", all_transitions=True, max_steps=steps)

    final = fit_for(1000)
    # Training is deterministic, so stopping early shows the model as it was at that step.
    geometric = np.geomspace(1, final.steps - options.frames + 2, options.frames).clip(1)
    stops = np.minimum(geometric.astype(int) + np.arange(options.frames), final.steps)
    with warnings.catch_warnings(action="ignore", category=jts.SeriesWarning):
        images = [draw_frame(fit_for(int(steps)), final) for steps in stops]

    palette = images[-1].quantize(128, Image.Quantize.MAXCOVERAGE)
    first, *rest = (x.quantize(palette=palette, dither=Image.Dither.NONE) for x in images)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    durations = [400] * len(rest) + [2500]
    first.save(options.out, save_all=True, append_images=rest, duration=durations, loop=0)
    print(f"Objective {final.objective:.1f} after {final.steps} steps. Wrote {options.out}")


if __name__ == "__main__":
    main()
