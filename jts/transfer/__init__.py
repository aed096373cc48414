"""Rational transfer functions with SARIMA noise (Box & Jenkins), by exact maximum likelihood."""

from jts.transfer._filters import RationalFilter
from jts.transfer._fit import fit
from jts.transfer._likelihood import estimate_uncertainty, loglik
from jts.transfer._model import TransferModel
from jts.transfer._responses import gain, impulse_response, step_response

__all__ = [
    "RationalFilter",
    "TransferModel",
    "estimate_uncertainty",
    "fit",
    "gain",
    "impulse_response",
    "loglik",
    "step_response",
]
