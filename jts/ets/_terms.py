"""The model as the kernels take it: every term present, and the form as data."""

import dataclasses
from typing import Any, Self

import jax

from jts._core.arrays import Tensor
from jts._core.execution import Rank
from jts.ets._recursion import Parameters, State


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Terms:
    """The fields of `ETSPanel`. Building a module takes as long as forecasting a short series."""

    form_index: Tensor
    alpha: Tensor
    beta: Tensor
    gamma: Tensor
    phi: Tensor
    initial_level: Tensor
    initial_slope: Tensor
    initial_season: Tensor
    coef: Tensor
    sigma2: Tensor
    variance_factor: Tensor
    checksums: Tensor
    allows_growth: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_parameters(cls, form_index: Tensor, parameters: Parameters, *others: Any) -> Self:
        """`others` are the fields from `sigma2` on."""
        values: Any = (form_index, *parameters[:4], *parameters.initial, parameters.coef, *others)
        return cls(*values)

    @property
    def period(self) -> int:
        return self.initial_season.shape[-1]

    @property
    def regressor_count(self) -> int:
        return 0 if self.coef is None else self.coef.shape[-1]

    def to_parameters(self) -> Parameters:
        initial = State(self.initial_level, self.initial_slope, self.initial_season)
        return Parameters(self.alpha, self.beta, self.gamma, self.phi, initial, self.coef)

    def to_argument(self) -> tuple[Self, Rank]:
        """The terms and the rank of each, for `map_series`."""
        names = [name for name, value in vars(self).items() if value is not None][:-1]
        return self, [int(name in ("initial_season", "coef", "checksums")) for name in names]
