"""The rows of a summing matrix that are totals, as a sparse linear map."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy import sparse

from jts._core.arrays import Tensor, as_float, get_namespace, is_traced


@dataclasses.dataclass(frozen=True, eq=False)
class Totals:
    """`A` in the summing matrix `[A; I]`. Coherent `y` have `C y = 0`, for `C = [I, -A]`."""

    matrix: sparse.csr_array

    @classmethod
    def from_summing_matrix(cls, summing_matrix: Any, series_count: int) -> "Totals":
        if is_traced(summing_matrix):
            raise TypeError("summing_matrix must be concrete: close over it, or bind it first.")
        if not sparse.issparse(summing_matrix):
            summing_matrix = np.asarray(as_float(summing_matrix, "summing_matrix"))
        shape = summing_matrix.shape
        if len(shape) != 2 or not 0 < shape[1] < shape[0] == series_count:
            raise ValueError(
                f"summing_matrix must have a row for each of the {series_count} series of "
                f"forecast, and a column for each bottom series, got shape {shape}."
            )
        matrix, total_count = sparse.csr_array(summing_matrix, dtype=float), shape[0] - shape[1]
        if (matrix[total_count:] != sparse.eye_array(shape[1], format="csr")).nnz:
            raise ValueError(
                f"The last {shape[1]} rows of summing_matrix must be the identity: put the totals "
                "first and the bottom series last, in forecast too."
            )
        if not np.isfinite(matrix.data).all():
            raise ValueError("summing_matrix must be finite.")
        return cls(matrix[:total_count])

    @property
    def row_count(self) -> int:
        return self.matrix.shape[0]

    @functools.cached_property
    def _transpose(self) -> sparse.csr_array:
        return self.matrix.T.tocsr()

    def sum_bottom(self, bottom: Float[Tensor, "bottom k"]) -> Float[Tensor, "totals k"]:
        """`A b`."""
        return _multiply_sparse(self.matrix, bottom)

    def sum_by_bottom(self, values: Float[Tensor, "totals k"]) -> Float[Tensor, "bottom k"]:
        """`A' v`: for each bottom series, the sum over the totals that contain it."""
        return _multiply_sparse(self._transpose, values)

    def prepend_totals(self, bottom: Float[Tensor, "bottom k"]) -> Float[Tensor, "series k"]:
        """`S b`."""
        return get_namespace(bottom).concatenate([self.sum_bottom(bottom), bottom])

    def compute_gaps(self, values: Float[Tensor, "series k"]) -> Float[Tensor, "totals k"]:
        """`C y`: each total minus the sum of its bottom series."""
        return values[: self.row_count] - self.sum_bottom(values[self.row_count :])

    def apply_transpose(self, multipliers: Float[Tensor, "totals k"]) -> Float[Tensor, "series k"]:
        """`C' m`."""
        bottom = self.sum_by_bottom(-multipliers)
        return get_namespace(multipliers).concatenate([multipliers, bottom])

    def square_weights(self) -> "Totals":
        """The map with each weight squared, which sums variances."""
        return Totals(self.matrix.power(2))


def _multiply_sparse(matrix: Any, values: Float[Tensor, "columns k"]) -> Float[Tensor, "rows k"]:
    if get_namespace(values) is np:
        return (matrix @ values).astype(values.dtype, copy=False)
    entries = matrix.tocoo()
    terms = entries.data.astype(values.dtype)[:, None] * values[entries.col]
    return jax.ops.segment_sum(terms, entries.row, matrix.shape[0])
