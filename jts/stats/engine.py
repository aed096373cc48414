"""What other packages use of `jts.stats`, beyond its exports."""

from jts.stats._accuracy import compute_pinball_loss
from jts.stats._box_cox import choose_box_cox
from jts.stats._correlation import compute_autocorrelations
from jts.stats._interpolate import interpolate_linearly
from jts.stats._mstl import check_periods, decompose_seasons, find_usable_periods
from jts.stats._result import build_test_result, evaluate_polynomial

__all__ = [
    "build_test_result",
    "check_periods",
    "choose_box_cox",
    "compute_autocorrelations",
    "compute_pinball_loss",
    "decompose_seasons",
    "evaluate_polynomial",
    "find_usable_periods",
    "interpolate_linearly",
]
