"""The result of a fit, and the likelihood behind its information criteria."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jts._core.arrays import Tensor, get_namespace, safe_sqrt
from jts._core.regression import orthogonalize
from jts._core.results import Fit, LikelihoodBasis, compute_information_criterion
from jts.dlm._data import build_diffuse_design, orthogonalize_design
from jts.dlm._model import DLM
from jts.dlm._system import find_regressor_states
from jts.kalman import Filtered


class DLMFit(Fit[DLM]):
    """A fitted dynamic linear model.

    `nobs` leaves out the observations that the diffuse states use up. `num_params` counts the
    fitted parameters and the regression coefficients. The information criteria extend
    `marginal_loglik` to all observations and count each diffuse state as a parameter, so their
    differences depend on no units, and not on how the diffuse states are parametrised.

    Attributes:
        residuals: The standardised one-step errors. They are NaN at missing and diffuse steps.
        coef: The coefficients of the regressions and interventions, in the order of the
            components, or `None` if there are none. One that varies has its last value.
        stderr: Their standard errors, given the fitted variances. A regressor that adds nothing
            has a coefficient of 0 and a standard error of NaN.
        marginal_loglik: The likelihood of `nobs` orthonormal contrasts of the data (Francke,
            Koopman & de Vos 2010). For counts, it is already extended to all observations.
        num_diffuse: How many observations the diffuse states use up.
    """

    residuals: Float[Tensor, "*batch time"] = None
    coef: Float[Tensor, "*batch k"] = None
    stderr: Float[Tensor, "*batch k"] = None
    marginal_loglik: Float[Tensor, "*batch"] = None
    num_diffuse: Int[Tensor, "*batch"] = None

    def get_parameters(self) -> dict[str, Tensor]:
        return super().get_parameters() | self._name_coefficients(self.coef)

    def _name_coefficients(self, values: Tensor) -> dict[str, Tensor]:
        # Tables label "beta" by the columns of `x`, which is wrong if one of those is an exposure.
        has_exposure = self.model.family is not None and self.model.family.column_count
        return {} if values is None else {"coefficient" if has_exposure else "beta": values}

    def drop_history(self) -> Self:
        return dataclasses.replace(super().drop_history(), residuals=None)

    def describe_likelihood(self) -> LikelihoodBasis:
        return super().describe_likelihood()._replace(diffuse_count=self.num_diffuse)

    def get_standard_errors(self) -> dict[str, Tensor]:
        return self._name_coefficients(self.stderr)

    def _compute_criterion(self, name: str) -> Tensor:
        loglik: Tensor = self.loglik if self.marginal_loglik is None else self.marginal_loglik
        if self.num_diffuse is None:  # A fit from a file of format version 1.
            return compute_information_criterion(name, loglik, self.num_params, self.nobs)
        xp, count = get_namespace(loglik), self.nobs + self.num_diffuse
        # A diffuse observation is fitted exactly, so it scores the mean log-density of the others
        # without their mean squared error of 1/2.
        mean_loglik = loglik / xp.maximum(self.nobs, 1).astype(loglik.dtype)
        total = loglik + self.num_diffuse.astype(loglik.dtype) * xp.nan_to_num(
            mean_loglik + 0.5, posinf=0
        )
        total = total if self.model.family is None else loglik
        num_coef: Tensor = 0 if self.stderr is None else xp.isfinite(self.stderr).sum(-1)
        return compute_information_criterion(
            name, total, self.num_params - num_coef + self.num_diffuse, count
        )


def read_coefficients(
    model: DLM, filtered: Filtered, is_collinear: Tensor, factor: Tensor = 1
) -> tuple[Tensor, Tensor]:
    """The last coefficients and their standard errors, with the variances times `factor`."""
    indices = np.flatnonzero(find_regressor_states(model))
    if not indices.size:
        return None, None
    variances = jnp.where(is_collinear, 1, filtered.cov[-1, indices, indices])
    stderr = jnp.where(is_collinear, jnp.nan, safe_sqrt(factor * variances))
    return jnp.where(is_collinear, 0, filtered.mean[-1, indices]), stderr


def compute_marginal_offset(model: DLM, y: Array, columns: Tensor) -> Float[Array, ""]:
    """The marginal log-likelihood minus the diffuse one: `log det(X'X) / 2` for the design `X`."""
    variables = build_diffuse_design(model, y, columns)
    parts = orthogonalize_design(variables)
    # If the data leave some directions undetermined, the loadings complete the pseudo-determinant.
    loadings = jnp.where(parts.kept[:, None], parts.loadings, 0)
    volumes = orthogonalize(loadings, len(loadings), floor=jnp.zeros_like(parts.squares)).squares
    return jnp.sum(jnp.log(parts.squares) + jnp.log(volumes)) / 2
