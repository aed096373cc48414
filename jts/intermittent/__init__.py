"""Forecasts of demand that is often zero: Croston, SBA, TSB, ADIDA and IMAPA."""

from jts.intermittent._distribution import HurdleLogNormal
from jts.intermittent._fit import fit
from jts.intermittent._models import Aggregation, Croston

__all__ = ["Aggregation", "Croston", "HurdleLogNormal", "fit"]
