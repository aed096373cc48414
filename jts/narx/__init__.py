"""Nonlinear autoregressive networks with exogenous inputs, for system identification."""

from jts.narx._assemble import AutoFit
from jts.narx._auto import auto
from jts.narx._fields import MLP
from jts.narx._fit import fit
from jts.narx._forecast import forecast
from jts.narx._model import NARX
from jts.narx._predict import predict, simulate
from jts.narx._train import NARXFit

__all__ = ["MLP", "NARX", "AutoFit", "NARXFit", "auto", "fit", "forecast", "predict", "simulate"]
