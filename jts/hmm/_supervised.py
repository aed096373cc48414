"""Fitting by counting, where the states are known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

from jts._core.arrays import Tensor, check_number, get_namespace
from jts._core.execution import map_series
from jts._core.fixed import count_free_parameters
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.status import classify_status, warn_statuses
from jts.chain.engine import as_array, as_labels, compute_path_score, read_mask, sum_outer_products
from jts.hmm._discrete import Categorical
from jts.hmm._em import Counts, concatenate_rows, concatenate_steps, maximize
from jts.hmm._gaussian import FullGaussian
from jts.hmm._mixture import Mixture
from jts.hmm._model import HMM, Steps, build_hmm_chain
from jts.hmm._starts import impute_means
from jts.hmm._training_data import (
    build_training_data,
    pair_with_ranks,
    read_fixed,
    read_model_and_data,
)

# Mixtures, and correlated components with missing values, have no closed form, and so iterate.
_EM_STEPS = 100


def fit_supervised(
    model: HMM | Fit[HMM] | int,
    y: Any,
    states: Any,
    *,
    emission: str | None = None,
    components: int | None = None,
    smoothing: float = 0.0,
    mask: ArrayLike | None = None,
    pool: bool = False,
    fixed: Any = None,
    dtype: DTypeLike | None = None,
) -> Fit[HMM]:
    """Maximise the joint likelihood of `y` and `states`, which is the fit's `loglik`.

    A state that never occurs keeps the parameters that it started with.

    >>> fit = jts.hmm.fit_supervised(2, [0, 0, 1, 1, 1], [0, 0, 0, 1, 1], emission="categorical")
    >>> fit.model.transition.round(2).tolist()
    [[0.67, 0.33], [0.0, 1.0]]

    Args:
        model: A model of the right shapes, or a number of states. The zeros in a model's `initial`
            and `transition` are kept.
        y: As for `fit`, and so are `emission`, `components`, `mask`, `pool`, `fixed` and `dtype`.
        states: An integer for each step of `y`.
        smoothing: A count to add to every start, transition and categorical symbol.
    """
    smoothing = check_number(smoothing, "smoothing")
    model, y, lengths = read_model_and_data(model, emission, components, y, mask, pool)
    if lengths is not None:
        if [len(part) for part in states] != lengths.tolist():
            raise ValueError("states must hold sequences of the same lengths as those in y.")
        parts = [as_array(part, "states", is_labels=True) for part in states if len(part)]
        states = get_namespace(parts).concatenate(parts or [np.zeros(1, int)])
    valid_mask = np.ones(y.shape[-2], bool) if mask is None else read_mask(mask, y.shape[-2])
    states = as_labels(states, "states", model.num_states, valid_mask)
    return _fit(model, y, states, lengths, mask, pool, fixed, smoothing, dtype=dtype)


@apply_precision_policy("model", "y")
def _fit(
    model: HMM,
    y: Tensor,
    states: Tensor,
    lengths: np.ndarray | None,
    mask: Any,
    pool: bool,
    fixed: Any,
    smoothing: Any,
    *,
    dtype: Any = None,
) -> Fit[HMM]:
    data = build_training_data(y, lengths, mask, pool, (model, states, fixed, smoothing), states)
    model, fixed_mask = read_fixed(model, fixed)
    fitted, loglik, status = map_series(_estimate_from_counts)(
        **pair_with_ranks(model, fixed_mask),
        y=data.ranked,
        states=(data.states, 1 + data.pooled_axes),
        smoothing=(get_namespace(smoothing).asarray(smoothing, dtype), 0),
    )
    warn_statuses(status, "jts.hmm.fit_supervised")
    zeros = get_namespace(status).zeros_like(status)
    return Fit(
        *(fitted, -loglik, status, zeros + 1, loglik),
        nobs=zeros + data.nobs,
        num_params=zeros + count_free_parameters(model, fixed_mask),
    )


def _estimate_from_counts(
    model: HMM, fixed_mask: HMM, buckets: list[Steps], labels: list[Array], smoothing: Array
) -> tuple[HMM, Array, Array]:
    steps = concatenate_steps(buckets)
    states = jnp.where(steps.valid_mask, concatenate_rows(labels, 0), 0)
    one_hot = jax.nn.one_hot(states, model.num_states, dtype=steps.y.dtype)
    starts = jnp.sum(one_hot * (steps.valid_mask & ~steps.is_linked)[:, None], 0)
    transitions = sum_outer_products(jnp.roll(one_hot, 1, 0), one_hot * steps.is_linked[:, None])
    y, weights = steps.y, one_hot * steps.is_observed[:, None]
    imputed = impute_means(y, steps.is_observed)
    if isinstance(model.emission, Categorical):
        symbols = jnp.arange(model.emission.probs.shape[1], dtype=y.dtype)[:, None]
        y = imputed = jnp.concatenate([y, symbols])
        weights = jnp.concatenate([weights, jnp.full((len(symbols), model.num_states), smoothing)])
    starts = (starts + smoothing) * (model.initial > 0)
    transitions = (transitions + smoothing) * (model.transition > 0)
    counts = Counts(None, starts, transitions, weights=weights)

    def run_m_step(index: Array, model: HMM) -> HMM:
        return maximize(model, fixed_mask, jnp.where(index == 0, imputed, y), counts)

    step_count = _EM_STEPS if isinstance(model.emission, FullGaussian | Mixture) else 2
    is_iterative = jnp.isnan(y).any() | isinstance(model.emission, Mixture)
    model = jax.lax.fori_loop(0, jnp.where(is_iterative, step_count, 1), run_m_step, model)
    chain = build_hmm_chain(model, steps)
    loglik = compute_path_score(chain, states)
    nobs, is_constant = steps.is_observed.sum(), model.emission.collapsed(steps.y)
    is_invalid = (nobs > 0) & ~jnp.isfinite(loglik)
    return model, loglik, classify_status(nobs=nobs, is_invalid=is_invalid, is_constant=is_constant)
