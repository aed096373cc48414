"""What other packages may use of `jts.kalman`, beyond its exports.

A nonlinear filter needs `predict`, `update` and `smooth_step`, with a `Step` that holds its
linearisation. A linear model passes a `KalmanPanel` to the functions that run a whole series.
"""

from jts.kalman._algebra import (
    factorize_cov,
    get_diagonal,
    get_rounding_tolerance,
    matmul,
    symmetrize,
)
from jts.kalman._backward import build_final_state, save_update, smooth_step
from jts.kalman._bands import MIN_BANDED_STATES, BandedStateSpace, Bands
from jts.kalman._disturbances import smooth_panel_disturbances
from jts.kalman._filter import compute_innovations
from jts.kalman._forecast import compute_future_covariances, sample_future
from jts.kalman._forward import Score, score_update
from jts.kalman._inputs import check_table
from jts.kalman._likelihood import compute_general_loglik, compute_score, compute_traced_loglik
from jts.kalman._linearized import filter_linearized
from jts.kalman._model import GaplessStateSpace, resize_model
from jts.kalman._panel import KalmanPanel
from jts.kalman._records import record_innovations, record_prediction
from jts.kalman._recursion import Belief, Update, build_belief, predict, update
from jts.kalman._simulate import sample_state_errors
from jts.kalman._smooth import smooth_components
from jts.kalman._start import compute_stationary_moments
from jts.kalman._steady_state import can_segment
from jts.kalman._steady_state.likelihood import MIN_STEADY_STEPS
from jts.kalman._system import Step
