"""`jts.hmm.fit`: reading its options, and choosing between an HMM and a switching regression."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PRNGKeyArray

from jts._core.arrays import (
    Tensor,
    check_integer,
    check_key,
    check_number,
    check_optimizer,
    get_namespace,
    to_host,
)
from jts._core.regressor_names import replace_regressor_names
from jts._core.results import Fit, get_model
from jts._core.status import Status
from jts.hmm._model import HMM
from jts.hmm._multistart import HMMFit, fit_hmm
from jts.hmm._switching.fit import fit_regression
from jts.hmm._switching.inputs import build_template, read_regression_data
from jts.hmm._switching.model import SwitchingRegression
from jts.hmm._training_data import read_model_and_data

_DEFAULT_RESTARTS = 4


def fit(
    model: HMM | SwitchingRegression | Fit | int,
    y: Any,
    *,
    emission: str | None = None,
    components: int | None = None,
    lags: int | None = None,
    x: Any = None,
    form: str | None = None,
    switching: str | Sequence[str] | None = None,
    mask: ArrayLike | None = None,
    pool: bool = False,
    restarts: int | None = None,
    key: PRNGKeyArray | None = None,
    start: HMM | SwitchingRegression | Fit | None = None,
    fixed: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 1000,
    tolerance: float = 1e-8,
    dtype: DTypeLike | None = None,
) -> HMMFit | Fit[SwitchingRegression]:
    """Maximise the likelihood of an `HMM` by Baum-Welch, or that of a `SwitchingRegression`.

    A state that narrows onto identical observations gives `Status.CONSTANT`. No entry of `initial`
    is lowered below `1 / (states * (sequences + 1))`.

    >>> y = [[0.1, -0.2, 5.1, 4.8, 5.3], [4.9, 0.3, 0.0]]
    >>> np.sort(jts.hmm.fit(2, y).model.emission.mean[:, 0]).round(3).tolist()
    [0.05, 5.025]

    Args:
        model: The start, or a number of states to start at random.
        y: A list of sequences, which share one model. Or an array `(..., time, k)`, whose series
            get a model each. A switching regression also takes `(..., time)`. NaN is a step that
            passed unobserved.
        emission: With a number of states: `"gaussian"` (the default), `"full_gaussian"`,
            `"categorical"` or `"poisson"`.
        components: With a number of states: make each a `Mixture` of this many such emissions.
        lags: Fit a switching regression on this many lags of `y`. `x`, `form` and `switching` also
            ask for one.
        x: Regressors, `(..., time, k)`, or a list with a table for each sequence.
        form: `"intercept"` (the default), or `"mean"` for Hamilton's form.
        switching: The parameters that differ between states, by default all: `"intercept"` or
            `"mean"`, `"ar"`, `"coef"`, `"variance"`, or single ones such as `"ar2"`, `"coef1"` or
            the name of a column of `x`.
        mask: `(..., time)`, False at padding, which is skipped.
        pool: Fit one model to all the series of an array.
        restarts: How many more starts to try, at random: by default 4 with a number of states, and
            none with a model. They keep the zeros in its `initial` and `transition`.
        key: Draws the starts. Without one, every call draws the same.
        start: An earlier fit, to start each series from its own. It may also be given as `model`.
            A series whose fit failed starts at random.
        fixed: What to hold, such as `"transition"` or `"emission.variance"`, as in
            `jts.optimize.fit`.
        optimizer: The Optax transformation that follows EM in a switching regression. The default
            is BFGS.
        max_steps: The most updates from one start.
        tolerance: Stop when an update gains less log-likelihood than this for each observation.
        dtype: `float32` to compute in single precision.
    """
    is_regression = _is_regression(model, start, lags=lags, x=x, form=form, switching=switching)
    kind = SwitchingRegression if is_regression else HMM
    if start is not None:
        count = getattr(get_model(model), "num_states", model)
        if not isinstance(get_model(start), kind) or get_model(start).num_states != count:
            raise ValueError(
                f"start must be a jts.hmm.{kind.__name__} with {count} states, or its fit."
            )
        model, emission, components = start, None, None
    is_random: Tensor = np.array(isinstance(model, int | np.integer))
    restarts = _DEFAULT_RESTARTS * bool(is_random) if restarts is None else restarts
    check_integer(restarts, "restarts")
    if isinstance(model, Fit):
        is_random = _has_failed(model)
    check_integer(max_steps, "max_steps")
    tolerance = check_number(tolerance, "tolerance")
    key = None if key is None else check_key(key)
    options: Any = (mask, pool, is_random, restarts, key, fixed, max_steps, tolerance)
    if not is_regression:
        if optimizer is not None:
            raise ValueError("optimizer goes with a switching regression. An HMM is fitted by EM.")
        data = read_model_and_data(model, emission, components, y, mask, pool)
        return fit_hmm(*data, *options, dtype=dtype)
    if emission not in (None, "gaussian") or components is not None:
        raise ValueError("A switching regression has normal errors: omit emission and components.")
    table, lengths, names = joined = read_regression_data(y, x, mask, model := get_model(model))
    model, optimizer = (
        build_template(model, joined, lags, form, switching),
        check_optimizer(optimizer),
    )
    result = fit_regression(model, table, lengths, *options, optimizer=optimizer, dtype=dtype)
    return replace_regressor_names(result, names)


def _is_regression(model: Any, start: Any, **options: Any) -> bool:
    """Whether the models or any of `options` ask for a switching regression."""
    model, names = get_model(model), [name for name, value in options.items() if value is not None]
    if not isinstance(model, HMM | SwitchingRegression | int | np.integer):
        raise TypeError(
            "model must be a model of jts.hmm or a number of states, and comes first. Got "
            f"{type(model).__name__}."
        )
    if isinstance(model, HMM) and names:
        raise ValueError(f"{names[0]} goes with a SwitchingRegression or a number of states.")
    if isinstance(model, int | np.integer):
        return bool(names) or isinstance(get_model(start), SwitchingRegression)
    return isinstance(model, SwitchingRegression)


def _has_failed(fit: Fit) -> Tensor:
    """Whether each series' model is useless as a start: NaN, collapsed, or fitted to no data."""
    xp, batch_rank = get_namespace(fit.status), np.ndim(fit.status)
    has_failed = (fit.status == Status.TOO_SHORT) | (fit.status == Status.CONSTANT)
    for leaf in jax.tree.leaves(fit.model):
        has_failed |= ~xp.isfinite(leaf).all(tuple(range(batch_rank, np.ndim(leaf))))
    return to_host(has_failed)
