"""Drawing series from a model."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, check_integer
from jts._core.execution import get_batch_shape, map_series
from jts._core.inputs import check_regressors
from jts._core.limits import check_size
from jts._core.precision import apply_precision_policy
from jts.chain import engine
from jts.hmm._emissions import sample_index
from jts.hmm._inference import Model, read_model
from jts.hmm._model import HMM, get_ranks
from jts.hmm._switching.model import SwitchingRegression, pack_parameters, read_future
from jts.hmm._switching.simulate import simulate_series


class Simulation(NamedTuple):
    """Hidden states, and what they emitted. The `y` of a switching regression has no axis `k`."""

    states: Int[Tensor, "*batch time"]
    y: Float[Tensor, "*batch time k"]


def simulate(
    model: Model,
    steps: int,
    *,
    key: PRNGKeyArray,
    paths: int | None = None,
    x: Float[Tensor, "*batch steps k"] | None = None,
    dtype: DTypeLike | None = None,
) -> Simulation:
    """Draw a series of `steps` steps or, on a new first axis, `paths` of them.

    A switching regression takes its regressors as `x`. The values before its first step are at
    the level to which the first state reverts, or 0 if it has none.
    """
    leading = () if paths is None else (check_integer(paths, "paths", 1),)
    steps = check_integer(steps, "steps", 1)
    return _simulate(read_model(model, x), steps, x, leading, key, dtype=dtype)


@apply_precision_policy("model", "x")
def _simulate(
    model: Any, steps: int, x: Any, leading: tuple, key: Any, *, dtype: Any = None
) -> Simulation:
    model_with_ranks = (model, get_ranks(model))
    is_hmm = isinstance(model, HMM)
    x = None if is_hmm else check_regressors(x, "x", steps, model.regressor_count)
    shape = leading + get_batch_shape(model=model_with_ranks, x=(x, 2))
    value_count = math.prod(shape) * steps * ((model.emission.size or 1) if is_hmm else 1)
    check_size(value_count, 0, f"Simulating steps={steps}", "Lower steps or paths.")
    # Nearby lengths share a compilation. The first draws do not depend on how many follow.
    length = engine.round_up_chain_length(steps)
    arguments: Any = {"model": model_with_ranks, "key": (engine.draw_key_bits(key, shape), 1)}
    if is_hmm:
        result = map_series(_simulate_series, steps=length)(**arguments)
    else:
        result = map_series(_simulate_regression)(**arguments, x=(read_future(model, x, length), 2))
    return jax.tree.map(lambda leaf: leaf[(slice(None),) * len(shape) + (slice(steps),)], result)


def _simulate_series(model: HMM, bits: Array, *, steps: int) -> Simulation:
    state_key, emission_key = jax.random.split(engine.wrap_key_bits(bits))
    cumulative_transition = jnp.cumsum(model.transition, 1)

    def step(cumulative: Array, uniform: Array) -> tuple[Array, Array]:
        state = sample_index(cumulative, uniform)
        return cumulative_transition[state], state

    uniforms = jax.random.uniform(state_key, (steps,), cumulative_transition.dtype)
    _, states = jax.lax.scan(step, jnp.cumsum(model.initial), uniforms)
    return Simulation(states, model.emission.sample(emission_key, states))


def _simulate_regression(model: SwitchingRegression, bits: Array, x: Array) -> Simulation:
    return Simulation(*simulate_series(pack_parameters(model), bits, x))
