"""How the fields of each class changed from one format version to the next.

A migration maps the description of an object's fields, as docs/saving.md defines it, to that of
the next version. It also applies to subclasses, a user's own included.
"""

from collections.abc import Callable, Sequence
from typing import Any

Fields = dict[str, Any]


def add_fields(**defaults: Any) -> Callable[[Fields], Fields]:
    """A migration that adds fields with these descriptions."""
    return lambda fields: defaults | fields


def _migrate_training(fields: Fields) -> Fields:
    leaves = fields["optimizer_state"]["tuple"]
    keys = [str(index) for index in range(len(leaves))]
    return fields | {"optimizer_state": {"dict": keys, "values": leaves}, "state": None}


# `MIGRATIONS[n]` converts version n to version n + 1, by the names of classes in files.
MIGRATIONS: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    1: {
        "Fit": add_fields(data_checksum=None),
        "Forecast": add_fields(distribution=None, confirmed_status=None),
        "Forecaster": add_fields(regressor_names=None),
        "dlm.Cycle": add_fields(initial_variance=None),
        "dlm.DLM": add_fields(box_cox=None),
        "dlm.Intervention": add_fields(index=None, initial_mean=None, initial_variance=None),
        "dlm.Level": add_fields(initial_mean=None, initial_variance=None),
        "dlm.Regression": add_fields(initial_mean=None, initial_variance=None),
        "dlm.Seasonal": add_fields(initial_variance=None),
        "dlm.Trend": add_fields(initial_mean=None, initial_variance=None),
        "kalman.Unknowns": add_fields(log_scale=None),
        "frames.Columns": add_fields(
            levels={"tuple": []},
            calendar={"tuple": []},
            holidays=None,
            totals={"tuple": []},
            reconcile="mint_shrink",
        ),
        "frames.FrameFit": add_fields(recipe=None, selected=None, is_outlier=None),
        "linear.Regression": add_fields(regressor_names=None),
        "narx.NARX": add_fields(nobs=None, dof=None),
        "dlm.DLMFit": add_fields(marginal_loglik=None, num_diffuse=None),
        "nn.Training": _migrate_training,
        "sarima.SARIMA": add_fields(mean_residue=None),
        "sarima.SARIMAPanel": add_fields(mean_residue=None),
    },
}
VERSION = max(MIGRATIONS) + 1


def migrate_fields(fields: Fields, class_names: Sequence[str], version: int) -> Fields:
    """Convert the fields of an object with this class and these bases to the current version."""
    for step in range(version, max(MIGRATIONS) + 1):
        for name in class_names:
            fields = MIGRATIONS[step].get(name, dict)(fields)
    return fields
