"""Fitting an HMM by EM from several starts, on the device and by the route that suit the data."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.derivatives import stop_gradients
from jts._core.execution import choose_devices, get_batch_shape, is_accelerator, map_series
from jts._core.fixed import count_free_parameters
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.status import warn_statuses
from jts.hmm._derivative import differentiate_fit
from jts.hmm._em import Run, count_steps_per_call, run_baum_welch, run_in_segments
from jts.hmm._model import HMM, get_ranks, has_forbidden_transition
from jts.hmm._selection import select_run
from jts.hmm._starts import build_starts
from jts.hmm._training_data import TrainingData, build_training_data, pair_with_ranks, read_fixed

# Steps times states from which one model's EM update fills an accelerator.
_MIN_ACCELERATOR_SCORES = 1 << 21


class HMMFit(Fit[HMM]):
    """The result of `jts.hmm.fit`. `steps` counts EM updates, and `nobs` observed steps.

    Attributes:
        history: The log-likelihood at the start and after each update, then NaN.
    """

    history: Float[Tensor, "*batch steps"] = eqx.field(kw_only=True)


@apply_precision_policy("model", "y")
def fit_hmm(
    model: HMM,
    y: Tensor,
    lengths: np.ndarray | None,
    mask: Any,
    pool: bool,
    is_random: Tensor,
    restarts: int,
    key: PRNGKeyArray | None,
    fixed: Any,
    max_steps: int,
    tolerance: float,
    *,
    dtype: Any = None,
) -> HMMFit:
    traced = is_traced(model, y, mask, key, fixed, tolerance)
    data = build_training_data(
        y, lengths, mask, pool, (model, fixed, tolerance, key if traced else None)
    )
    model, fixed_mask = read_fixed(model, fixed)
    differentiable = pair_with_ranks(model, fixed_mask) | {"y": data.ranked}
    model, data = stop_gradients((model, data))
    shape = get_batch_shape(**differentiable)
    # Series with a model each are scheduled by map_series. One model's data are placed here, once.
    device = None if traced or shape else _choose_device(model, y)
    data = data.to_lanes(model, device)
    is_resident = device is not None and is_accelerator(device)
    if is_resident:
        data = data._replace(buckets=jax.device_put(data.buckets, device))

    ranks: list[Any] = get_ranks(model)
    starts = build_starts(model, fixed_mask, data, shape, is_random, restarts, key)
    constrained = has_forbidden_transition(model)
    options = {"max_steps": max_steps, "constrained": constrained}
    is_compiled = traced or bool(shape) or is_resident
    with contextlib.nullcontext() if device is None else jax.default_device(device):
        runs = _run_from_starts(
            starts, ranks, fixed_mask, data, tolerance, dtype, is_compiled, **options
        )
        best = select_run(runs, ranks, data)

    xp = jnp if traced else get_namespace(best)
    warn_statuses(best.status, "jts.hmm.fit")
    result = Fit(best.model, xp.asarray(-best.loglik), best.status, best.steps)
    if traced:
        result = map_series(differentiate_fit)(fit=(result, [*ranks, 0, 0, 0]), **differentiable)
    return HMMFit(
        *(result.model, result.objective, best.status, best.steps, xp.asarray(-result.objective)),
        nobs=data.nobs + xp.zeros(shape, int),
        num_params=count_free_parameters(model, fixed_mask) + xp.zeros(shape, int),
        history=best.history if traced else best.history[..., : best.steps.max(initial=0) + 1],
    )


def _choose_device(model: HMM, y: Tensor) -> Any:
    score_count = y.size // y.shape[-1] * model.num_states
    return choose_devices((y, model), fills_accelerator=score_count >= _MIN_ACCELERATOR_SCORES)[0]


def _run_from_starts(
    starts: HMM,
    ranks: list[Any],
    fixed_mask: HMM,
    data: TrainingData,
    tolerance: Any,
    dtype: Any,
    is_compiled: bool,
    **options: Any,
) -> Run:
    tolerance = get_namespace(tolerance).asarray(tolerance, dtype)
    if is_compiled or not data.pooled_axes:
        arguments: Any = {
            "fixed": (fixed_mask, ranks),
            "y": data.ranked,
            "tolerance": (tolerance, 0),
        }
        steps_per_call = count_steps_per_call(starts, data.step_count, data.buckets[0].y.shape[-1])
        if steps_per_call >= options["max_steps"] or is_traced(starts, arguments):
            return map_series(run_baum_welch, **options)(model=(starts, ranks), **arguments)
        return run_in_segments((starts, ranks), steps_per_call, **arguments, **options)
    each = (jax.tree.map(lambda x, i=i: x[i, ...], starts) for i in range(len(starts.initial)))
    runs = [run_baum_welch(one, fixed_mask, data.buckets, tolerance, **options) for one in each]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *runs)
