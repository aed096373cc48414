"""What other packages use of this one, beside its exports."""

from jts.hierarchy._reconcile import METHODS
