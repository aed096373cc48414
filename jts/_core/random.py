"""Random numbers for simulations."""

import math

import jax
from jax.typing import DTypeLike
from jaxtyping import PRNGKeyArray

from jts._core.arrays import Tensor, check_key, to_host
from jts._core.lengths import round_up_length

_WHOLE_VECTORS = 256


def draw_standard_normals(
    key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike | None
) -> Tensor:
    """Drawn as one long vector, which a CPU does several times as fast as short rows."""
    size = math.prod(shape)
    # Nearby sizes share a compilation. The first draws do not depend on how many follow.
    count = round_up_length(size)
    drawn = jax.random.normal(check_key(key), (count + -count % _WHOLE_VECTORS,), dtype)
    return to_host(drawn)[:size].reshape(shape)
