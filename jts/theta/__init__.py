"""The standard, optimised and dynamic Theta models (Fiorucci et al. 2016)."""

from jts.theta._fit import fit
from jts.theta._model import Theta

__all__ = ["Theta", "fit"]
