"""The result of `train`, and the scores that it accumulates."""

import collections
from typing import Any, TypeVar

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor
from jts._core.results import Fit

Model = TypeVar("Model")


class Training(Fit[Model]):
    """The result of `train`. Its `objective` is the validation loss of `model` or, with no
    validation data, the mean loss of the last `validate_every` steps.

    Attributes:
        history: `"loss"` and each metric, on the batch of every step, before its update.
        validation_history: The same on the validation data, at `validation_steps`.
        validation_steps: How many steps had been taken at each validation.
        optimizer_state: The arrays of the optimiser's state by name, from which `train` can resume.
        state: The carried state that goes with `model`, or `None` if the loss has none.
    """

    history: dict[str, Float[Tensor, "steps"]] = eqx.field(kw_only=True)
    validation_history: dict[str, Float[Tensor, "checks"]] = eqx.field(kw_only=True)
    validation_steps: Int[Tensor, "checks"] = eqx.field(kw_only=True)
    optimizer_state: dict[str, Tensor] = eqx.field(kw_only=True)
    state: Any = eqx.field(kw_only=True, default=None)


class TrainingLog:
    """The scores so far, which continue those of a previous run."""

    def __init__(self, previous: Training | None) -> None:
        self.training: dict[str, list[float]] = collections.defaultdict(list, loss=[])
        self.validation: dict[str, list[float]] = collections.defaultdict(list)
        self.validation_steps: list[int] = []
        if previous is not None:
            self.training.update({k: v.tolist() for k, v in previous.history.items()})
            self.validation.update({k: v.tolist() for k, v in previous.validation_history.items()})
            self.validation_steps = previous.validation_steps.tolist()

    @property
    def step_count(self) -> int:
        return len(self.training["loss"])

    def record_training(self, scores: dict[str, np.ndarray], step_count: int) -> None:
        for name, column in scores.items():
            self.training[name].extend(column[:step_count].tolist())

    def record_validation(self, scores: dict[str, float]) -> None:
        self.validation_steps.append(self.step_count)
        for name, value in scores.items():
            self.validation[name].append(value)

    def average_last(self, step_count: int) -> dict[str, float]:
        """The mean scores of the last steps, without the batches that the optimiser skipped."""
        is_used = np.isfinite(self.training["loss"][-step_count:])
        return {
            name: float(np.mean(values[-step_count:], where=is_used)) if is_used.any() else np.nan
            for name, values in self.training.items()
        }
