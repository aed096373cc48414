"""Converting arrays, or a stream, to the mini-batches that `train` iterates over."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jts._core.arrays import check_integer, flatten, get_namespace
from jts.optimize._samples import Batch, convert_batch, read_samples

# A window is the batches between two waits for the device, and a stack those of one compiled call.
_MAX_WINDOW_BATCHES, _MAX_WINDOW_VALUES, _MAX_STACK_VALUES = 16, 1 << 24, 1 << 22

# Compiled, it is one dispatch in place of several for each batch.
_stack_on_device = jax.jit(jnp.stack)


class BatchSource(NamedTuple):
    """Batches, their number if it is known, and a function from a step to its batch's name."""

    batches: Iterator[Batch]
    step_count: int | None
    describe_batch: Callable[[int], str]
    batch_size: int


def read_batches(
    data: Batch,
    loss: Callable[..., Any],
    batch_size: int,
    steps: int | None,
    epochs: int | None,
    key: PRNGKeyArray | None,
    first_step: int,
) -> BatchSource:
    """The training batches from `first_step` on."""
    if steps is not None and epochs is not None:
        raise ValueError("Give steps or epochs, not both.")
    steps = None if steps is None else check_integer(steps, "steps", 1)
    epochs = None if epochs is None else check_integer(epochs, "epochs", 1)
    if not is_stream(data):
        samples = read_samples(data, "data", loss)
        batch_size = min(batch_size, samples.size)
        if steps is None and epochs is None:
            raise ValueError("Say how long to train on arrays, with steps= or epochs=.")
        steps = steps or samples.count_batches(batch_size, epochs or 1)

        def describe_rows(step: int) -> str:
            rows = np.sort(next(itertools.islice(samples.shuffle(batch_size, key), step, None)))
            listing = np.array2string(rows, max_line_width=1000, threshold=64, separator=", ")
            return f"batch {step}, of the samples {listing}"

        indices = itertools.islice(samples.shuffle(batch_size, key), first_step, first_step + steps)
        return BatchSource(map(samples.take, indices), steps, describe_rows, batch_size)

    (stream,) = data
    offset, period = 0, len(stream) if isinstance(stream, list) else 0
    if isinstance(stream, Iterator):
        if epochs not in (None, 1):
            raise ValueError("epochs needs batches that can be read again, such as a list.")
    else:
        passes = itertools.count() if steps else range(epochs or 1)
        offset = first_step % period if steps and period else 0
        stream = itertools.islice(_repeat_batches(stream, passes), offset, None)

    def describe_item(step: int) -> str:
        index = offset + step - first_step
        return f"batch {index % period if period else index} of data"

    batches = (convert_batch(batch, copy=True) for batch in itertools.islice(stream, steps))
    return BatchSource(batches, steps, describe_item, batch_size)


def read_window(batches: Iterator[Batch], max_count: int) -> list[Batch]:
    """The next `max_count` batches, or fewer if they are many or large."""
    window, value_count = [], 0
    for batch in itertools.islice(batches, min(max_count, _MAX_WINDOW_BATCHES)):
        if not jax.tree.leaves(batch):
            raise ValueError("Each batch of data must hold at least one array.")
        window.append(batch)
        if (value_count := value_count + _count_values(batch)) >= _MAX_WINDOW_VALUES:
            break
    return window


def stack_batches(batches: list[Batch], *, pad: bool) -> Iterator[tuple[Batch, int]]:
    """Stack consecutive batches of one shape, as `(stack, number of batches in it)`.

    One compiled call then takes several steps, and pays once for its dispatch and working memory.
    To bound the compilations, a stack that is not full is padded or, without `pad`, split up.
    """
    for _, group in itertools.groupby(batches, _get_signature):
        remaining = list(group)
        capacity = _MAX_STACK_VALUES // max(_count_values(remaining[0]), 1)
        while remaining:
            size = max(1, min(capacity, _MAX_WINDOW_BATCHES))
            size = size if pad or len(remaining) >= size else 1
            rows, remaining = remaining[:size], remaining[size:]
            yield jax.tree.map(_stack, *rows, *rows[:1] * (size - len(rows))), len(rows)


def _count_values(batch: Batch) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(batch))


def _get_signature(batch: Batch) -> tuple[Any, list[tuple]]:
    leaves, structure = flatten(batch)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


def _stack(*leaves: Any) -> Any:
    return np.stack(leaves) if get_namespace(leaves) is np else _stack_on_device(leaves)


def is_stream(data: Batch) -> bool:
    if len(data) != 1:
        return False
    (item,) = data
    if isinstance(item, list):  # Anything but a list of tuples or dicts is an array of samples.
        return all(isinstance(entry, tuple | Mapping) for entry in item)
    is_arrays = hasattr(item, "__array__") or isinstance(item, tuple | Mapping | eqx.Module | range)
    return isinstance(item, Iterable) and not is_arrays


def _repeat_batches(batches: Iterable[Any], passes: Iterable[int]) -> Iterator[Any]:
    for _ in passes:
        is_empty = True
        for batch in batches:
            is_empty = False
            yield batch
        if is_empty:
            return
