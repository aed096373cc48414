"""Arranging the data and the starting model of a fit."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jts._core.arrays import Tensor, check_choice, check_integer, flatten, get_namespace, is_traced
from jts._core.constraints import simplex
from jts._core.execution import get_batch_shape, is_accelerator, is_off_host
from jts._core.fixed import fix_parameters
from jts._core.lengths import round_up_finely
from jts._core.limits import check_size
from jts._core.parameters import get_constraints
from jts.chain import engine
from jts.hmm._discrete import Categorical, Poisson
from jts.hmm._em import can_inline
from jts.hmm._gaussian import FullGaussian, Gaussian
from jts.hmm._mixture import Mixture
from jts.hmm._model import HMM, Steps, as_hmm, get_ranks, get_step_ranks, read_observations

_FAMILIES = ("gaussian", "full_gaussian", "categorical", "poisson")
_ROW_WIDTH = 128
_BLOCK_SIZE = 1 << 22
# Below this many steps, one compiled loop over one row is faster than rows on several threads.
_MIN_STEPS_FOR_ROWS = 1 << 15
_MAX_SYMBOLS = 1 << 24


class TrainingData(NamedTuple):
    """Buckets of rows, and the same arrangement of the known states, if there are any.

    `pooled_axes` counts the axes, beside time, of steps that share a model. Any before those
    count the series, which get a model each.
    """

    buckets: list[Steps]
    pooled_axes: int
    states: list[Tensor]

    @property
    def ranked(self) -> tuple[list[Steps], list[int | None]]:
        return self.buckets, get_step_ranks(self.pooled_axes) * len(self.buckets)

    @property
    def nobs(self) -> Tensor:
        axes = tuple(range(-1 - self.pooled_axes, 0))
        return sum(bucket.is_observed.sum(axes) for bucket in self.buckets)

    @property
    def step_count(self) -> int:
        """How many steps one model is fitted to, padding included."""
        return sum(math.prod(b.valid_mask.shape[-1 - self.pooled_axes :]) for b in self.buckets)

    def to_lanes(self, model: HMM, device: Any) -> "TrainingData":
        """Pooled rows as `(blocks, time, lanes)`. An accelerator gets one block."""
        if not self.pooled_axes:
            return self
        if device is not None and is_accelerator(device):
            return TrainingData(jax.tree.map(lambda x: x.swapaxes(0, 1)[None], self.buckets), 2, [])

        # An inlined step's sums must fit in the first-level cache. Any other pays for dispatch.
        lanes = (64 if model.num_states <= 4 else 32) if can_inline(model) else 128

        def arrange_bucket(bucket: Steps) -> Steps:
            score_count = model.num_states * bucket.valid_mask.shape[1]
            max_lanes = int(np.clip(_BLOCK_SIZE // score_count, 1, lanes))
            y, *masks = (engine.arrange_in_lanes(x, max_lanes) for x in bucket)
            return Steps(get_namespace(y).where(masks[1][..., None], y, bucket.y[0, 0]), *masks)

        return TrainingData(list(map(arrange_bucket, self.buckets)), 2, [])


def build_training_data(
    y: Tensor, lengths: np.ndarray | None, mask: Any, pool: bool, others: Any, states: Tensor = None
) -> TrainingData:
    """`others` are the call's other arrays, which may be traced or on an accelerator."""
    in_jax = is_off_host(y, mask, others)
    if lengths is None:
        compactor = engine.MaskCompactor(mask, y.shape[-2], (y, others))
        shape = get_batch_shape(y=(y, 2), mask=(compactor.mask, 1))
        xp, y = compactor.xp, compactor.gather(y, 2)
        states = None if states is None else compactor.gather(states, 1)
        if not (pool and shape):
            return TrainingData([Steps.build(y, compactor.valid_mask)], 0, [states])

        def flatten_batch(values: Tensor, rank: int) -> Tensor:
            core = values.shape[values.ndim - rank :]
            return xp.broadcast_to(values, shape + core).reshape(-1, *core)

        y, valid_mask = flatten_batch(y, 2), flatten_batch(compactor.valid_mask, 1)
        states = None if states is None else flatten_batch(states, 1)
        if in_jax:
            return TrainingData([Steps.build(y, valid_mask, pooled_axes=1)], 1, [states])
        y, lengths = y[valid_mask], valid_mask.sum(1)
        states = None if states is None else states[valid_mask]
    if not (total := int(lengths.sum())):
        raise ValueError("y holds no steps to fit.")
    one_row = np.count_nonzero(lengths) == 1 or (total < _MIN_STEPS_FOR_ROWS and not in_jax)
    # The width is a multiple of the longest sequence's length, outliers excluded.
    typical_length = int(lengths[lengths <= 8 * total // np.count_nonzero(lengths)].max())
    width = round_up_finely(typical_length * max(_ROW_WIDTH // typical_length, 1))
    packed = engine.pack_sequences(
        lengths, engine.round_up_chain_length(total) if one_row else width
    )
    if one_row:
        packed = [jax.tree.map(lambda x: x[0], packed[0])]
    y, is_observed, *_ = Steps.build(y, np.ones(len(y), bool))
    buckets = [Steps(y[r.indices], is_observed[r.indices] & r.valid_mask, *r[1:]) for r in packed]
    packed_states = [None if states is None else states[r.indices] for r in packed]
    return TrainingData(buckets, int(not one_row), packed_states)


def read_model_and_data(
    model: Any, emission: str | None, components: int | None, y: Any, mask: Any, pool: bool
) -> tuple[HMM, Tensor, np.ndarray | None]:
    """For a number of states, the model is a placeholder with the right shapes."""
    if not isinstance(model, int | np.integer):
        if emission is not None or components is not None:
            raise ValueError(
                "emission= and components= go with a number of states. A model has its own."
            )
        model = as_hmm(model)
        return model, *read_observations(y, model.emission.size, mask)
    count = engine.check_label_count(model, "The number of states")
    family = check_choice(emission or "gaussian", "emission", _FAMILIES)
    components = 1 if components is None else check_integer(components, "components", 1)
    row_count = engine.check_label_count(count * components, "The number of states * components")
    if components > 1 and family == "categorical":
        raise ValueError("components must be 1 for symbols, whose mixture is categorical too.")
    y, lengths = read_observations(y, 1 if family == "categorical" else None, mask)
    if y.shape[-1] > max(math.prod(y.shape[:-1]) if pool else y.shape[-2], 1):
        raise ValueError(
            f"y must have shape (..., time, k), but {y.shape} has more components than steps. "
            "For a panel of univariate series, pass y[..., None]."
        )
    remedy = "Lower the number of states."
    check_size(
        row_count * math.prod(y.shape[:-1]), y.size, f"Fitting {count:,} states to y", remedy
    )
    ones = np.ones((row_count, y.shape[-1]))
    placeholder: Any
    if family == "categorical":
        symbols = _count_symbols(y, mask)
        subject = f"A model of {count:,} states and {symbols:,} symbols"
        check_size(count * symbols, y.size, subject, "Number the symbols from 0, with no gaps.")
        placeholder = Categorical(np.full((count, symbols), 1 / symbols))
    elif family == "full_gaussian":
        placeholder = FullGaussian(0 * ones, ones[:, None] * np.eye(y.shape[-1]))
    else:
        placeholder = Gaussian(0 * ones, ones) if family == "gaussian" else Poisson(ones)
    if components > 1:
        placeholder = Mixture(np.full((count, components), 1 / components), placeholder)
    uniform = np.full((count, count), 1 / count)
    return HMM(uniform[0], uniform, placeholder), y, lengths


def _count_symbols(y: Tensor, mask: Any) -> int:
    if is_traced(y, mask):
        raise TypeError("Symbols cannot be counted under jit or vmap: pass an HMM as the model.")
    xp: Any = jnp if is_off_host(y, mask) else np
    with jax.core.eval_context():
        symbols = xp.asarray(y)[..., 0]
        symbols = (
            symbols if mask is None else xp.where(engine.read_mask(mask, y.shape[-2]), symbols, 0)
        )
        count = int(xp.max(symbols, where=xp.isfinite(symbols), initial=0)) + 1
    if count > _MAX_SYMBOLS:
        raise ValueError(
            f"y holds the symbol {count - 1}. Number the symbols from 0, with no gaps."
        )
    return count


def read_fixed(model: Any, fixed: Any) -> tuple[Any, Any]:
    """Read `fixed=`, so that the starting rows still sum to 1 with their fixed entries."""
    start, fixed_mask = fix_parameters(model, fixed)
    emission_mask = getattr(fixed_mask, "emission", None)
    emission_mask = (
        emission_mask.components if isinstance(emission_mask, Mixture) else emission_mask
    )
    if isinstance(emission_mask, FullGaussian) and not is_traced(fixed_mask):
        for name, axes in (("mean", -1), ("cov", (-2, -1))):
            masks = np.asarray(getattr(emission_mask, name))
            if np.any(masks.any(axes) != masks.all(axes)):
                raise ValueError(f"fixed must hold all of a state's {name}, or none of it.")
    leaves, structure = flatten(start)
    indices = [i for i, constraint in enumerate(get_constraints(start)) if constraint is simplex]
    for i in indices if isinstance(fixed, dict) else ():
        value, masks = leaves[i], jax.tree.leaves(fixed_mask)[i]
        free_mass, free = 1 - (value * masks).sum(-1, keepdims=True), value * ~masks
        total = free.sum(-1, keepdims=True)
        if not is_traced(value) and np.any(
            (value < 0) | (free_mass < -1e-4) | (total == 0) & (free_mass > 1e-4)
        ):
            raise ValueError("The probabilities in fixed must let each row sum to 1.")
        leaves[i] = value * masks + free * free_mass.clip(0) / (total + (total == 0))
    return structure.unflatten(leaves), fixed_mask


def pair_with_ranks(model: Any, fixed_mask: Any) -> dict[str, tuple[Any, list[int | None]]]:
    return {"model": (model, get_ranks(model)), "fixed": (fixed_mask, get_ranks(fixed_mask))}
