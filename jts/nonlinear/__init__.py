"""Nonlinear state-space models: extended, unscented, iterated and particle filters."""

from jts.nonlinear._gaussian import Filtered
from jts.nonlinear._inference import filter, forecast, loglik, simulate, smooth
from jts.nonlinear._methods import Extended, Particle, Unscented
from jts.nonlinear._model import StateSpace
from jts.nonlinear._particle import ParticleFiltered

__all__ = [
    "Extended",
    "Filtered",
    "Particle",
    "ParticleFiltered",
    "StateSpace",
    "Unscented",
    "filter",
    "forecast",
    "loglik",
    "simulate",
    "smooth",
]
