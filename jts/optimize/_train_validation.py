"""Scoring a model on held-out data, in inference mode."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jts._core.arrays import check_integer, check_key
from jts._core.results import get_model
from jts.optimize._batches import is_stream
from jts.optimize._samples import Batch, convert_batch, read_samples
from jts.optimize._train_log import Training
from jts.optimize._train_step import Loss, Scores, call_loss, restore_carried


def evaluate(
    loss: Loss,
    model: Any,
    data: Any,
    *,
    batch_size: int = 32,
    state: PyTree = None,
    key: PRNGKeyArray | None = None,
) -> dict[str, float]:
    """The mean loss and metrics of a model on held-out data, in inference mode.

    `data` is like the `validation` of `train`, and the other arguments are the same as there.
    """
    if not callable(loss):
        raise TypeError("loss must be a function, and comes first: evaluate(loss, model, data).")
    key = jax.random.key(0) if key is None else check_key(key)
    validator = Validator.build(loss, data, check_integer(batch_size, "batch_size", 1), state, key)
    saved = model.state if isinstance(model, Training) else None
    return validator.score(get_model(model), restore_carried(state, saved))


class Validator(NamedTuple):
    """Every validation sample once, in order. `batch_size` is that of `initial_state`."""

    loss: Loss
    batches: list[Batch]
    batch_size: int
    initial_state: PyTree
    key: PRNGKeyArray

    @classmethod
    def build(cls, loss: Loss, data: Any, batch_size: int, state: PyTree, key: Any) -> Self:
        data = data if isinstance(data, tuple) else (data,)
        if any(isinstance(item, str) for item in data):
            raise TypeError("validation data must be arrays, or a list of batches, not text.")
        if not is_stream(data):
            samples = read_samples(data, "validation", loss)
            batches = list(map(samples.take, samples.split(batch_size)))
            return cls(loss, batches, batch_size, state, key)
        if isinstance(data[0], Iterator):
            raise TypeError("validation is read many times: give arrays, or a list of batches.")
        if not (batches := [convert_batch(batch, copy=True) for batch in data[0]]):
            raise ValueError("validation holds no batches.")
        return cls(loss, batches, max(map(_count_samples, batches)), state, key)

    def score(self, model: PyTree, trained_state: PyTree) -> Scores:
        """The mean scores. Running statistics, in an `eqx.nn.State`, come from `trained_state`."""
        model, rows = eqx.nn.inference_mode(model), []
        state = trained_state if self.initial_state is None else self.initial_state
        if trained_state is not None:
            state = jax.tree.map(_select_statistics, state, trained_state, is_leaf=_is_statistics)
        for index, batch in enumerate(self.batches):
            scores, state = self._score_batch(model, batch, state, np.int32(index))
            rows.append(scores)
        rows, sizes = jax.device_get(rows), list(map(_count_samples, self.batches))
        return {k: float(np.average([float(r[k]) for r in rows], weights=sizes)) for k in rows[0]}

    def _score_batch(self, model: PyTree, batch: Batch, state: PyTree, index: Any) -> tuple:
        def truncate(leaf: Any) -> Any:
            if _is_statistics(leaf) or self.batch_size not in np.shape(leaf):
                return leaf
            return leaf[(slice(None),) * leaf.shape.index(self.batch_size) + (slice(size),)]

        if state is not None and (size := _count_samples(batch)) < self.batch_size:
            # An axis can have the batch's length by coincidence. Then the loss rejects the slice.
            with contextlib.suppress(TypeError, ValueError):
                rows = jax.tree.map(truncate, state, is_leaf=_is_statistics)
                return call_loss(self.loss, model, batch, rows, self.key, index)[1][0], state
        return call_loss(self.loss, model, batch, state, self.key, index)[1]


def _count_samples(batch: Batch) -> int:
    return (np.shape(jax.tree.leaves(batch)[0]) or (1,))[0]


def _is_statistics(node: Any) -> bool:
    return isinstance(node, eqx.nn.State)


def _select_statistics(initial: Any, trained: Any) -> Any:
    return trained if _is_statistics(initial) else initial
