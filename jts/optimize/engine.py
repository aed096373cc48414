"""What other packages use of the fitting driver, beyond the exports of `jts.optimize`."""

from jts.optimize._bounded import bounded_gauss_newton
from jts.optimize._driver import find_minimum, fit_model
from jts.optimize._fit import SplitModel, add_likelihood, fit_series, map_models
from jts.optimize._free import from_free, merge_start, restore_fixed, to_free
from jts.optimize._gauss_newton import (
    Moments,
    Solution,
    SumOfSquares,
    accumulate_moments,
    solve_least_squares,
)
from jts.optimize._implicit import differentiate_minimum, guard_derivatives
from jts.optimize._least_squares import compute_noise_std
from jts.optimize._local import get_local_coordinates, move_parameters
from jts.optimize._minimize import run_search, run_search_on_host
from jts.optimize._train import train
from jts.optimize._train_log import Training
from jts.optimize._train_validation import evaluate
from jts.optimize._wrappers import compute_update, initialize_state

__all__ = [
    "Moments",
    "Solution",
    "SplitModel",
    "SumOfSquares",
    "Training",
    "accumulate_moments",
    "add_likelihood",
    "bounded_gauss_newton",
    "compute_noise_std",
    "compute_update",
    "differentiate_minimum",
    "evaluate",
    "find_minimum",
    "fit_model",
    "fit_series",
    "from_free",
    "get_local_coordinates",
    "guard_derivatives",
    "initialize_state",
    "map_models",
    "merge_start",
    "move_parameters",
    "restore_fixed",
    "run_search",
    "run_search_on_host",
    "solve_least_squares",
    "to_free",
    "train",
]
