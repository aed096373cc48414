"""Forecasts of series with several seasons, by MSTL and any model of what the seasons leave."""

from jts.mstl._fit import fit
from jts.mstl._model import MSTL, Shifted

__all__ = ["MSTL", "Shifted", "fit"]
