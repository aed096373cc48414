"""What a fit returns, and selecting series or candidates from a result."""

import copy
from typing import Any, Generic, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.display import Displayable, Table, expand_parameters, select_rows
from jts._core.parameters import name_leaves
from jts._core.pooling import map_batched
from jts._core.status import Status, count_statuses

_MAX_PRINTED_ENTRIES, _MAX_PRINTED_COLUMNS = 64, 6

Model = TypeVar("Model")


def compute_information_criterion(
    name: str, loglik: Tensor, num_params: Tensor, nobs: Tensor
) -> Tensor:
    """AIC, AICc or BIC. AICc is +inf unless `nobs > num_params + 1`."""
    xp = get_namespace(loglik, num_params, nobs)
    k, n = (xp.asarray(count, loglik.dtype) for count in (num_params, nobs))
    if name == "bic":
        return k * xp.log(xp.maximum(n, 1)) - 2 * loglik
    aic = 2 * k - 2 * loglik
    if name == "aic":
        return aic
    return xp.where(n > k + 1, aic + 2 * k * (k + 1) / xp.maximum(n - k - 1, 1), xp.inf)


class LikelihoodBasis(NamedTuple):
    """What a likelihood is of. `compare_fits` requires the same of every fit.

    Attributes:
        box_cox: The power of a transform whose Jacobian the likelihood leaves out. 1 is none.
        differences: The order of differencing at lag 1, d.
        seasonal_lags: The order of seasonal differencing times its period, mD.
        diffuse_count: How many diffuse steps the criteria cover besides `nobs`, or `None` if the
            criteria are those of `loglik` and `nobs`.
        is_discrete: Whether it is a probability and not a density.
    """

    box_cox: Tensor = 1
    differences: Tensor = 0
    seasonal_lags: Tensor = 0
    diffuse_count: Tensor = None
    is_discrete: bool = False


def describe_likelihood(model: Any) -> LikelihoodBasis:
    """The result of the model's method of this name or, without one, a density of the data."""
    return getattr(model, "describe_likelihood", LikelihoodBasis)()


class Fit(Displayable, Generic[Model]):
    """A fitted model. For a panel every leaf has its leading axes, and `fit[i]` takes one series.

    Attributes:
        model: The model at the best point that the optimiser accepted.
        objective: The loss there. For a likelihood fit it is `-loglik`.
        status: A `Status` code.
        steps: How many times the loss was evaluated.
        loglik: The log-likelihood. This and the rest are `None` unless the fit has a likelihood.
        nobs: How many observations the likelihood counts.
        num_params: How many parameters were estimated.
        data_checksum: A weighted sum of the observations, by which `compare_fits` tells data apart.
    """

    model: Model
    objective: Float[Tensor, "*batch"]
    status: Int[Tensor, "*batch"]
    steps: Int[Tensor, "*batch"]
    loglik: Float[Tensor, "*batch"] | None = None
    nobs: Int[Tensor, "*batch"] | None = None
    num_params: Int[Tensor, "*batch"] | None = None
    data_checksum: Float[Tensor, "*batch"] | None = eqx.field(default=None, kw_only=True)

    @property
    def aic(self) -> Float[Tensor, "*batch"]:
        """Akaike's information criterion."""
        return self._compute_criterion("aic")

    @property
    def aicc(self) -> Float[Tensor, "*batch"]:
        """AIC corrected for small samples."""
        return self._compute_criterion("aicc")

    @property
    def bic(self) -> Float[Tensor, "*batch"]:
        """The Bayesian information criterion."""
        return self._compute_criterion("bic")

    def _compute_criterion(self, name: str) -> Tensor:
        if self.loglik is None:
            return None
        return compute_information_criterion(name, self.loglik, self.num_params, self.nobs)

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, np.shape(self.status))

    def get_parameters(self) -> dict[str, Tensor]:
        """The estimates by name, each with the panel's leading axes."""
        if hasattr(self.model, "get_parameters"):
            return self.model.get_parameters()
        return name_leaves(self.model)

    def get_label(self) -> np.ndarray:
        """The model's name, or one for each series, as an object array."""
        return np.array(getattr(self.model, "label", type(self.model).__name__), object)

    def describe_likelihood(self) -> LikelihoodBasis:
        """What `loglik` and the criteria are of, for `compare_fits`."""
        return describe_likelihood(self.model)

    def drop_history(self) -> Self:
        """The fit without its records of the data, so that it can be joined to any other."""
        result = copy.copy(self)
        vars(result)["data_checksum"] = None
        return result

    def get_standard_errors(self) -> dict[str, Tensor]:
        """The standard errors that the fit holds, under the names of `get_parameters`."""
        return {}

    def format_scores(self) -> list[str]:
        """Lines of text with the scores and the status of one series."""
        status = Status(int(self.status))
        line = f"status {status.name}" + f": {status.message}" * bool(status)
        if self.loglik is None:
            return [line if np.isnan(self.objective) else f"objective {self.objective:.6g}, {line}"]
        scores = {"loglik": self.loglik, "AIC": self.aic, "AICc": self.aicc, "BIC": self.bic}
        return [
            "   ".join(f"{name} {float(value):.3f}" for name, value in scores.items()),
            f"{self.nobs} observations, {line}",
        ]

    def build_table(self) -> Table:
        shape, size = np.shape(self.status), np.size(self.status)
        label, small, notes = self.get_label(), {}, []
        for name, values in self.get_parameters().items():
            if values.size <= _MAX_PRINTED_ENTRIES * size:
                small[name or "value"] = values
            else:
                notes.append(f"{name} has shape {values.shape}")
        columns = expand_parameters(
            small, shape, getattr(self.model, "regressor_names", None) or ()
        )
        if not shape:
            return Table(
                str(label), ("", "estimate"), [*columns.items()], notes + self.format_scores()
            )
        score = "objective" if self.loglik is None else "loglik"
        if omitted := list(columns)[_MAX_PRINTED_COLUMNS:]:
            notes.append(f"and {len(omitted)} more parameters")
        columns = {score: np.asarray(getattr(self, score))} | columns
        names, status = [name for name in columns if name not in omitted], np.asarray(self.status)
        rows = [
            (", ".join(map(str, index)), np.broadcast_to(label, shape)[index])
            + (Status(status[index]).name, *(columns[name][index] for name in names))
            for index in zip(*np.unravel_index(select_rows(size), shape), strict=True)
        ]
        header = ("index", "model", "status", *names)
        return Table(f"Fit of {size} series", header, rows, [*notes, count_statuses(status)], size)


def get_model(value: Any) -> Any:
    """Wherever a model is asked for, a fit is accepted in its place."""
    return value.model if isinstance(value, Fit) else value


def to_fit(value: Any, batch_shape: tuple[int, ...], dtype: Any = float) -> Fit:
    """A fit as it is, or a bare model as a fit with the status `OK` and no objective."""
    if isinstance(value, Fit):
        return value
    zeros = np.zeros(batch_shape, np.int32)
    return Fit(value, np.full(batch_shape, np.nan, dtype), zeros, zeros)


def take_best(candidates: Model, *scores: Float[Tensor, "..."], axis: int = 0) -> Model:
    """For each series, the candidate with the lowest score. All arrays begin with its axes.

    A score of NaN or +inf rules a candidate out. If that leaves none, the next of `scores` decides.
    """
    xp, axis, score = get_namespace(candidates, scores), axis % scores[0].ndim, scores[-1]
    for preferred in scores[-2::-1]:
        score = xp.where((preferred < xp.inf).any(axis, keepdims=True), preferred, score)
    best = xp.argmin(xp.where(xp.isnan(score), xp.inf, score), axis, keepdims=True)

    def take(leaf: Tensor) -> Tensor:
        if best.size == 1:  # A slice, which can be compiled inline where a gather cannot.
            return leaf[(slice(None),) * axis + (best.ravel()[0], ...)]
        index = best.reshape(best.shape + (1,) * (leaf.ndim - best.ndim))
        return xp.take_along_axis(leaf, index, axis).squeeze(axis)

    return jax.tree.map(take, candidates)


def take_series(result: Model, index: Any, batch_shape: tuple[int, ...]) -> Model:
    """Index the batch axes of every array in a result."""
    if not batch_shape:
        raise TypeError("This result is for one series, so it cannot be indexed.")
    index = index if isinstance(index, tuple) else (index,)
    if not is_traced(index):
        np.broadcast_to(0, batch_shape)[index]  # JAX would clip an index that is out of range.
    if not any(part is Ellipsis for part in index):
        index = (*index, ...)

    def take(leaf: Any) -> Any:
        return leaf[(*index, *[slice(None)] * (leaf.ndim - len(batch_shape)))]

    return map_batched(take, result)
