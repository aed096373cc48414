"""Fitting a switching regression to each series of a panel, or to pooled sequences."""

from typing import Any

import jax
import numpy as np

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.checksum import attach_checksum
from jts._core.execution import map_series
from jts._core.fixed import count_free_parameters
from jts._core.precision import apply_precision_policy
from jts._core.random import draw_standard_normals
from jts._core.results import Fit
from jts._core.status import warn_statuses
from jts.hmm._switching.estimate import fit_series
from jts.hmm._switching.inputs import replace_static
from jts.hmm._switching.model import (
    SwitchingRegression,
    build_redundancy_mask,
    find_shared_columns,
    pack_parameters,
)
from jts.hmm._training_data import build_training_data, pair_with_ranks, read_fixed


@apply_precision_policy("model", "y")
def fit_regression(
    model: SwitchingRegression,
    y: Tensor,
    lengths: np.ndarray | None,
    valid_mask: Any,
    pool: bool,
    is_random: Tensor,
    restarts: int,
    key: Any,
    fixed: Any,
    max_steps: int,
    tolerance: float,
    *,
    optimizer: Any,
    dtype: Any = None,
) -> Fit[SwitchingRegression]:
    """`y` is a table of the series and its regressors. The other arguments are those of `fit`."""
    data = build_training_data(y, lengths, valid_mask, pool, (model, fixed, tolerance))
    model, fixed_mask = _record_fixed(*read_fixed(model, fixed))
    is_redundant = jax.tree.map(lambda a, b: a | b, fixed_mask, build_redundancy_mask(model))
    # Every series draws alike, so that its answer does not depend on its neighbours.
    shape = (restarts + 1, model.num_states, len(find_shared_columns(model)))
    if key is None:
        draws = np.random.RandomState(0).standard_normal(shape)
    else:
        draws = draw_standard_normals(key, shape, np.float32)
    result = map_series(fit_series, optimizer=optimizer)(
        **pair_with_ranks(model, fixed_mask),
        y=data.ranked,
        is_random=(is_random, 0),
        num_params=(count_free_parameters(model, is_redundant), 0),
        key=(draws.astype(dtype), None),
        limits=((np.zeros((), dtype) + tolerance, np.int32(max_steps)), None),
    )
    warn_statuses(result.status, "jts.hmm.fit")
    if lengths is not None or valid_mask is not None or pool:
        return result
    xp = get_namespace(y)
    return attach_checksum(result, xp.where(xp.isnan(y).any(-1), 0, y[..., 0]))


def _record_fixed(
    model: SwitchingRegression, fixed_mask: SwitchingRegression
) -> tuple[SwitchingRegression, SwitchingRegression]:
    """Set `fixed_entries` to the entries that every series holds."""
    entries: tuple[int, ...] = ()
    if not is_traced(fixed_mask):
        mask = pack_parameters(jax.tree.map(np.asarray, fixed_mask))
        if np.any(find_shared_columns(model) & mask.table.any(-2) & ~mask.table.all(-2)):
            raise ValueError("fixed must hold a shared parameter in all states, or in none.")
        flags = [x.all(tuple(range(x.ndim - 2))).ravel() for x in (mask.transition, mask.table)]
        entries = tuple(np.flatnonzero(np.concatenate(flags)).tolist())
    model, fixed_mask = (replace_static(x, fixed_entries=entries) for x in (model, fixed_mask))
    return model, fixed_mask
