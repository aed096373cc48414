"""What other packages use of `jts.sarima`: the likelihood of a regression with SARIMA errors."""

from jts.sarima._estimate import (
    FixedVariance,
    Problem,
    build_estimate,
    build_problem,
    compute_loss,
    find_folds,
    to_free,
    to_terms,
)
from jts.sarima._fit import build_blank_model
from jts.sarima._given_order import build_model, is_invertible
from jts.sarima._likelihood import compute_series_loglik
from jts.sarima._options import build_default_optimizer
from jts.sarima._resolution import check_resolution
from jts.sarima._series import align_for_model, compute_row_weights, pack_data
from jts.sarima._starts import build_starts
from jts.sarima._terms import Order, check_orders, get_lag_terms, get_widths
from jts.sarima._whiten import build_route

__all__ = [
    "FixedVariance",
    "Order",
    "Problem",
    "align_for_model",
    "build_blank_model",
    "build_default_optimizer",
    "build_estimate",
    "build_model",
    "build_problem",
    "build_route",
    "build_starts",
    "check_orders",
    "check_resolution",
    "compute_loss",
    "compute_row_weights",
    "compute_series_loglik",
    "find_folds",
    "get_lag_terms",
    "get_widths",
    "is_invertible",
    "pack_data",
    "to_free",
    "to_terms",
]
