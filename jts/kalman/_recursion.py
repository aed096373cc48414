"""One step of the Kalman filter: `update` with an observation, then `predict` the next state.

A nonlinear filter reuses both, with a `Step` that holds its linearisation.
"""

from typing import NamedTuple

from jaxtyping import Array, Float

from jts.kalman._algebra import matmul, symmetrize
from jts.kalman._gain import Gain, compute_gain
from jts.kalman._system import Step
from jts.kalman._unknowns import PredictionErrors, Unknowns, build_prior, update_unknowns


class Belief(NamedTuple):
    """The state's distribution: an affine function of `d` unknowns, plus an error.

    Attributes:
        columns: The slopes in the unknowns, then the mean for each of `m` series. Only a diffuse or
            vague start has unknowns (see `_unknowns`).
        cov: The covariance of the error.
        unknowns: The posterior of the unknowns.
    """

    columns: Float[Array, "n d+m"]
    cov: Float[Array, "n n"]
    unknowns: Unknowns


class Update(NamedTuple):
    """The belief before and after an observation. `innovations` are decorrelated."""

    prior: Belief
    posterior: Belief
    gain: Gain
    innovations: Float[Array, "p d+m"]
    errors: PredictionErrors


def predict(belief: Belief, step: Step) -> Belief:
    columns = step.add_to_means(step.apply_transition(belief.columns), step.transition_offset)
    cov = symmetrize(step.transform_cov(belief.cov) + step.transition_cov)
    return Belief(columns, cov, belief.unknowns)


def update(prior: Belief, step: Step, gain: Gain | None = None) -> Update:
    """Condition on the observed elements of `step.y`. A caller that has the `gain` may pass it."""
    gain = compute_gain(prior.cov, step) if gain is None else gain
    innovations = step.add_to_means(-matmul(step.loadings, prior.columns), step.centred_y)
    columns = prior.columns + matmul(gain.matrix, innovations)
    innovations = gain.decorrelate(innovations)
    unknowns, errors = update_unknowns(prior.unknowns, innovations, gain.precision)
    return Update(prior, Belief(columns, gain.cov, unknowns), gain, innovations, errors)


def build_belief(means: Float[Array, "n m"], cov: Float[Array, "n n"]) -> Belief:
    """An ordinary Gaussian, which has no unknowns."""
    return Belief(means, cov, build_prior(cov[0, :0], means.shape[1]))
