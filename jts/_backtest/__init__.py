"""Rolling-origin evaluation of any pair of fit and forecast functions."""

from jts._backtest._run import Backtest, backtest, run_backtest
from jts._backtest._schedule import read_refit_interval

__all__ = ["Backtest", "backtest", "read_refit_interval", "run_backtest"]
