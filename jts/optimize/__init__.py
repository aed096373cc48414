"""The fitting driver, and the Optax transformations that it uses by default."""

from jts._core.constraints import (
    Constraint,
    covariance,
    interval,
    invertible,
    positive,
    simplex,
    stationary,
)
from jts._core.parameters import parameter
from jts.optimize._driver import minimize
from jts.optimize._fit import fit
from jts.optimize._least_squares import LeastSquaresFit, least_squares
from jts.optimize._levenberg_marquardt import LevenbergMarquardtState, levenberg_marquardt
from jts.optimize._line_search import LineSearchState, line_search
from jts.optimize._minimize import Minimum
from jts.optimize._orthant import owlqn
from jts.optimize._quasi_newton import bfgs, lbfgs, scale_by_bfgs
from jts.optimize._uncertainty import Uncertainty, estimate_uncertainty

__all__ = [
    "Constraint",
    "LeastSquaresFit",
    "LevenbergMarquardtState",
    "LineSearchState",
    "Minimum",
    "Uncertainty",
    "bfgs",
    "covariance",
    "estimate_uncertainty",
    "fit",
    "interval",
    "invertible",
    "lbfgs",
    "least_squares",
    "levenberg_marquardt",
    "line_search",
    "minimize",
    "owlqn",
    "parameter",
    "positive",
    "scale_by_bfgs",
    "simplex",
    "stationary",
]
