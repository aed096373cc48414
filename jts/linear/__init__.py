"""Linear equations, linear regression and basis functions."""

from jts.linear._basis import basis, polynomial, radial
from jts.linear._fit import Regression, fit
from jts.linear._predict import predict, predict_interval
from jts.linear._solve import Kind, Solution, solve

__all__ = [
    "Kind",
    "Regression",
    "Solution",
    "basis",
    "fit",
    "polynomial",
    "predict",
    "predict_interval",
    "radial",
    "solve",
]
