"""The rounds of `auto`. Each trains a batch with the axes `(..., candidates, folds)`."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import map_series
from jts._core.results import take_best
from jts.narx._candidates import Candidate, Schedule, Trainer, build_template, train_candidate
from jts.narx._record import Problem, Record


class Stage(NamedTuple):
    """Training for at most `max_steps` iterations, at the search's horizon over `divisor`."""

    divisor: int
    max_steps: int


class Setting(NamedTuple):
    """A network's hidden units, and its penalty on a log scale: 0 is weak, and 1 is strong."""

    width: int
    strength: float


class Selection(NamedTuple):
    """The best candidate and the best linear one. Their axis of candidates has length 1."""

    best: Candidate
    linear: Candidate


_LINEAR_STAGES = Stage(1 << 30, 6), Stage(16, 4), Stage(1, 6)
_LINEAR_PENALTY, _WEAK_PENALTY, _STRONG_PENALTY = 0.1, 0.5, 40.0
# On a short series, a greater penalty would leave every network linear.
_STRONG_PENALTY_PER_ROW = 0.04
# A network must lower the linear model's validation error by this factor.
_MAX_RELATIVE_ERROR = 0.98


def attach_ranks(tree: Any, batch_rank: int) -> tuple[Any, list[int | None]]:
    """An argument of `map_series` whose leaves all have `batch_rank` leading axes."""
    return tree, [leaf.ndim - batch_rank for leaf in jax.tree.leaves(tree)]


def compute_score(candidates: Candidate) -> Float[Tensor, "..."]:
    """The mean log error of the folds, which no single fold that extrapolates can dominate."""
    errors = candidates.validation_error
    xp = get_namespace(errors)
    return xp.log(xp.where(xp.isnan(errors), np.inf, errors) + np.finfo(errors.dtype).tiny).mean(-1)


class Search(NamedTuple):
    """A search on one sample of each series of a panel.

    Attributes:
        problem: What the candidates of each series share.
        record: The sample.
        horizon: The length of the simulations that validate a candidate.
        key: Draws the initial weights.
        trainer: The static options of every training.
        stages: Those of a network. With as many as a linear model has, they share a compilation.
        folds: The folds to hold out in turn.
    """

    problem: Problem
    record: Record
    horizon: int
    key: PRNGKeyArray
    trainer: Trainer
    stages: tuple[Stage, ...]
    folds: tuple[int, ...]

    @property
    def axis(self) -> int:
        """The axis of the candidates."""
        return self.problem.status.ndim

    def take_candidates(self, candidates: Candidate, indices: Int[Tensor, "... k"]) -> Candidate:
        xp = get_namespace(candidates, indices)
        shape = (*self.problem.status.shape, indices.shape[-1])

        def take_leaf(leaf: Tensor) -> Tensor:
            index = xp.broadcast_to(indices, shape).reshape(shape + (1,) * (leaf.ndim - len(shape)))
            return xp.take_along_axis(leaf, index, self.axis)

        return jax.tree.map(take_leaf, candidates)

    def take_lowest(self, candidates: Candidate, scores: Tensor, count: int) -> Candidate:
        ranking = get_namespace(scores).argsort(scores, axis=-1, stable=True)
        return self.take_candidates(candidates, ranking[..., :count])

    def validate_linear_models(self, structures: Int[Tensor, "... k"]) -> Candidate:
        """Train a linear model with each of these structures, from zero weights."""
        shape = (*self.problem.status.shape, structures.shape[-1], len(self.folds))
        zeros, integers = np.zeros(shape, self.record.y.dtype), np.zeros(shape, np.int32)
        size = optax.tree.size(build_template(self.problem.structures, self.trainer.max_width))
        weights = np.zeros((*shape, size), zeros.dtype)
        settings = integers + structures[..., None], integers, zeros + _LINEAR_PENALTY
        starts = Candidate(*settings, weights, weights, integers, zeros, zeros, zeros, integers)
        by_stage = self._train_on_folds(starts, _LINEAR_STAGES)
        return take_best(by_stage, by_stage.validation_error.mean(-1), axis=-1)

    def validate_networks(self, groups: list[tuple[Candidate, Setting]]) -> Candidate:
        """Train networks from each group of linear models, and keep the best stage of each."""
        row_count = self.problem.row_count[..., None, None].astype(self.record.y.dtype)
        strong_penalty = (_STRONG_PENALTY_PER_ROW * row_count).clip(_WEAK_PENALTY, _STRONG_PENALTY)
        ratio = strong_penalty / _WEAK_PENALTY
        starts = [
            linear._replace(
                width=linear.width + width,
                penalty=0 * linear.penalty + _WEAK_PENALTY * ratio**strength,
                centre=linear.weights,
            )
            for linear, (width, strength) in groups
        ]
        by_stage = self._train_on_folds(self._join_candidates(starts), self.stages)
        return take_best(by_stage, compute_score(by_stage), axis=-1)

    def select_best(self, linear: Candidate, rounds: list[Candidate]) -> Selection:
        """The best of the networks that beat the best linear model, or else that model."""
        xp = get_namespace(linear)
        best_linear = self.take_lowest(linear, linear.validation_error.mean(-1), 1)
        candidates = self._join_candidates([best_linear, *rounds])
        errors = candidates.validation_error.mean(-1)
        # The linear model is first, so it wins if no score is finite.
        is_better = errors < _MAX_RELATIVE_ERROR * errors[..., :1]
        scores = xp.where(is_better, compute_score(candidates), np.inf)
        return Selection(self.take_lowest(candidates, scores, 1), best_linear)

    def refit_networks(self, members: Candidate, max_steps: Int[Tensor, "..."]) -> Candidate:
        """Continue training on all folds."""
        xp = get_namespace(members, max_steps)
        # The stages before the last take no steps. They let every round share one compilation.
        is_last = np.arange(len(self.stages)) == len(self.stages) - 1
        max_steps = xp.asarray(max_steps)[..., None, None, None] * is_last
        horizons = members.horizon[..., None] + 0 * max_steps
        trained = self._train_candidates(members, horizons, max_steps, np.int32(-1))
        return jax.tree.map(lambda leaf: leaf.take(len(is_last) - 1, self.axis + 2), trained)

    def _join_candidates(self, groups: list[Candidate]) -> Candidate:
        xp = get_namespace(groups)
        return jax.tree.map(lambda *leaves: xp.concatenate(leaves, self.axis), *groups)

    def _train_on_folds(self, candidates: Candidate, stages: tuple[Stage, ...]) -> Candidate:
        """The candidates after each stage, with the axes `(..., candidates, stages, folds)`."""
        divisors, max_steps = np.array(stages).T
        horizons = np.maximum(self.horizon // divisors, 1)
        trained = self._train_candidates(candidates, horizons, max_steps, np.array(self.folds))
        return jax.tree.map(lambda leaf: leaf.swapaxes(self.axis + 1, self.axis + 2), trained)

    def _train_candidates(
        self, candidates: Candidate, horizons: Tensor, max_steps: Tensor, folds: Tensor
    ) -> Candidate:
        """The candidates after each stage, with the axes `(..., candidates, folds, stages)`."""
        index = (slice(None),) * self.axis + (None, None)
        problem, record = jax.tree.map(lambda leaf: leaf[index], (self.problem, self.record))
        shape = (*candidates.width.shape, horizons.shape[-1])
        xp = get_namespace(horizons, max_steps)
        schedule = Schedule(
            *(xp.broadcast_to(values, shape).astype(np.int32) for values in (horizons, max_steps)),
            *(xp.broadcast_to(v, shape[:-1]).astype(np.int32) for v in (folds, self.horizon)),
        )
        return map_series(train_candidate, trainer=self.trainer)(
            problem=attach_ranks(problem, self.axis + 2),
            record=attach_ranks(record, self.axis + 2),
            candidate=attach_ranks(candidates, self.axis + 2),
            schedule=attach_ranks(schedule, self.axis + 2),
            key=(self.key, None),
        )
