"""Converting user arrays, with any mask and batch axes, to chains, and results back."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jts._core.arrays import Tensor, as_float, check_integer, is_traced
from jts._core.execution import (
    allow_promotion,
    get_batch_shape,
    is_off_host,
    is_on_accelerator,
    map_series,
)
from jts._core.series import as_mask, pad_right
from jts.chain._chain import build_chain
from jts.chain._packing import round_up_chain_length

# A matrix of transitions for this many labels takes 128 MiB in float64.
MAX_LABELS = 4096


def check_label_count(count: Any, name: str) -> int:
    """Return a number of labels or states as a Python int, before its square is allocated."""
    if check_integer(count, name, 1) > MAX_LABELS:
        raise ValueError(f"{name} exceeds the limit of {MAX_LABELS:,}, got {count:,}.")
    return int(count)


def read_mask(mask: Any, length: int) -> Tensor:
    """`as_mask`, which leaves a boolean mask on its accelerator."""
    is_valid = is_on_accelerator(mask) and mask.dtype == bool and mask.shape[-1:] == (length,)
    return mask if is_valid else as_mask(mask, length)


class MaskCompactor:
    """Moves the unmasked positions of each series to the front, and restores their order after.

    Concrete series are also padded, so that nearby lengths share a compilation. `inputs` are
    the call's other arrays, which decide whether that is done in NumPy or in JAX.
    """

    @allow_promotion()
    def __init__(self, mask: Any, length: int, inputs: Any) -> None:
        traced = is_traced(mask, inputs)
        self.xp: Any = jnp if is_off_host(mask, inputs) else np
        self.length = length
        self.padded_size = max(length, 1) if traced else round_up_chain_length(length)
        self.mask = np.ones(length, bool) if mask is None else read_mask(mask, length)
        xp: Any = jnp if is_off_host(self.mask) else np
        self.valid_mask = xp.arange(self.padded_size) < self.mask.sum(-1, keepdims=True)
        is_compact = xp is np and np.array_equal(self.valid_mask[..., :length], self.mask)
        self.order = None if is_compact else xp.argsort(~self.mask, axis=-1, stable=True)

    def gather(self, values: Tensor, rank: int) -> Tensor:
        """Reorder an array whose time axis is the `rank`-th from the end."""
        if self.order is not None:
            values = self._take(values, self.order, rank)
        return pad_right(values, self.padded_size, axis=-rank, fill=0)

    @allow_promotion()
    def restore(self, values: Tensor, rank: int, fill: int, *, copies: bool = False) -> Tensor:
        """Undo `gather`. With `copies`, one more axis lies between the batch axes and time."""
        mask = self.mask[..., None, :] if copies else self.mask
        if self.order is not None:
            values = self._take(values, self.xp.maximum(mask.cumsum(-1) - 1, 0), rank)
        trailing = rank - 1
        values = values[(..., slice(self.length), *[slice(None)] * trailing)]
        if isinstance(mask, np.ndarray) and mask.all():
            return values
        return self.xp.where(mask.reshape(mask.shape + (1,) * trailing), values, fill)

    def _take(self, values: Tensor, index: Tensor, rank: int) -> Tensor:
        index = index.reshape(index.shape + (1,) * (rank - 1))
        ndim = max(values.ndim, index.ndim)
        values, index = (x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (values, index))
        return self.xp.take_along_axis(values, index, -rank)


def _fill_masked(value: Any, is_labels: bool) -> Any:
    """Masked scores become NaN, and masked labels -1, so that neither is read as data."""
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        return [_fill_masked(item, is_labels) for item in value]
    if not np.ma.is_masked(value):
        return value
    if is_labels and value.dtype.kind in "iu":
        return value.astype(np.int64).filled(-1)
    return value.filled(False) if value.dtype == bool else as_float(value)


def as_array(value: Any, name: str, *, is_labels: bool = False) -> Tensor:
    """A NumPy array, unless `value` is traced or on an accelerator."""
    if isinstance(value, jax.Array) and is_off_host(value):
        return value
    try:
        return np.asarray(_fill_masked(value, is_labels))
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be rectangular: pad it, and pass mask=.") from None


@allow_promotion()
def as_labels(labels: Any, name: str, num_labels: int, mask: Tensor) -> Tensor:
    """Integer labels, checked where they are concrete and unmasked."""
    labels = as_array(labels, name, is_labels=True)
    if labels.shape[-1:] != mask.shape[-1:]:
        raise ValueError(f"{name} must have shape (..., {mask.shape[-1]}), got {labels.shape}.")
    if labels.size and labels.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, got {labels.dtype}.")
    if not is_traced(labels, mask):
        get_batch_shape(**{name: (labels, 1), "mask": (mask, 1)})
        with jax.core.eval_context():  # A caller's jit would stage the check of device arrays.
            is_invalid = mask & ((labels < 0) | (labels >= num_labels))
            if is_invalid.any():
                raise ValueError(
                    f"{name} must be from 0 to {num_labels - 1}, got "
                    f"{np.broadcast_to(labels, is_invalid.shape)[is_invalid][0]}. "
                    "Mark padding with mask=."
                )
    return labels.astype(np.int32)


class ChainCall:
    """The checked arguments that every public function of `jts.chain` shares."""

    @allow_promotion()
    def __init__(self, scores: Any, transitions: Any, options: Any, *others: Any) -> None:
        options = dict(options)
        mask = options.pop("mask", None)
        if unknown := set(options) - {"start", "end", "step_transitions"}:
            raise TypeError(
                f"Unknown option {unknown.pop()!r}. Chains take mask, start, end and "
                "step_transitions."
            )
        inputs = {"scores": scores, "transitions": transitions, **options}
        arrays = {
            name: as_array(x, name)
            for name, x in inputs.items()
            if x is not None or name == "scores"
        }
        if arrays["scores"].ndim < 2 or arrays["scores"].shape[-1] == 0:
            raise ValueError(f"scores must be (..., time, labels), got {arrays['scores'].shape}.")
        length, self.num_labels = arrays["scores"].shape[-2:]
        matrix_shape = (self.num_labels, self.num_labels)
        if "transitions" not in arrays:
            check_label_count(self.num_labels, "The number of labels in scores")
            arrays["transitions"] = np.zeros(matrix_shape, np.float32)
        shapes = {
            "scores": (length, self.num_labels),
            "start": matrix_shape[1:],
            "end": matrix_shape[1:],
        }
        shapes |= {
            "transitions": matrix_shape,
            "step_transitions": (max(length - 1, 0), *matrix_shape),
        }
        for name, array in arrays.items():
            if array.shape[-len(shapes[name]) :] != shapes[name]:
                raise ValueError(
                    f"With scores of shape {arrays['scores'].shape}, the shape of {name} must end "
                    f"in {shapes[name]}, got {array.shape}."
                )
        # Half-precision scores are widened: a recursion in them would lose all precision.
        dtype = jnp.result_type(np.float32, *arrays.values())
        arrays = {name: array.astype(dtype) for name, array in arrays.items()}
        mask = None if mask is None else read_mask(mask, length)
        self.compactor = MaskCompactor(mask, length, (arrays, others))
        ranked = {name: (array, len(shapes[name])) for name, array in arrays.items()}
        self.batch_shape = get_batch_shape(**ranked, mask=(mask, 1))

        steps = arrays.get("step_transitions")
        if steps is not None:
            widths = [(0, 0)] * (steps.ndim - 3) + [(min(length, 1), 0), (0, 0), (0, 0)]
            steps = self.compactor.gather(self.compactor.xp.pad(steps, widths), 3)
        self.arguments = {
            "scores": (self.compactor.gather(arrays["scores"], 2), 2),
            "transitions": (arrays["transitions"], 2),
            "step_transitions": (steps, 3),
            "start": (arrays.get("start"), 1),
            "end": (arrays.get("end"), 1),
            "mask": (self.compactor.valid_mask, 1),
        }

    def run(self, function: Callable[..., Any], *static: Any, **others: tuple[Any, int]) -> Any:
        """`function(chain, *others, *static)` for each series."""
        run = map_series(_apply_to_chain, function=function, static=static)
        return run(**self.arguments, **others)


def _apply_to_chain(
    scores: Tensor,
    transitions: Tensor,
    step_transitions: Tensor,
    start: Tensor,
    end: Tensor,
    valid_mask: Tensor,
    *others: Tensor,
    function: Callable[..., Any],
    static: tuple,
) -> Any:
    if step_transitions is not None:
        transitions = transitions + step_transitions
    chain = build_chain(scores, transitions, valid_mask, start=start, end=end)
    return function(chain, *others, *static)
