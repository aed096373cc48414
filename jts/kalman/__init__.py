"""Linear Gaussian state-space models, with exact diffuse starts and missing values."""

from jts.kalman._disturbances import Disturbance, Disturbances, smooth_disturbances
from jts.kalman._filter import Filtered, FilterState, filter, step
from jts.kalman._fit import fit
from jts.kalman._forecast import forecast
from jts.kalman._likelihood import loglik
from jts.kalman._model import StateSpace
from jts.kalman._simulate import Simulation, sample_states, simulate
from jts.kalman._smooth import Smoothed, smooth

__all__ = [
    "Disturbance",
    "Disturbances",
    "FilterState",
    "Filtered",
    "Simulation",
    "Smoothed",
    "StateSpace",
    "filter",
    "fit",
    "forecast",
    "loglik",
    "sample_states",
    "simulate",
    "smooth",
    "smooth_disturbances",
    "step",
]
