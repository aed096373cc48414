"""What the table records about one public name."""

import dataclasses
import functools
from collections.abc import Callable

import jts

CLAUSES = (
    "float64",  # With x64 off, a concrete call gives float64 and leaves the setting alone.
    "loop",  # A batch equals a loop over its series.
    "padding",  # A padded series gives what the unpadded one does.
    "neighbours",  # A series of NaN, or one with an inf, changes no other.
    "recompile",  # New values compile nothing, and nor does a call that has only the disk cache.
    "vmap",  # jit(vmap(f)) equals the concrete call.
    "grad",  # The gradient is finite, and equals the slope of concrete calls and that of a batch.
    "float32",  # jit(f) on a batch with x64 off stays close.
    "lowering",  # It lowers for CUDA and TPU with no host callback.
    "units",  # With no model among the arguments, rescaling y rescales each result.
    "messages",  # A wrong argument is refused by name.
)
TRACED = ("vmap", "grad", "float32", "lowering")


def exempt_clauses(reason, *clauses):
    """Exempt some clauses, or all of them."""
    return dict.fromkeys(clauses or CLAUSES, reason)


def keep_clauses(*clauses, rest):
    """Exempt all other clauses."""
    return exempt_clauses(rest, *(clause for clause in CLAUSES if clause not in clauses))


@dataclasses.dataclass(eq=False)
class Entry:
    """A public name, one small call of it, and why any clause does not apply.

    Attributes:
        name: Its path below `jts`, and after a space which method or route this entry takes.
        each: The arguments that have a first axis of three series.
        options: The other arguments, which are static.
        exempt: The reason for each clause that does not apply.
        shared: Makes the arguments that all series share, and which are traced too.
        call: Stands in for the function, to reach a method or to read arrays from a table.
        padding: `"nan"` or `"mask"`: how the series are padded.
        timed: Which of `each` have time as their second axis.
        searches: The result is an optimum, which is located to about half the digits.
        follows: It computes in the dtype of its inputs, and so needs x64 for float64.
        free: Arguments that take any value, or text, and so have no wrong one.
        allows: Pairs of an argument and a value that is wrong elsewhere, but right here.
        is_slow: It compiles for so long that its clauses run only with `--slow`.
    """

    name: str
    each: dict = dataclasses.field(default_factory=dict)
    options: dict = dataclasses.field(default_factory=dict)
    exempt: dict = dataclasses.field(default_factory=dict)
    shared: Callable = dict
    call: Callable | None = None
    padding: str = "nan"
    timed: tuple = ("y", "x")
    searches: bool = False
    follows: bool = False
    free: tuple = ()
    allows: tuple = ()
    is_slow: bool = False

    @property
    def export(self):
        return self.name.split()[0]

    @property
    def function(self):
        return self.call or functools.reduce(getattr, self.export.split("."), jts)

    @property
    def clauses(self):
        return [clause for clause in CLAUSES if clause not in self.exempt]
