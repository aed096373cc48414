"""Likelihood, decoding and posteriors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, check_flag, check_integer, check_key, get_namespace, is_traced
from jts._core.execution import (
    choose_devices,
    get_batch_shape,
    is_accelerator,
    is_off_host,
    map_series,
)
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit, get_model
from jts._core.status import Status, warn_statuses
from jts.chain import Path, engine
from jts.hmm._model import (
    HMM,
    Steps,
    as_hmm,
    build_hmm_chain,
    get_ranks,
    get_step_ranks,
    has_forbidden_transition,
    read_observations,
)
from jts.hmm._switching.inputs import read_regression_data
from jts.hmm._switching.likelihood import build_design, build_switching_chain, reduce_histories
from jts.hmm._switching.model import SwitchingRegression, pack_parameters

Model = HMM | SwitchingRegression | Fit


def loglik(
    model: Model,
    y: Any,
    *,
    x: Any = None,
    mask: ArrayLike | None = None,
    per_step: bool = False,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch"]:
    """The log-likelihood of each series.

    Args:
        model: An `HMM` or a `SwitchingRegression`.
        y: `(..., time, k)`, `(time,)`, or a list of sequences of any lengths. NaN is an
            unobserved step. A switching regression also takes `(..., time)`.
        x: The regressors of a switching regression, `(..., time, k)` or a list.
        mask: `(..., time)`, False at padding, which is skipped.
        per_step: Return each step's log-probability given the steps before it, as `(..., time)`.
        dtype: `float32` to compute in single precision.
    """
    if check_flag(per_step, "per_step"):
        return _run_query("loglik", _compute_loglik_terms, model, y, x, mask, dtype)[0]
    return _run_query("loglik", _compute_loglik, model, y, x, mask, dtype)[1]


def decode(
    model: Model,
    y: Any,
    *,
    x: Any = None,
    mask: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Path:
    """The most probable states, and their joint log-probability with `y`. See `loglik`."""
    return Path(*_run_query("decode", engine.decode_best, model, y, x, mask, dtype))


def marginals(
    model: Model,
    y: Any,
    *,
    x: Any = None,
    mask: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch time states"]:
    """The probability of each state at each step, given the whole series. See `loglik`."""
    return _run_query("marginals", _compute_marginals, model, y, x, mask, dtype)[0]


def filter(
    model: Model,
    y: Any,
    *,
    x: Any = None,
    mask: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch time states"]:
    """The probability of each state at each step, given the series so far. See `loglik`."""
    return _run_query("filter", _compute_filtered, model, y, x, mask, dtype)[0]


def sample_states(
    model: Model,
    y: Any,
    *,
    key: PRNGKeyArray,
    paths: int | None = None,
    x: Any = None,
    mask: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Int[Tensor, "*batch time"]:
    """Draw a path of states from the posterior or, on a new first axis, `paths`. See `loglik`."""
    sampler = _StateSampler(1 if paths is None else check_integer(paths, "paths", 1))
    draws, _ = _run_query("sample_states", sampler, model, y, x, mask, dtype, check_key(key))
    return jax.tree.map(
        lambda x: x[..., 0] if paths is None else get_namespace(x).moveaxis(x, -1, 0), draws
    )


def _compute_loglik(chain: engine.Chain) -> tuple[None, Array]:
    return None, engine.compute_log_partition(chain)


def _compute_loglik_terms(chain: engine.Chain) -> tuple[Array, Array]:
    terms = engine.compute_log_increments(chain)
    return terms, terms.sum()


def _compute_marginals(chain: engine.Chain) -> tuple[Array, Array]:
    return _with_check(engine.compute_marginals(chain))


def _compute_filtered(chain: engine.Chain) -> tuple[Array, Array]:
    return _with_check(engine.compute_filtered(chain))


@dataclasses.dataclass(frozen=True)
class _StateSampler:
    """A kernel that is equal for equal counts, so that compilations are cached."""

    count: int

    def __call__(self, chain: engine.Chain, bits: Array) -> tuple[Array, Array]:
        states = engine.sample_labels(chain, bits, self.count)
        return states.T, jnp.where(states[0, 0] < 0, jnp.nan, 0)


def _with_check(probabilities: Array) -> tuple[Array, Array]:
    return probabilities, jnp.log(probabilities.sum(1).min())


_WINDOW_QUERIES: dict[Any, Any] = {
    _compute_loglik: engine.sum_window,
    _compute_marginals: engine.smooth_window,
    engine.decode_best: engine.decode_window,
}


def read_model(model: Any, x: Any) -> Any:
    if isinstance(get_model(model), SwitchingRegression):
        return get_model(model)
    model = as_hmm(model)
    if x is not None:
        raise ValueError("x goes with a SwitchingRegression. An HMM has no regressors.")
    return model


def _run_query(
    name: str,
    kernel: Callable[..., Any],
    model: Any,
    y: Any,
    x: Any,
    mask: Any,
    dtype: Any,
    key: Any = None,
) -> tuple[Any, Tensor]:
    """`kernel` returns a result for each step, and a scalar that is finite on success."""
    if isinstance(model := read_model(model, x), SwitchingRegression):
        y, lengths, _ = read_regression_data(y, x, mask, model)
    else:
        y, lengths = read_observations(y, model.emission.size, mask)
    mask = None if mask is None else engine.read_mask(mask, y.shape[-2])
    if lengths is None:
        per_step, scalar = _run_on_array(model, y, mask, kernel, key, dtype=dtype)
    else:
        per_step, scalar = _run_on_sequences(model, y, lengths, kernel, key, dtype=dtype)
    if not is_traced(scalar):
        # A likelihood of zero is a valid result, but its posterior is undefined.
        failed = np.isnan(scalar) if name == "loglik" else ~np.isfinite(np.asarray(scalar))
        warn_statuses(failed * Status.INVALID, f"jts.hmm.{name}")
    return per_step, scalar


@apply_precision_policy("model", "y")
def _run_on_array(
    model: HMM, y: Tensor, mask: Any, kernel: Any, key: Any, *, dtype: Any = None
) -> tuple[Any, Tensor]:
    query, result = _WINDOW_QUERIES.get(kernel), None
    if query is not None and mask is None and _can_use_windows(model, y):
        result = engine.run_in_windows(query, _build_window_chain, model, y)
    return result or _run(model, y, mask, kernel, key)


@apply_precision_policy("model", "y")
def _run_on_sequences(
    model: HMM, y: Tensor, lengths: np.ndarray, kernel: Any, key: Any, *, dtype: Any = None
) -> tuple[Any, Tensor]:
    if get_batch_shape(model=(model, get_ranks(model))):
        raise ValueError("A batch of models needs y as one array, with mask=, not as a list.")
    sequences, scalars, order = [None] * len(lengths), [], []
    for i, (members, indices, valid_mask) in enumerate(engine.group_by_length(lengths)):
        group_key = None if key is None else jax.random.fold_in(key, i)
        per_step, scalar = _run(model, y[indices], valid_mask, kernel, group_key)
        for member, row in zip(members, () if per_step is None else per_step, strict=False):
            sequences[member] = row[: lengths[member]]
        scalars.append(scalar)
        order.append(members)
    return sequences, get_namespace(scalars).concatenate(scalars)[np.concatenate(order).argsort()]


def _can_use_windows(model: Any, y: Tensor) -> bool:
    """Whether `y` is one long sequence on a CPU, and any state can follow any other."""
    return (
        isinstance(model, HMM)
        and y.ndim == 2
        and len(y) >= engine.MIN_WINDOWED_LENGTH
        and not is_off_host(model, y)
        and not is_accelerator(choose_devices((), fills_accelerator=False)[0])
        and not has_forbidden_transition(model)
        and not get_batch_shape(model=(model, get_ranks(model)))
    )


def _build_window_chain(model: HMM, y: Array, is_first: Array) -> engine.Chain:
    initial = jnp.where(is_first, model.initial, 1)
    model = eqx.tree_at(lambda m: m.initial, model, initial)
    return build_hmm_chain(model, Steps.build(y, np.ones(len(y), bool)), constrained=False)


def _run(model: HMM, y: Tensor, mask: Any, kernel: Any, key: Any) -> tuple[Any, Tensor]:
    compactor = engine.MaskCompactor(mask, y.shape[-2], (model, y, key if is_traced(key) else None))
    model_with_ranks = (model, get_ranks(model))
    shape = get_batch_shape(model=model_with_ranks, y=(y, 2), mask=(compactor.mask, 1))
    steps = Steps.build(compactor.gather(y, 2), compactor.valid_mask)
    bits = {} if key is None else {"key": (engine.draw_key_bits(key, shape), 1)}
    run = map_series(_apply_to_chain, function=kernel, constrained=has_forbidden_transition(model))
    per_step, scalar = run(model=model_with_ranks, y=(steps, get_step_ranks()), **bits)
    if per_step is not None:
        rank = per_step.ndim - len(shape)
        per_step = compactor.restore(per_step, rank, -1 if per_step.dtype.kind == "i" else 0)
    return per_step, scalar


def _apply_to_chain(
    model: Any, steps: Steps, *others: Array, function: Callable[..., Any], constrained: bool
) -> Any:
    if isinstance(model, HMM):
        return function(build_hmm_chain(model, steps, constrained), *others)
    params = pack_parameters(model)
    per_step, scalar = function(build_switching_chain(params, build_design(params, steps)), *others)
    return None if per_step is None else reduce_histories(params, per_step), scalar
