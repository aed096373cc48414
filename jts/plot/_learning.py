"""How a fit improved, step by step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jts import hmm, nn
from jts._core.results import Fit
from jts.plot._canvas import escape_legend_label, escape_text, get_axes, mask_infinite, to_series

Curve = tuple[np.ndarray, np.ndarray]

_MAX_POINTS = 200


def learning_curve(
    fit: Fit | Mapping[str, Fit], metric: str = "loss", *, ax: Axes | None = None
) -> Axes:
    """The history of one fit, or of several side by side.

    For `nn.train` it draws the score on the batches, averaged down to at most 200 points, and on
    any validation data. For `crf.fit` it draws the objective, and for `hmm.fit` the log-likelihood.

    >>> fit = jts.crf.fit([[["a"], ["b"]]], [["A", "B"]])
    >>> jts.plot.learning_curve(fit).get_ylabel()
    'objective'

    Args:
        fit: A fit with a `history`, or a dict from names to such fits.
        metric: Which score of `nn.train` to draw.
        ax: Where to draw.
    """
    has_many_fits = isinstance(fit, Mapping)
    fits = fit if isinstance(fit, Mapping) else {"training": fit}
    if not fits:
        raise ValueError("fit must hold at least one fit.")
    curves = {name: _read_curves(one, metric) for name, one in fits.items()}
    ax = get_axes(ax, (6, 3.4))
    for name, (quantity, training, validation) in curves.items():
        label = escape_legend_label(name)
        if validation is None:
            ax.plot(*training, label=label, marker="o" if len(training[0]) == 1 else "")
        else:
            (training_line,) = ax.plot(
                *training, alpha=0.35, linewidth=1, label=None if has_many_fits else label
            )
            label = label if has_many_fits else "validation"
            ax.plot(*validation, ".-", color=training_line.get_color(), label=label)
        ax.set(xlabel="step", ylabel=escape_text(quantity))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.grid(alpha=0.3)
    if has_many_fits or validation is not None:
        ax.legend(fontsize="small")
    return ax


def _read_curves(fit: Any, metric: str) -> tuple[str, Curve, Curve | None]:
    """What a fit recorded: its name, and its curves on the training and the validation data."""
    if not isinstance(fit, Fit) or not hasattr(fit, "history"):
        raise TypeError(
            "fit must have a history, as those of nn.train, crf.fit and hmm.fit do. "
            f"Got {type(fit).__name__}."
        )
    recorded = fit.history if isinstance(fit, nn.Training) else {"loss": fit.history}
    if metric not in recorded:
        raise ValueError(f"metric must be one of {list(recorded)}, got {metric!r}.")
    values = mask_infinite(to_series(recorded[metric], "fit"))
    if isinstance(fit, hmm.HMMFit):
        values = values[: int(fit.steps) + 1]
        return "log-likelihood", (np.arange(len(values)), values), None
    steps = np.arange(1, len(values) + 1)
    if not isinstance(fit, nn.Training):
        return "objective", (steps, values), None
    groups = np.array_split(np.stack([steps, values]), min(len(steps), _MAX_POINTS), axis=1)
    steps, values = np.transpose([group.mean(1) for group in groups])
    validation_scores = fit.validation_history.get(metric)
    validation = (
        None
        if validation_scores is None
        else (np.asarray(fit.validation_steps), mask_infinite(validation_scores))
    )
    return metric, (steps, values), validation
