"""Time-invariant models, whose covariance converges. From then on the gain is constant.

`mean_filter` is the filter with a constant gain. The `likelihood` runs it from the first step, at
the covariance from `riccati`. The filter and the smoother switch to it wherever the covariance has
converged (`segments`, driven by `schedule`).
"""

from jts.kalman._steady_state.likelihood import can_try_steady_loglik, record_steady_loglik
from jts.kalman._steady_state.schedule import can_segment, filter_segments, smooth_segments

__all__ = [
    "can_segment",
    "can_try_steady_loglik",
    "filter_segments",
    "record_steady_loglik",
    "smooth_segments",
]
