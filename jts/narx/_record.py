"""One series as `auto` sees it: its scaling, bounds, structures and samples of bounded length."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor
from jts._core.execution import mark_heavy
from jts._core.inputs import find_invalid
from jts._core.status import Status, classify_status
from jts.narx._errors import Rows, assemble_rows
from jts.narx._loops import Masked, get_memory_lags, standardize
from jts.narx._model import NARX
from jts.narx._structures import Structure, adapt_input_map, build_search_space, estimate_delays
from jts.narx._train import compute_scaling

FOLD_COUNT = 4
_MIN_ROWS = 3 * FOLD_COUNT
# A structure is eligible if the series has this many rows for each feature and for its longest lag.
ROWS_PER_OUTPUT_LAG, ROWS_PER_INPUT_LAG, _ROWS_PER_FEATURE = 3, 8, 4
# An extreme value is a bound if it occurs this many times as often as any value near it.
_MIN_SATURATION_RATIO, _NEIGHBOUR_COUNT = 5, 3


class Record(NamedTuple):
    """Data, and each step's index in its experiment or segment. No tap reaches before index 0."""

    y: Float[Tensor, "time outputs"]
    x: Float[Tensor, "time inputs"] | None
    position: Int[Tensor, "time"]


class Sampling(NamedTuple):
    """A sample's length, its number of segments, and how many of those are evenly spaced."""

    length: int
    segment_count: int
    spaced_count: int


# Each is used only if the record is longer than the one before it.
SAMPLINGS = Sampling(1 << 11, 4, 4), Sampling(1 << 13, 32, 16), Sampling(1 << 17, 64, 32)


class Problem(NamedTuple):
    """What all the candidates for one series share.

    Attributes:
        model: The scaling, the bounds and every lag that a structure may use, with no network.
        structures: The table of structures.
        is_eligible: Which of them the data support. None does unless `status` is OK.
        status: The `Status` of the data.
        row_count: How many steps have an output.
        span: The number of steps from the first of those to the last.
    """

    model: NARX
    structures: Structure
    is_eligible: Bool[Tensor, "structures"]
    status: Int[Tensor, ""]
    row_count: Int[Tensor, ""]
    span: Int[Tensor, ""]

    def get_structure(self, index: Int[Array, ""]) -> Structure:
        return jax.tree.map(lambda table: table[index], self.structures)

    def join_eligible_structures(self) -> Structure:
        """A structure that uses every tap that an eligible one does."""
        is_eligible = self.is_eligible[:, None, None, None]
        return jax.tree.map(lambda table: jnp.sum(jnp.abs(table) * is_eligible, 0), self.structures)


class Steps(NamedTuple):
    """A record as one structure sees it. The taps that it does not use count as known."""

    y: Masked
    memory: Masked
    x_features: Masked
    is_continued: Bool[Array, "time"]

    @property
    def is_complete(self) -> Bool[Array, "time"]:
        return self.y.known.any(1) & self.memory.is_complete & self.x_features.is_complete

    def build_rows(self, horizon: Int[Array, ""], in_range: Tensor = True) -> Rows:
        in_range = self.is_continued & in_range
        return assemble_rows(self.y, self.memory, self.x_features, in_range, horizon)


def build_steps(model: NARX, record: Record, structure: Structure) -> Steps:
    """Apply the input map, once for all iterations, and find which steps have their taps."""

    def find_known(taps: Masked, lags: Array, is_used: Array) -> Array:
        return (taps.known & (lags <= record.position[:, None])[..., None]) | ~is_used

    y, x_taps = standardize(model, record.y, record.x)
    depth = jnp.max(jnp.array(model.y_lags) * structure.y_map.any((0, 2)))
    lags = jnp.array(get_memory_lags(model.y_lags))
    memory = y.take_lags(get_memory_lags(model.y_lags))
    memory = memory._replace(known=find_known(memory, lags, (lags <= depth)[:, None]))
    features = jnp.zeros((len(record.y), len(structure.x_map)), record.y.dtype)
    has_inputs = jnp.ones(len(record.y), bool)
    if record.x is not None:
        features = jnp.einsum("tlm,flm->tf", x_taps.values, structure.x_map)
        has_inputs = find_known(x_taps, jnp.array(model.x_lags), structure.x_map.any(0)).all((1, 2))
    return Steps(y, memory, Masked(features[..., None], has_inputs[:, None]), record.position > 0)


def assign_folds(steps: Steps) -> Int[Array, "time"]:
    """Split time into contiguous folds with equally many complete steps."""
    count = jnp.cumsum(steps.is_complete, dtype=jnp.int32)
    return jnp.maximum(count - 1, 0) * FOLD_COUNT // jnp.maximum(count[-1], 1)


@mark_heavy
def prepare_search(
    record: Record, bounds: Float[Array, "2 outputs"] | None, *, period: int | None
) -> tuple[Problem, Problem, list[Record]]:
    """The problem on the first sample, the problem on the longer ones, and the samples."""
    y, x, _ = record
    has_output = ~jnp.isnan(y).all(1)
    space = build_search_space(y.shape[1], 0 if x is None else x.shape[1], period)
    y_mean, y_scale = compute_scaling(y, has_output)
    x_mean, x_scale = (None, None) if x is None else compute_scaling(x, has_output)
    bounds = _detect_bounds(y) if bounds is None else bounds
    model = NARX(None, y_mean, y_scale, x_mean, x_scale, None, bounds, space.y_lags, space.x_lags)
    sample_count = 1 + sum(len(y) > sampling.length for sampling in SAMPLINGS[:-1])
    amplitude = jnp.abs(Masked.standardize(y, y_mean, y_scale).values).max(1)
    samples = [_take_sample(record, amplitude, sampling) for sampling in SAMPLINGS[:sample_count]]
    sample = samples[0]
    outputs, x_taps = standardize(model, sample.y, sample.x)
    step_count = jnp.sum(outputs.known.any(1), dtype=jnp.int32)
    structures = jax.tree.map(lambda table: jnp.asarray(table, y.dtype), space.structures)
    is_distinct: Tensor = True
    if space.is_window.any() or space.is_delayed.any():
        y_taps = outputs.take_lags(space.y_lags)
        delays = estimate_delays(outputs, y_taps, x_taps, step_count // ROWS_PER_INPUT_LAG)
        x_maps = jax.vmap(adapt_input_map, (0, 0, 0, None))(
            structures.x_map, space.is_window, space.is_delayed[:, None] * delays, x_taps
        )
        structures = structures._replace(x_map=x_maps)
        is_distinct = ~space.is_delayed | delays.any()

    def check_structure(structure: Structure) -> tuple[Array, Array]:
        """How many complete steps it has, and whether the series is long enough for it."""
        row_count = jnp.sum(build_steps(model, sample, structure).is_complete, dtype=jnp.int32)
        required_counts = [
            _ROWS_PER_FEATURE * structure.flatten_maps().any(1).sum(keepdims=True),
            ROWS_PER_OUTPUT_LAG * jnp.array(space.y_lags) * structure.y_map.any((0, 2)),
            ROWS_PER_INPUT_LAG * jnp.array(space.x_lags, int) * structure.x_map.any((0, 2)),
        ]
        return row_count, step_count >= jnp.concatenate(required_counts).max()

    row_counts, is_supported = jax.lax.map(check_structure, structures)
    status = classify_status(
        nobs=row_counts[0] * is_supported[0],
        min_nobs=_MIN_ROWS,
        is_invalid=find_invalid(y.ravel(), x),
        is_constant=~model.y_scale.any(),
    )
    # Each missing value costs a structure one row for each of its lags.
    is_eligible = is_supported & is_distinct & (2 * row_counts >= row_counts[0])
    is_eligible &= status == Status.OK
    span = (len(y) - jnp.argmax(has_output) - jnp.argmax(has_output[::-1])).astype(jnp.int32)
    sizes = jnp.sum(has_output, dtype=jnp.int32), span
    structure_count, feature_count = space.base_shape
    base = jax.tree.map(lambda table: table[:structure_count, :feature_count], structures)
    return (
        Problem(model, base, is_eligible[:structure_count], status, *sizes),
        Problem(model, structures, is_eligible & (span > SAMPLINGS[0].length), status, *sizes),
        samples,
    )


def _take_sample(record: Record, amplitude: Float[Array, "time"], sampling: Sampling) -> Record:
    """Segments that are evenly spaced among the outputs, and those with the largest amplitude.

    A network's error is concentrated at rare peaks, which evenly spaced segments would miss.
    """
    if len(record.y) <= sampling.length:
        return record
    has_output, length = ~jnp.isnan(record.y).all(1), sampling.length // sampling.segment_count
    segments = jnp.arange(0, len(has_output), length)[:, None] + jnp.arange(length)
    segments = (jnp.argmax(has_output) + segments).astype(jnp.int32)
    amplitudes = jnp.take(jnp.where(has_output, amplitude, -1), segments, fill_value=-1)
    counts = jnp.cumsum(jnp.sum(amplitudes >= 0, 1)).astype(jnp.float32)
    quantiles = (np.arange(sampling.spaced_count, dtype=np.float32) + 0.5) / sampling.spaced_count
    priority = amplitudes.max(1).at[jnp.searchsorted(counts, quantiles * counts[-1])].set(jnp.inf)
    index = segments[jnp.sort(jax.lax.top_k(priority, sampling.segment_count)[1])].ravel()
    run_start = jax.lax.cummax(jnp.where(jnp.diff(index, prepend=-2) > 1, index, 0))
    y, x = jax.tree.map(lambda data: jnp.take(data, index, 0, mode="fill"), record[:2])
    return Record(y, x, jnp.minimum(record.position[index], index - run_start))


def _detect_bounds(y: Float[Array, "time outputs"]) -> Float[Array, "2 outputs"]:
    """The levels at which each output saturates, and infinity where it does not."""

    def detect_ceiling(values: Float[Array, "time"]) -> Float[Array, ""]:
        levels = [jnp.max(values, where=jnp.isfinite(values), initial=-jnp.inf)]
        for _ in range(_NEIGHBOUR_COUNT):
            levels.append(jnp.max(values, where=values < levels[-1], initial=-jnp.inf))
        counts = jnp.sum(values == jnp.array(levels)[:, None], 1)
        # A record that only starts or ends at rest shows no saturation.
        arrival_count = jnp.sum((values[1:] == levels[0]) & (values[:-1] < levels[0]))
        is_saturated = counts[0] >= _MIN_SATURATION_RATIO * jnp.maximum(counts[1:].max(), 1)
        return jnp.where(is_saturated & (arrival_count >= 2), levels[0], jnp.inf)

    detect_ceilings = jax.vmap(detect_ceiling, 1)
    return jnp.stack([-detect_ceilings(-y), detect_ceilings(y)])
