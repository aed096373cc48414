"""The options that `fit` and `auto` share."""

from typing import Any

import numpy as np
import optax

from jts import optimize


def build_default_optimizer(dtype: Any) -> optax.GradientTransformation:
    """BFGS for a loss whose Hessian is near the identity, to about five digits in float64."""
    tolerance = 1e-10 if dtype == np.float64 else None
    return optimize.bfgs(tolerance=tolerance, max_step=0.3, rescale=False, loss_scale=1.0)


def check_constant(constant: Any) -> None:
    """Refuse a `constant` that is not a flag."""
    if not (constant is None or isinstance(constant, bool | np.bool_)):
        raise TypeError(f"constant must be True, False or None, got {constant!r}.")
