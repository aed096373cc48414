"""Forecasts of the observations."""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, check_integer, is_traced, safe_sqrt
from jts._core.execution import map_series
from jts._core.forecast import Forecast
from jts._core.lengths import round_up_horizon
from jts._core.precision import apply_precision_policy
from jts._core.series import pad_right
from jts.kalman._backward import SavedUpdate, SmootherState, filter_and_save, smooth_step
from jts.kalman._filter import STATE_RANKS, FilterState, run_filter
from jts.kalman._forward import run_forward
from jts.kalman._inputs import check_data, check_inputs, check_model, check_parallel
from jts.kalman._model import StateSpace, get_varying_lengths
from jts.kalman._panel import KalmanPanel, build_panel
from jts.kalman._records import compute_marginals, record_nothing, record_prediction
from jts.kalman._recursion import Belief, predict, update
from jts.kalman._start import build_initial_belief, detect_vague_start
from jts.kalman._steady_state import can_segment
from jts.kalman._system import Step, build_system
from jts.kalman._unknowns import resolve_unknowns


@apply_precision_policy("model", "y", "x", "x_future")
def forecast(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    horizon: int,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    x_future: Float[Tensor, "*batch horizon k"] | None = None,
    mask: Bool[Tensor, "*batch time"] | None = None,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """The distribution of each of the next observations, with shape `(..., horizon, p)`.

    Matrices that vary must reach `horizon` steps past the data. For the states' forecasts, `filter`
    the data with NaN appended. For joint ones, `sample_states` likewise.

    >>> model = jts.kalman.StateSpace([[1.0]], [[1.0]], [[1.0]], [[0.0]])
    >>> jts.kalman.forecast(model, [1.0, 4.0], 3).variance[:, 0].round(6)
    array([1., 2., 3.])
    """
    horizon = check_integer(horizon, "horizon", 1)
    y, x, mask = check_data(model, y, x, mask)
    check_model(model, y.shape[-2] + horizon)
    x_future = check_inputs(model, x_future, horizon, "x_future")
    panel, steps = build_panel(model, y, x, mask), horizon
    parallel = check_parallel(None, y)
    if not is_traced(panel, x_future):
        lengths = get_varying_lengths(model).values()
        steps = min([round_up_horizon(horizon), *(length - y.shape[-2] for length in lengths)])
        x_future = None if x_future is None else pad_right(x_future, steps, axis=-2, fill=0)
        if not (lengths or can_segment(panel)):
            panel = panel.pad_to_bucket()
    state = run_filter(panel, record_nothing, parallel)["state"]
    mean, variance = map_series(_forecast_series, horizon=steps)(
        model=(model, "model"), y=(state, STATE_RANKS), x_future=(x_future, 2)
    )
    return Forecast.normal(mean[..., :horizon, :], variance[..., :horizon, :])


def _forecast_series(
    model: StateSpace, state: FilterState, x: Tensor, *, horizon: int
) -> tuple[Tensor, Tensor]:
    missing = jnp.full((horizon, model.num_observed, 1), jnp.nan, state.loglik.dtype)
    system = build_system(model, missing, x, None, state.time)
    records = run_forward(state.belief, system, record_prediction).records
    return records.per_series["prediction"][..., 0], records.shared["prediction_variance"]


def sample_future(
    panel: KalmanPanel, normals: Float[Array, "horizon paths"]
) -> Float[Array, "horizon paths"]:
    """Joint draws of the last `horizon` steps of one univariate series, given those before them.

    A step whose variance is infinite is NaN.
    """
    model, (horizon, paths), steps = panel.model, normals.shape, panel.steps - len(normals)
    history = build_system(model, panel.y[:steps], None, panel.mask[:steps])
    future = build_system(model, jnp.zeros((horizon, 1, paths), normals.dtype), None, None, steps)
    start = build_initial_belief(model, history, detect_vague_start(model) is not False)
    columns, cov, unknowns = run_forward(start, history).belief

    def repeat_means(matrix: Array) -> Array:
        return jnp.concatenate([matrix[:, :-1], matrix[:, -1:].repeat(paths, 1)], 1)

    def sample_step(belief: Belief, step: Step, normal: Array) -> tuple[Belief, Array]:
        means, variance = compute_marginals(belief, step.observation)
        noise = safe_sqrt(variance + step.observation_cov[0]) * normal
        y = jnp.where(jnp.isinf(variance), jnp.nan, means + step.observation_offset + noise)
        step = step._replace(y=y)
        return predict(update(belief, step).posterior, step), y[0]

    unknowns = unknowns._replace(triangle=repeat_means(unknowns.triangle))
    return future.scan(sample_step, Belief(repeat_means(columns), cov, unknowns), normals)[1]


def compute_future_covariances(panel: KalmanPanel, horizon: int) -> Float[Array, "horizon past"]:
    """The covariance of each of the last `horizon` signals with those before them, given the data.

    A signal is `observation @ state`, of one univariate series. Its last steps must be missing.
    """
    belief, system = panel.build_start()
    updates, unknowns = filter_and_save(belief, system)
    size = len(unknowns.precision)

    def replace_means(columns: Array) -> Array:
        return jnp.pad(columns[:, :size], ((0, 0), (0, horizon)))

    # A unit gradient at one signal moves each smoothed mean by its covariance with that signal.
    def run_step(later: SmootherState, step: Step, saved: SavedUpdate, time: Array) -> tuple:
        row = jnp.nan_to_num(step.observation)
        unit = row.T * jnp.pad(time == jnp.arange(panel.steps)[-horizon:], (size, 0))
        saved = SavedUpdate(
            replace_means(saved.columns), saved.gain, replace_means(saved.innovations)
        )
        earlier, smoothed = smooth_step(later, step, saved, unknowns, row)
        root = resolve_unknowns(unknowns, smoothed.columns[:, : size + 1])[1]
        earlier = earlier._replace(gradient=earlier.gradient + unit)
        return earlier, (smoothed.columns[0, size:], root[0])

    last = SmootherState(jnp.zeros_like(replace_means(belief.columns)), jnp.zeros_like(belief.cov))
    covs, roots = system.scan(run_step, last, updates, jnp.arange(panel.steps), reverse=True)[1]
    shared = jnp.sum(roots[-horizon:, None] * roots[:-horizon], -1)
    return covs[:-horizon].T + shared
