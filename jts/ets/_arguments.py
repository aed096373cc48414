"""From the options of `fit` and `auto` to a `Request`."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from jts._core.arrays import Tensor, check_integer, check_number, get_namespace, is_traced
from jts._core.fixed import fix_parameters
from jts.ets._form import FORMS, split_form
from jts.ets._model import ETS, check_smoothing, to_terms
from jts.ets._problem import Constraints
from jts.ets._recursion import Parameters, State
from jts.ets._search import Request
from jts.ets._terms import Terms

# The search estimates a state for each step of the season, in time cubic in their number.
_MAX_PERIOD = 1000


def check_period(period: Any, form: Any, needs_season: bool) -> int:
    period = check_integer(period, "period", 1)
    if needs_season and period == 1:
        raise ValueError(f"form={form!r} has a season, so period must be at least 2, got 1.")
    if period > _MAX_PERIOD:
        raise ValueError(
            f"period must be at most {_MAX_PERIOD}, got {period}. Use jts.mstl for a longer season."
        )
    return period


def expand_pattern(pattern: str) -> list[str]:
    """The forms that match. The numerically unstable ones are left out if any others match."""
    defaults = ("A", "M"), ("N", "A", "Ad"), ("N", "A", "M")
    pairs = zip(split_form(pattern, wildcard="Z"), defaults, strict=True)
    matches = list(itertools.product(*(all_ if part == "Z" else [part] for part, all_ in pairs)))
    stable = [
        (error, trend, season)
        for error, trend, season in matches
        if not (error == "A" and "M" in trend + season or "M" in trend and season == "A")
    ]
    return ["".join(parts) for parts in stable or matches]


def build_blank_terms(period: int, x: Tensor, dtype: Any) -> Terms:
    """Terms that are all NaN."""
    nan = np.full((), np.nan, dtype)
    coef = None if x is None else np.full(x.shape[-1], nan)
    parameters = Parameters(nan, nan, nan, nan, State(nan, nan, np.full(period, nan)), coef)
    return Terms.from_parameters(np.array(-1, np.int32), parameters, nan, nan, None, False)


def read_start(start: Any, blank: Terms) -> Terms:
    """The terms of `start`, with the shapes of `blank`."""
    terms = blank if start is None else to_terms(start, "start")
    if isinstance(start, ETS) and terms.period == 1:
        terms = dataclasses.replace(terms, initial_season=np.zeros_like(blank.initial_season))
    if (terms.period, terms.regressor_count) != (blank.period, blank.regressor_count):
        raise ValueError(
            f"start must have a period of {blank.period} and {blank.regressor_count} regressors, "
            f"got {terms.period} and {terms.regressor_count}."
        )
    return terms


def read_fixed(model: ETS, fixed: Any) -> Terms:
    """The values of `model` or of `fixed` that `fixed` holds, and NaN for the others."""
    dtype = model.alpha.dtype
    model, masks = fix_parameters(model, fixed)
    if not is_traced(masks.sigma2) and np.any(masks.sigma2):
        raise ValueError("fixed cannot hold sigma2, which is always estimated.")

    def keep_fixed(mask: Tensor, value: Tensor) -> Tensor:
        return get_namespace(mask, value).where(mask, value, np.nan).astype(dtype)

    return to_terms(jax.tree.map(keep_fixed, masks, model))


def build_request(
    forms: list[str], fixed: Terms, start: Terms, max_beta: Any, max_steps: Any, is_compared: bool
) -> Request:
    """`fixed` is NaN for each parameter to estimate."""
    check_smoothing(fixed)
    max_beta = check_number(max_beta, "max_beta", 0, 1, ends="[]")
    max_beta = get_namespace(max_beta).asarray(max_beta, fixed.alpha.dtype)
    return Request(
        is_candidate=np.array([name in forms for name in FORMS]),
        is_compared=np.array(is_compared),
        constraints=Constraints(fixed.to_parameters(), max_beta),
        start=start.to_parameters(),
        start_index=start.form_index,
        max_steps=np.int32(check_integer(max_steps, "max_steps", 1)),
    )
