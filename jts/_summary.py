"""A fit as text, and its parameters as a table."""

from collections import Counter
from typing import Any

import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, as_float, check_integer
from jts._core.dataframes import get_column_names, select_series
from jts._core.display import ResultTable, Table, build_series_column, expand_parameters
from jts._core.execution import get_batch_shape
from jts._core.forecaster import Forecaster, check_forecaster
from jts._core.regressor_names import get_regressor_names
from jts._core.results import Fit
from jts._core.status import Status, count_statuses, suppress_warnings
from jts._predict import compute_residuals

_MAX_LISTED_MODELS = 10


def summary(
    fit: Fit | Forecaster,
    y: Float[Tensor, "time"] | None = None,
    x: Float[Tensor, "time k"] | None = None,
    *,
    lags: int | None = None,
) -> str:
    """Describe any fit, or a `Forecaster` without its fit, as text.

    One series gets its parameters and scores. With its data, a `Forecaster` also gets a Ljung-Box
    test of the residuals, and standard errors if the family has them. A panel gets counts of its
    models and statuses. `tabulate_parameters` gives the numbers.

    >>> print(jts.summary(jts.sarima.SARIMA(ar=[0.5], sigma2=2.0)))
    ARIMA(1,0,0)
    <BLANKLINE>
            estimate
    ar1          0.5
    sigma2         2

    Args:
        fit: A fit, or its model.
        y: The data that it was fitted to.
        x: Their regressors. The columns of a dataframe name the coefficients.
        lags: For the Ljung-Box test. By default two seasons, or ten, but at most a fifth of `y`.
    """
    return format_summary(fit, y, x, lags)


def tabulate_parameters(
    fit: Fit | Forecaster,
    y: Float[Tensor, "*batch time"] | None = None,
    x: Float[Tensor, "*batch time k"] | None = None,
    **error_options: Any,
) -> ResultTable:
    """The parameters of `summary` as a dict of columns, for `pandas.DataFrame` or Polars.

    The columns are `parameter`, `estimate`, `stderr`, `z` and `pvalue`, with NaN where there is no
    value. A panel has a row for each series and parameter, and the series' flat index in `series`.

    >>> y = [10.0, 12, 11, 15, 16, 18, 17, 22]
    >>> table = jts.tabulate_parameters(jts.sarima.fit(y, (0, 1, 0), constant=True), y)
    >>> table["parameter"].tolist(), table["stderr"].round(2).tolist()
    (['drift', 'sigma2'], [0.8, 2.4])

    Args:
        fit: A fit, or a `Forecaster`.
        y: The data that it was fitted to, for the standard errors that need them.
        x: Their regressors. The columns of a dataframe name the coefficients.
        error_options: For the model's `estimate_standard_errors`, such as SARIMA's `fixed`.
    """
    from scipy.special import erfc  # Slow to import, so not at the top.

    model, status = _read_fit(fit)
    names = get_regressor_names(model) or get_column_names(x) or ()
    errors = fit.get_standard_errors() if isinstance(fit, Fit) else {}
    if y is not None and isinstance(model, Forecaster):
        errors = model.estimate_standard_errors(y, x=x, **error_options) | errors
    estimates, errors = (
        expand_parameters(values, status.shape, names) for values in (fit.get_parameters(), errors)
    )

    estimate: Tensor
    stderr: Tensor
    estimate, stderr = (np.full((status.size, len(estimates)), np.nan) for _ in range(2))
    for index, name in enumerate(estimates):
        estimate[:, index] = estimates[name].ravel()
        stderr[:, index] = np.ravel(errors.get(name, np.nan))
    # In a series that was fitted, NaN marks a parameter that its model lacks.
    is_listed = ~np.isnan(estimate) | (status.reshape(-1, 1) != Status.OK)
    estimate, stderr = estimate.ravel(), np.where(stderr > 0, stderr, np.nan).ravel()
    parameter = np.tile(np.array(list(estimates), str), status.size)
    # Zero is on the boundary of a variance, so it has no z.
    is_variance = (parameter == "sigma2") | np.char.endswith(parameter, "variance")
    score = np.where(is_variance, np.nan, estimate / stderr)
    columns = build_series_column(status.shape, len(estimates))
    columns |= {"parameter": parameter, "estimate": estimate, "stderr": stderr, "z": score}
    columns["pvalue"] = erfc(np.abs(score) / np.sqrt(2))
    return ResultTable({name: column[is_listed.ravel()] for name, column in columns.items()})


def format_summary(fit: Any, y: Any, x: Any, lags: int | None, **error_options: Any) -> str:
    """`summary`, with options for the model's `estimate_standard_errors`."""
    model, status = _read_fit(fit)
    lags = None if lags is None else check_integer(lags, "lags", 1)
    label = fit.get_label() if isinstance(fit, Fit) else np.array(model.label, object)
    if status.shape:
        return _format_overview(label, status)
    notes = fit.format_scores() if isinstance(fit, Fit) else []
    if isinstance(model, Forecaster):
        notes = model.list_notes() + notes
        if y is not None:
            notes += _test_residuals(model, y, x, lags)
    table = tabulate_parameters(fit, y, x, **error_options)
    formats = {"stderr": ".4g", "z": ".2f", "pvalue": ".4f"}
    has_errors = not np.isnan(table["stderr"]).all()
    tests = [
        [None if np.isnan(value) else format(value, spec) for value in table[name]]
        for name, spec in formats.items()
    ]
    rows = zip(table["parameter"], table["estimate"], *tests * has_errors, strict=True)
    header = ("", "estimate", *("s.e.", "z", "p") * has_errors)
    return Table(str(label), header, list(rows), notes).format_text()


def _read_fit(fit: Any) -> tuple[Any, np.ndarray]:
    """The model, and the status of each series. A model without its fit counts as OK."""
    if isinstance(fit, Fit):
        return fit.model, np.asarray(fit.status)
    model = check_forecaster(fit, "fit")
    return model, np.full(get_batch_shape(model=(model, "model")), Status.OK)


def _test_residuals(model: Forecaster, y: Tensor, x: Any, lags: int | None) -> list[str]:
    if (y := as_float(select_series(y, "y"), "y")).ndim != 1:
        raise ValueError(f"y must be the one series that was fitted, got shape {y.shape}.")
    residuals = compute_residuals(model, y, x)
    count, terms = int(np.isfinite(residuals).sum()), model.arma_term_count
    period = model.season_length
    lags = lags or max(min(int(2 * period) if period > 1 else 10, count // 5), terms + 3)
    if count <= lags:
        return []
    from jts.stats import ljung_box  # `import jts` loads no family.

    with suppress_warnings():
        test = ljung_box(residuals, lags, fitted=terms)
    return [
        f"Ljung-Box {float(test.statistic):.2f} on {lags} lags "
        f"({lags - terms} degrees of freedom), p {float(test.pvalue):.4f}"
    ]


def _format_overview(label: np.ndarray, status: np.ndarray) -> str:
    counts = Counter(np.broadcast_to(label, status.shape).flat)
    listed = counts.most_common(_MAX_LISTED_MODELS)
    lines = [f"{status.size} series", *(f"{count:8d}  {label}" for label, count in listed)]
    if len(counts) > len(listed):
        remainder = status.size - sum(count for _, count in listed)
        lines.append(f"{remainder:8d}  with {len(counts) - len(listed)} other models")
    return "\n".join([*lines, count_statuses(status)])
