"""Diagnostics, tests, transforms and accuracy measures for series, with NaN as missing."""

from jts.stats._accuracy import (
    bias,
    coverage,
    crps,
    mae,
    mase,
    pinball_loss,
    rmse,
    rmsse,
    smape,
    wape,
)
from jts.stats._box_cox import box_cox, box_cox_lambda, inverse_box_cox
from jts.stats._correlogram import Correlogram, acf, ccf, correlogram, pacf
from jts.stats._difference import difference, undifference
from jts.stats._fourier import fourier
from jts.stats._interpolate import interpolate
from jts.stats._kpss import kpss, ndiffs
from jts.stats._mstl import MSTLDecomposition, mstl
from jts.stats._normality import jarque_bera, shapiro_wilk
from jts.stats._portmanteau import box_pierce, ljung_box
from jts.stats._prewhiten import prewhiten
from jts.stats._result import TestResult
from jts.stats._seasonal import Decomposition, nsdiffs, seasonal_strength, stl
from jts.stats._unit_root import adf, phillips_perron

__all__ = [
    "Correlogram",
    "Decomposition",
    "MSTLDecomposition",
    "TestResult",
    "acf",
    "adf",
    "bias",
    "box_cox",
    "box_cox_lambda",
    "box_pierce",
    "ccf",
    "correlogram",
    "coverage",
    "crps",
    "difference",
    "fourier",
    "interpolate",
    "inverse_box_cox",
    "jarque_bera",
    "kpss",
    "ljung_box",
    "mae",
    "mase",
    "mstl",
    "ndiffs",
    "nsdiffs",
    "pacf",
    "phillips_perron",
    "pinball_loss",
    "prewhiten",
    "rmse",
    "rmsse",
    "seasonal_strength",
    "shapiro_wilk",
    "smape",
    "stl",
    "undifference",
    "wape",
]
