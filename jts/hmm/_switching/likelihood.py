"""One series of a switching regression as a chain.

In the mean form a step's density depends on the last `lags + 1` states. Each such *history* is a
label of the chain, with the current state as its most significant digit. In the intercept form a
history is one state.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor
from jts.chain.engine import Chain, build_chain
from jts.hmm._emissions import safe_log
from jts.hmm._model import Steps

_LOG_2PI = math.log(2 * math.pi)


class Parameters(eqx.Module):
    """A model as the kernels take it.

    Attributes:
        table: For each state, its constant, `lags` autoregressive coefficients, the coefficients
            of the regressors, and its variance.
    """

    transition: Float[Tensor, "states states"]
    table: Float[Tensor, "states columns"]
    initial: Float[Tensor, "states"] | None
    lags: int = eqx.field(static=True)
    is_mean_form: bool = eqx.field(static=True)

    @property
    def ar(self) -> Float[Tensor, "states lags"]:
        return self.table[:, 1 : 1 + self.lags]

    @property
    def coef(self) -> Float[Tensor, "states k"]:
        return self.table[:, 1 + self.lags : -1]

    @property
    def variance(self) -> Float[Tensor, "states"]:
        return self.table[:, -1]

    @property
    def depth(self) -> int:
        """How many earlier states a history holds."""
        return self.lags * self.is_mean_form

    @property
    def histories_per_state(self) -> int:
        return len(self.table) ** self.depth

    def repeat_states(self, values: Tensor, axis: int = 0) -> Array:
        """For each history, the entry of its current state."""
        return jnp.repeat(values, self.histories_per_state, axis)

    def select_by_history(self, values: Float[Array, "states n"]) -> Array:
        """`(histories, depth + 1, n)`: the row of each state in each history, newest first."""
        count = len(self.table)
        digits = np.indices((count,) * (self.depth + 1)).reshape(self.depth + 1, -1).T
        # Unlike that of a gather, the gradient of this selection can be compiled inline.
        return jnp.where(np.eye(count, dtype=bool)[digits][..., None], values, 0).sum(2)

    def compute_levels(self, x: Float[Array, "*steps k"]) -> Float[Array, "*steps states"]:
        """Each state's constant plus its regression on `x`."""
        return self.table[:, 0] + jnp.sum(x[..., None, :] * self.coef, -1)


class Design(NamedTuple):
    """The data of one row of steps, which may hold several sequences.

    Attributes:
        variables: `y` at lags 0 to `lags`, a row of ones, and `x` at lags 0 to `depth`. A missing
            value is 0.
        run_length: How many consecutive steps, ending at each, can serve as lags.
        is_predictable: Whether a step's lags and regressors are all observed.
        is_counted: Whether its `y` is too, so that the likelihood counts it.
        is_invalid: Whether any value is infinite.
    """

    variables: Float[Array, "variables time"]
    run_length: Int[Array, "time"]
    is_predictable: Bool[Array, "time"]
    is_counted: Bool[Array, "time"]
    valid_mask: Bool[Array, "time"]
    is_linked: Bool[Array, "time"]
    is_invalid: Bool[Array, ""]


def build_design(params: Parameters, steps: Steps) -> Design:
    """`steps.y` holds `y` in its first column, and `x` in the others."""
    values = jnp.where(steps.is_observed, steps.y.T, jnp.nan)
    is_finite = jnp.isfinite(values)
    has_y, has_x = is_finite[0], is_finite[1:].all(0)

    def count_step(carry: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (run_length, has_started), (is_usable, is_observed, is_linked) = carry, step
        lag_count = jnp.where(is_linked, run_length, 0)
        run_length = jnp.where(is_usable, lag_count + 1, 0)
        is_linked &= has_started  # Leading NaN is padding, so `initial` applies after it.
        return (run_length, is_linked | is_observed), (lag_count, run_length, is_linked)

    inputs = has_y & has_x if params.is_mean_form else has_y, has_y, steps.is_linked
    first = jnp.int32(0), jnp.array(False)
    lag_count, run_length, is_linked = jax.lax.scan(count_step, first, inputs)[1]
    finite = jnp.where(is_finite, values, 0)
    variables = [
        *(jnp.roll(finite[:1], lag, 1) for lag in range(params.lags + 1)),
        jnp.ones_like(finite[:1]),
        *(jnp.roll(finite[1:], lag, 1) for lag in range(params.depth + 1)),
    ]
    is_predictable = (lag_count >= params.lags) & has_x
    masks = is_predictable, is_predictable & has_y, steps.valid_mask, is_linked
    return Design(jnp.concatenate(variables), run_length, *masks, jnp.isinf(values).any())


def compute_residual_weights(params: Parameters) -> Float[Array, "histories variables"]:
    """The linear combination of `Design.variables` that is the residual under each history."""
    ones = jnp.ones_like(params.table[:, :1])
    polynomial = params.repeat_states(jnp.concatenate([ones, -params.ar], 1))
    regression = jnp.concatenate([params.table[:, :1], params.coef], 1)
    terms = -params.select_by_history(regression) * polynomial[:, : params.depth + 1, None]
    return jnp.concatenate(
        [polynomial, terms[:, :, :1].sum(1), terms[:, :, 1:].reshape(len(terms), -1)], 1
    )


def compute_residuals(params: Parameters, design: Design) -> Float[Array, "histories time"]:
    """Their values at steps that are not counted are finite, and have no other meaning."""
    weights = compute_residual_weights(params)
    return sum(weights[:, i, None] * row for i, row in enumerate(design.variables))  # type: ignore[return-value]


def compute_initial(params: Parameters) -> Float[Array, "states"]:
    """The probability of each state at the first step."""
    if params.initial is not None:
        return params.initial
    # The small addition makes every chain irreducible, so that the solution is unique.
    return _solve_stationary(params.transition + jnp.finfo(params.transition.dtype).eps ** 2)


def _solve_stationary(transition: Array) -> Array:
    """State reduction (Grassmann, Taksar & Heyman 1985), which subtracts nothing."""
    if len(transition) == 1:
        return jnp.ones_like(transition[0])
    entering, leaving = transition[:-1, -1], transition[-1, :-1]
    others = _solve_stationary(transition[:-1, :-1] + entering[:, None] * leaving / leaving.sum())
    weights = jnp.append(others * leaving.sum(), jnp.sum(others * entering))
    return weights / weights.sum()


def expand_transition(params: Parameters) -> Float[Array, "histories histories"]:
    """A history is followed by those that drop its oldest state and add a new one."""
    labels = np.arange(len(params.table) * params.histories_per_state)
    overlaps = labels[:, None] // len(params.table) == labels % params.histories_per_state
    return jnp.where(overlaps, params.repeat_states(params.repeat_states(params.transition), 1), 0)


def build_switching_chain(params: Parameters, design: Design, constrained: bool = True) -> Chain:
    """The chain whose log partition is the log-likelihood, given the first `lags` values.

    No counted step depends on a state before the first. Those are 0 if `constrained`, so that a
    path of states has one path of histories. Otherwise they are uniform, so that every history is
    reachable and the recursion need not track which are.
    """
    variance, count = params.repeat_states(params.variance)[:, None], params.histories_per_state
    constant = (jnp.log(variance) + _LOG_2PI) / 2
    scores = compute_residuals(params, design) ** 2 * (-0.5 / variance) - constant
    scores = jnp.where(design.is_counted, scores, 0).T + jnp.where(design.is_invalid, jnp.nan, 0)
    presample = np.arange(count) == 0 if constrained else np.full(count, 1 / count)
    start = jnp.outer(compute_initial(params), jnp.asarray(presample, scores.dtype)).ravel()
    transitions = safe_log(expand_transition(params))
    masks = design.valid_mask, design.is_linked
    return build_chain(scores, transitions, *masks, start=safe_log(start), constrained=constrained)


def reduce_histories(params: Parameters, values: Array) -> Array:
    """Labels or `(time, histories)` probabilities, as those of the current state."""
    if jnp.issubdtype(values.dtype, jnp.integer):
        return values // params.histories_per_state
    if values.ndim == 1:
        return values
    return values.reshape(len(values), len(params.table), -1).sum(2)
