"""The 30 combinations of error, trend and season: by name for users, and by index for kernels."""

import re
from typing import Any, NamedTuple, Self

import numpy as np

from jts._core.arrays import Tensor

_ERRORS, _TRENDS, _SEASONS = ("A", "M"), ("N", "A", "Ad", "M", "Md"), ("N", "A", "M")
# Saved panels hold indices into this tuple, so its order cannot change.
FORMS = tuple(e + t + s for s in _SEASONS for t in _TRENDS for e in _ERRORS)

NON_SEASONAL_COUNT = len(_TRENDS) * len(_ERRORS)


def _split_index(index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The indices in `_ERRORS`, `_TRENDS` and `_SEASONS` of the parts of `FORMS[index]`."""
    return index % len(_ERRORS), index // len(_ERRORS) % len(_TRENDS), index // NON_SEASONAL_COUNT


class Form(NamedTuple):
    """A form as flags, which may be traced.

    Attributes:
        has_relative_error: Whether the error is multiplicative.
        has_growth: Whether the trend is multiplicative. It is the constant False in a kernel
            that is compiled without such trends, which saves a power at each step.
        has_seasonal_factors: Whether the season is multiplicative.
    """

    has_relative_error: Tensor
    has_trend: Tensor
    is_damped: Tensor
    has_growth: Tensor
    has_season: Tensor
    has_seasonal_factors: Tensor

    @classmethod
    def from_index(cls, index: Tensor, allows_growth: bool = True) -> Self:
        """The flags of `FORMS[index]`."""
        error, trend, season = _split_index(index)
        is_damped, has_growth = (trend == 2) | (trend == 4), allows_growth and trend > 2
        return cls(error > 0, trend > 0, is_damped, has_growth, season > 0, season > 1)

    @classmethod
    def from_name(cls, name: str) -> Self:
        return cls.from_index(FORMS.index(name))

    @property
    def needs_positive_data(self) -> Tensor:
        return self.has_relative_error | self.has_growth | self.has_seasonal_factors


def split_form(name: Any, wildcard: str = "") -> tuple[str, str, str]:
    """The error, trend and season of a name such as `"MAdM"`."""
    pattern = f"([AM{wildcard}])([N{wildcard}]|[AM]d?)([NAM{wildcard}])"
    match = re.fullmatch(pattern, name) if isinstance(name, str) else None
    if match is None:
        raise ValueError(
            "form must name an error (A, M), a trend (N, A, Ad, M, Md) and a season "
            f"(N, A, M), as in 'MAdM'{', with Z for any part to choose' * bool(wildcard)}, "
            f"got {name!r}."
        )
    return match[1], match[2], match[3]


def find_neighbors(index: Tensor) -> Tensor:
    """Which of `FORMS` differ from `FORMS[index]` in at most one of error, trend and season."""
    pairs = zip(
        _split_index(index), _split_index(np.arange(len(FORMS), dtype=np.int32)), strict=True
    )
    return sum((own != other).astype(np.int32) for own, other in pairs) <= 1


def format_label(name: str) -> str:
    """`"ETS(M,Ad,M)"` for `"MAdM"`."""
    return f"ETS({','.join(split_form(name))})"
