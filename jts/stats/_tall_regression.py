"""`orthogonalize` for many long variables, where each Gram-Schmidt pass is memory-bound."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import safe_sqrt
from jts._core.regression import Orthogonalized, orthogonalize

_MIN_VARIABLE_COUNT, _MIN_LENGTH = 8, 1024


def orthogonalize_tall(
    variables: Float[Array, "variables time"], floor: Float[Array, "k"]
) -> Orthogonalized:
    """Regress the last variable on the others. Only the norms of the remainders are kept.

    The Cholesky factor of the Gram matrix has the variables' inner products, and so the same
    regression. It squares the condition number, so nearly collinear variables use Gram-Schmidt.
    """
    count, length = variables.shape
    if count < _MIN_VARIABLE_COUNT or length < max(_MIN_LENGTH, 4 * count):
        return _orthogonalize_to_norms(variables, floor)
    gram = variables @ variables.T
    is_zero = jnp.diag(gram) == 0  # A masked variable gets a unit pivot, which is removed below.
    gram += jnp.diag(is_zero.astype(gram.dtype))
    relative_pivots = jnp.diag(jnp.linalg.cholesky(jax.lax.stop_gradient(gram))) ** 2
    relative_pivots /= jnp.diag(gram)
    is_conditioned = jnp.all(relative_pivots > jnp.finfo(gram.dtype).eps ** 0.4)

    def orthogonalize_factor() -> Orthogonalized:
        # Under vmap both branches run, and a failed factorisation would put NaN in the gradient.
        safe_gram = jnp.where(is_conditioned, gram, jnp.eye(count, dtype=gram.dtype))
        return _orthogonalize_to_norms(
            jnp.where(is_zero[:, None], 0, jnp.linalg.cholesky(safe_gram)), floor
        )

    return jax.lax.cond(
        is_conditioned, orthogonalize_factor, lambda: _orthogonalize_to_norms(variables, floor)
    )


def _orthogonalize_to_norms(variables: Array, floor: Array) -> Orthogonalized:
    parts = orthogonalize(variables, len(floor), floor=floor)
    return parts._replace(remainders=safe_sqrt(jnp.sum(parts.remainders**2, 1, keepdims=True)))
