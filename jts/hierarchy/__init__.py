"""Forecasts of series and of their totals that add up."""

from jts.hierarchy._reconcile import reconcile

__all__ = ["reconcile"]
