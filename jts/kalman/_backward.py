"""The backward pass: the smoother of de Jong (1989), which inverts no matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.kalman._algebra import matmul, symmetrize
from jts.kalman._forward import run_forward
from jts.kalman._gain import Gain
from jts.kalman._rebase import convert_to_final_basis
from jts.kalman._recursion import Belief, Update
from jts.kalman._system import Step, System
from jts.kalman._unknowns import Unknowns

BeliefRecorder = Callable[[Belief, Step], Any]


class SmootherState(NamedTuple):
    """The gradient and curvature of the later data's log-likelihood in a predicted state.

    Durbin and Koopman call them r and N.
    """

    gradient: Float[Array, "n d+m"]
    curvature: Float[Array, "n n"]


class SavedUpdate(NamedTuple):
    """The parts of an `Update` that the backward pass needs."""

    columns: Float[Array, "n d+m"]
    gain: Gain
    innovations: Float[Array, "p d+m"]


class BackwardPass(NamedTuple):
    """The smoother's state before the data, and each step's record."""

    state: SmootherState
    records: Any


def save_update(result: Update, step: Step) -> SavedUpdate:
    return SavedUpdate(result.posterior.columns, result.gain, result.innovations)


def build_final_state(belief: Belief) -> SmootherState:
    return SmootherState(jnp.zeros_like(belief.columns), jnp.zeros_like(belief.cov))


def smooth_step(
    later: SmootherState,
    step: Step,
    saved: SavedUpdate,
    unknowns: Unknowns,
    projection: Float[Array, "r n"] | None = None,
) -> tuple[SmootherState, Belief]:
    """The smoother's state before this step, and the smoothed state or `projection @ state`."""
    columns, gain, innovations = saved
    gradient = step.apply_transpose(later.gradient)
    curvature = step.transform_cov(later.curvature, transpose=True)
    cov = cross_cov = gain.cov
    if projection is not None:
        columns, cross_cov = matmul(projection, columns), matmul(projection, cov)
        cov = matmul(cross_cov, projection.T)
    reduction = matmul(matmul(cross_cov, curvature), cov if projection is None else cross_cov.T)
    smoothed = Belief(columns + matmul(cross_cov, gradient), cov - reduction, unknowns)

    rows = step.loadings
    decorrelated = gain.decorrelate(rows)
    weighted = decorrelated.T * gain.precision
    gradient += matmul(weighted, innovations) - matmul(rows.T, gain.matrix.T, gradient)
    curvature -= matmul(matmul(curvature, gain.matrix), rows)
    curvature += matmul(weighted, decorrelated) - matmul(rows.T, gain.matrix.T, curvature)
    return SmootherState(gradient, symmetrize(curvature)), smoothed


def compute_smoothing_errors(later: SmootherState, step: Step, saved: SavedUpdate) -> SmootherState:
    """The gradient and curvature in the observation's noise: Durbin and Koopman's u and D."""
    gain, decorrelation, precision, _ = saved.gain
    predictive_gain, weighted = matmul(step.transition, gain), decorrelation.T * precision
    gain_curvature = matmul(predictive_gain.T, later.curvature)
    return SmootherState(
        matmul(weighted, saved.innovations) - matmul(predictive_gain.T, later.gradient),
        matmul(weighted, decorrelation) + matmul(gain_curvature, predictive_gain),
    )


def filter_and_save(belief: Belief, system: System) -> tuple[SavedUpdate, Unknowns]:
    """Each step's update, as a function of the final unknowns, and the posterior of those."""
    filtered = run_forward(belief, system, save_update)
    updates = filtered.records
    if filtered.transforms is not None:
        rows = updates.columns, updates.innovations
        columns, innovations = jax.lax.cond(
            system.varying["rebase"].any(),
            lambda: jnp.split(
                convert_to_final_basis(jnp.hstack(rows), filtered.transforms), [len(belief.cov)], 1
            ),
            lambda: list(rows),
        )
        updates = SavedUpdate(columns, updates.gain, innovations)
    return updates, filtered.belief.unknowns


def run_backward(
    belief: Belief,
    system: System,
    record: BeliefRecorder,
    later: tuple[SmootherState, Unknowns] | None = None,
    get_projection: Callable[[Step], Float[Array, "r n"] | None] = lambda step: None,
) -> BackwardPass:
    """Filter, smooth, and `record` each smoothed belief. `later` summarises any later data.

    With `get_projection`, each belief is about a few combinations of the state, and costs O(n²).
    """
    updates, unknowns = filter_and_save(belief, system)
    state, unknowns = later or (build_final_state(belief), unknowns)

    def run_step(state: SmootherState, step: Step, saved: SavedUpdate) -> tuple[SmootherState, Any]:
        state, smoothed = smooth_step(state, step, saved, unknowns, get_projection(step))
        return state, record(smoothed, step)

    return BackwardPass(*system.scan(run_step, state, updates, reverse=True))
