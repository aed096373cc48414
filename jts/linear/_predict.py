"""Predictions from a regression."""

import jax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_number, check_probability, get_namespace, safe_sqrt
from jts._core.precision import apply_precision_policy
from jts.linear._arrays import apply_with_nan_guard, as_matrix
from jts.linear._fit import Regression
from jts.linear._student import compute_critical_value


@apply_precision_policy("fit", "x")
def predict(
    fit: Regression, x: ArrayLike, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "..."]:
    """`x @ fit.coef`, for regressors `(..., rows, k)`. The leading axes broadcast."""
    fitted, design = _read_arguments(fit, x)
    mean = apply_with_nan_guard(lambda design: design @ fitted.coef, design)
    return mean if fit.several_outputs else mean[..., 0]


@apply_precision_policy("fit", "x")
def predict_interval(
    fit: Regression,
    x: ArrayLike,
    level: float = 0.95,
    *,
    noise: bool = True,
    dtype: DTypeLike | None = None,
) -> tuple[Float[Tensor, "..."], Float[Tensor, "..."]]:
    """The lower and upper ends of a Student-t interval about `predict(fit, x)`.

    Args:
        fit: A regression.
        x: The regressors, `(..., rows, k)`.
        level: The probability that the interval holds.
        noise: Whether it is for a new observation, of weight 1, or for the mean.
        dtype: `float32` to compute in single precision.
    """
    level = check_number(check_probability(level, "level"), "level")
    fitted, design = _read_arguments(fit, x)

    def compute_std(design: Tensor) -> Tensor:
        # Through the root, so that a badly conditioned design loses half as many digits.
        root = fitted.covariance_root
        parts = get_namespace(root, design).einsum("...ri,...ijm->...rjm", design, root)
        return safe_sqrt((parts**2).sum(-2) + noise * fitted.noise_std[..., None, :] ** 2)

    std = apply_with_nan_guard(compute_std, design)
    margin = compute_critical_value(fitted.dof[..., None, :], level) * std
    mean, margin = predict(fit, x, dtype=dtype), margin if fit.several_outputs else margin[..., 0]
    return mean - margin, mean + margin


def _read_arguments(fit: Regression, x: Tensor) -> tuple[Regression, Tensor]:
    """The fit with an axis of outputs, and the regressors as a matrix."""
    if not isinstance(fit, Regression):
        raise TypeError(f"fit must be the result of jts.linear.fit, got {type(fit).__name__}.")
    fitted = fit if fit.several_outputs else jax.tree.map(lambda leaf: leaf[..., None], fit)
    design, k = as_matrix(x, "x"), fitted.coef.shape[-2]
    if design.shape[-1] != k:
        raise ValueError(f"x must have shape (..., rows, {k}), as in the fit, got {x.shape}.")
    return fitted, design
