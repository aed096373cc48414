"""The filter at a constant covariance, which is a linear recursion of the means."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import is_traced, safe_sqrt
from jts.kalman._algebra import matmul
from jts.kalman._gain import Gain, compute_closed_loop, compute_gain
from jts.kalman._recursion import Update, build_belief, predict, update
from jts.kalman._system import Step

# A block of more values takes more arithmetic for each, and passes the means on less often.
_BLOCK_WIDTH, _WIDTH_PER_STATE = 32, 8
# With this many series, one block's matrix products are large enough to run on their own.
_MIN_WIDE_SERIES = 32


class MeanFilter(NamedTuple):
    """A predicted covariance, its gain, and the matrix that carries one prediction to the next."""

    cov: Float[Array, "n n"]
    gain: Gain
    closed_loop: Float[Array, "n n"]

    @classmethod
    def build(cls, cov: Float[Array, "n n"], step: Step) -> Self:
        gain = compute_gain(cov, step)
        return cls(cov, gain, compute_closed_loop(gain, step))

    @property
    def whitening(self) -> Float[Array, "p p"]:
        """Maps the innovations to independent standard normals."""
        return safe_sqrt(self.gain.precision)[:, None] * self.gain.decorrelation

    def update(self, means: Float[Array, "n m"], step: Step) -> Update:
        return update(build_belief(means, self.cov), step, self.gain)

    def advance(self, means: Float[Array, "n m"], step: Step) -> Float[Array, "n m"]:
        """The next step's predicted means."""
        return predict(self.update(means, step).posterior, step).columns


def run_linear_recursion(
    matrix: Array, inputs: Array, start: Array, reverse: bool = False
) -> tuple[Array, Array]:
    """The last value of `x = matrix @ x + input`, and the value before each input."""
    return jax.lax.scan(lambda x, u: (matmul(matrix, x) + u, x), start, inputs, reverse=reverse)


class _AffineMap(NamedTuple):
    """A function of the means before a block of steps, and of the block's observations."""

    means: Float[Array, "r n"]
    data: Float[Array, "r width"]
    offset: Float[Array, "r 1"]


def _build_block_maps(steady: MeanFilter, step: Step, length: int) -> tuple[_AffineMap, _AffineMap]:
    """The maps to the means after `length` steps, and to those steps' standardised errors."""
    closed_loop, whitening = steady.closed_loop, steady.whitening
    inputs = jnp.column_stack([step.transition @ steady.gain.matrix, step.transition_offset])

    def delay(carry: Any, _: None) -> Any:
        return (carry[0] @ closed_loop, closed_loop @ carry[1]), carry

    start = -whitening @ step.observation, inputs
    rows, responses = jax.lax.scan(delay, start, length=length)[1]
    # `effects[k]` is that of one step's inputs on the errors `k` steps later.
    effects = jnp.concatenate([jnp.pad(whitening, ((0, 0), (0, 1)))[None], rows[:-1] @ inputs])
    lags = np.arange(length)[:, None] - np.arange(length)
    toeplitz = jnp.where(lags[..., None, None] >= 0, effects[np.maximum(lags, 0)], 0).swapaxes(1, 2)
    responses, width = responses[::-1].swapaxes(0, 1), length * len(whitening)

    def build_map(on_means: Array, on_inputs: Array) -> _AffineMap:
        offset = on_inputs[..., -1].sum(-1).reshape(-1, 1)
        return _AffineMap(on_means, on_inputs[..., :-1].reshape(-1, width), offset)

    power = jnp.linalg.matrix_power(closed_loop, length)
    return build_map(power, responses), build_map(rows.reshape(width, -1), toeplitz)


def filter_blocks(
    steady: MeanFilter,
    step: Step,
    means: Float[Array, "n m"],
    y: Float[Array, "time p m"],
    steps: Any,
) -> tuple[Float[Array, "m"], Float[Array, "n m"]]:
    """Each series' sum of squared standardised errors, and its gradient in `means` times -1/2.

    Only the first `steps` rows of `y` count.
    """
    size, observed, series = y.shape
    is_wide = series >= _MIN_WIDE_SERIES
    width = min(_BLOCK_WIDTH, _WIDTH_PER_STATE * len(means)) if is_wide else _BLOCK_WIDTH
    max_length = max(max(width, 2 * len(means)) // observed, 2 if is_wide else 4)
    length = min(range(max_length, max_length // 2, -1), key=lambda length: -size % length)
    to_means, to_errors = _build_block_maps(steady, step, length)
    data = jnp.pad(y, ((0, -size % length), (0, 0), (0, 0))).reshape(-1, length * observed, series)
    is_valid = jnp.arange(data[..., 0].size).reshape(len(data), -1, 1) < steps * observed
    is_padded = is_traced(steps) or steps < len(data) * length

    def run_block(carry: Any, inputs: tuple[Array, Array]) -> Any:
        (means, slopes, squares, gradient), (block, is_valid) = carry, inputs
        errors = to_errors.means @ means + to_errors.data @ block + to_errors.offset
        errors = jnp.where(is_valid, errors, 0) if is_padded else errors
        means = to_means.means @ means + to_means.data @ block + to_means.offset
        sums = squares + jnp.sum(errors**2, 0), gradient - slopes @ errors
        return (means, to_means.means.T @ slopes, *sums), None

    zeros = jnp.zeros_like(means)
    if is_wide:  # One pass, in which each block stays in cache.
        start = means, to_errors.means.T, zeros[0], zeros
        return jax.lax.scan(run_block, start, (data, is_valid))[0][2:]

    def multiply_blocks(matrix: Array, blocks: Array) -> Array:
        return (blocks.mT @ matrix.T).mT

    inputs = multiply_blocks(to_means.data, data) + to_means.offset
    starts = run_linear_recursion(to_means.means, inputs, means)[1]
    errors = multiply_blocks(to_errors.means, starts) + multiply_blocks(to_errors.data, data)
    errors = jnp.where(is_valid, errors + to_errors.offset, 0)
    inputs = -multiply_blocks(to_errors.means.T, errors)
    gradient = run_linear_recursion(to_means.means.T, inputs, zeros, reverse=True)[0]
    return jnp.sum(errors**2, (0, 1)), gradient
