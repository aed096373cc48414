"""Three short series of each kind, and the smallest models that take them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jts
from jts import dlm, hmm, kalman, narx, sarima
from jts.kalman.engine import GaplessStateSpace

STEPS, HORIZON = 20, 2
_rng = np.random.default_rng(0)
_time = np.arange(STEPS)
_sizes = np.array([0.8, 1.0, 1.3])


def draw_normal(*shape):
    return _rng.normal(size=(3, *shape))


def insert_gap(values):
    values = values.copy()
    values[:, STEPS // 2] = np.nan
    return values


def vary_by_series(value):
    """A parameter that differs from series to series."""
    return np.multiply.outer(_sizes, value)


def make_key():
    return {"key": jax.random.key(0)}


X, X_FUTURE = draw_normal(STEPS, 1), draw_normal(HORIZON, 1)
COMPLETE = 10 + 0.7 * draw_normal(STEPS).cumsum(1) + draw_normal(STEPS)
Y = insert_gap(COMPLETE)
SEASONS = np.exp((COMPLETE + 4 * np.sin(np.pi / 2 * _time) + _time) / 10)
COLUMN = Y[..., None]
OTHER = COMPLETE + draw_normal(STEPS)

SARIMA = sarima.SARIMA(
    vary_by_series([0.5]),
    vary_by_series([0.3]),
    mean=vary_by_series(10.0),
    beta=vary_by_series([0.2]),
    sigma2=vary_by_series(1.0),
)
ETS = jts.ets.ETS(
    "MAdM",
    alpha=vary_by_series(0.4),
    beta=vary_by_series(0.1),
    gamma=vary_by_series(0.2),
    phi=vary_by_series(0.7),
    initial_level=vary_by_series(10.0),
    initial_slope=vary_by_series(0.1),
    initial_season=vary_by_series([0.9, 1.0, 1.1]),
    coef=vary_by_series([0.2]),
    sigma2=vary_by_series(0.04),
)
STATE_SPACE = kalman.StateSpace(
    vary_by_series([[0.7, 0.2], [0.0, 0.5]]),
    vary_by_series([[1.0, 0.2], [0.2, 0.5]]),
    vary_by_series([[1.0, 0.5]]),
    vary_by_series([[0.6]]),
)
GAPLESS_STATE_SPACE = GaplessStateSpace(**vars(STATE_SPACE))
KNOWN_START = dataclasses.replace(STATE_SPACE, initial_cov=vary_by_series(np.eye(2)))
NONLINEAR = jts.nonlinear.StateSpace(
    jnp.tanh,
    vary_by_series([[0.5]]),
    jnp.sinh,
    vary_by_series([[40.0]]),
    vary_by_series([0.5]),
    vary_by_series([[1.0]]),
)
DLM = dlm.Level(vary_by_series(0.5)) + dlm.Noise(vary_by_series(1.0))

STATES = np.tile(_time // 5 % 2, (3, 1))
EMITTED = insert_gap(4.0 * STATES + draw_normal(STEPS))[..., None]
HMM = hmm.HMM(
    np.tile([0.6, 0.4], (3, 1)),
    np.tile([[0.8, 0.2], [0.3, 0.7]], (3, 1, 1)),
    hmm.Gaussian(vary_by_series([[0.5], [3.0]]), vary_by_series([[1.0], [2.0]])),
)

SCORES, TRANSITIONS, LABELS = draw_normal(6, 3), draw_normal(3, 3), _rng.integers(3, size=(3, 6))
TOKENS = [[["w=the"], ["w=dog"]], [["w=a"], ["w=cat"], ["w=ran"]]]
TAGS = [["B-NP", "I-NP"], ["B-NP", "I-NP", "O"]]

DESIGN = np.concatenate([np.ones_like(X), X], -1)
NARX = narx.NARX(
    narx.MLP((draw_normal(2, 2), draw_normal(1, 2) / 2), (draw_normal(2), draw_normal(1))),
    *(
        vary_by_series([10.0]),
        vary_by_series([2.0]),
        vary_by_series([0.1]),
        vary_by_series([1.0]),
        vary_by_series([0.5]),
    ),
    y_lags=(1,),
    x_lags=(0,),
)
DRIVEN = X + 0.6 * np.roll(X, 1, 1) + 0.2 * COLUMN
SEQUENCES = draw_normal(5, 2)


def build_local_level(params):
    return kalman.StateSpace([[1.0]], [[jnp.exp(params["level"])]], [[1.0]], [[1.0]])


def compute_errors(model, y):
    return jnp.exp(model["level"]) - y


def compute_mean_square(model, y):
    return jnp.mean(compute_errors(model, y) ** 2)


def fit_regression():
    fit = jts.linear.fit(DESIGN, Y)
    return {"fit": fit[0]}
