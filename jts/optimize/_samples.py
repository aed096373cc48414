"""Training data as arrays of samples, and the samples that make up each mini-batch."""

import collections
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jts._core.arrays import as_float, get_namespace
from jts._core.series import pad_right, round_up_size

Batch = tuple[PyTree, ...]

_gather_on_device = jax.jit(lambda array, rows: array[rows])


class _Ragged:
    """One argument's samples, where they differ in shape."""

    def __init__(self, samples: list[Any]) -> None:
        self.samples, self.shape = samples, (len(samples),)


class PaddingMask(NamedTuple):
    """The last item of a padded batch, which the loss gets as `mask=`."""

    mask: Any


class Samples(NamedTuple):
    """The arguments of the loss, and the indices of each group of samples with equal shapes."""

    arrays: Batch
    groups: list[np.ndarray]

    @property
    def size(self) -> int:
        return sum(map(len, self.groups))

    def take(self, rows: np.ndarray) -> Batch:
        is_range = np.array_equal(rows, np.arange(rows[0], rows[0] + len(rows)))

        def take_leaf(leaf: Any) -> Any:
            if isinstance(leaf, _Ragged):
                return _stack([leaf.samples[row] for row in rows])
            if isinstance(leaf, jax.Array):
                return _gather_on_device(leaf, rows)
            return leaf[rows[0] : rows[-1] + 1] if is_range else leaf[rows]  # A slice is a view.

        return jax.tree.map(take_leaf, self.arrays)

    def split(self, batch_size: int) -> list[np.ndarray]:
        """The indices of every sample once, in batches."""
        return [rows for group in self.groups for rows in _split(group, batch_size)]

    def shuffle(self, batch_size: int, key: PRNGKeyArray | None) -> Iterator[np.ndarray]:
        """The indices of endless random batches."""
        random = np.random.default_rng(0 if key is None else np.asarray(jax.random.key_data(key)))
        while len(self.groups) > 1:
            shuffled = Samples(self.arrays, list(map(random.permutation, self.groups)))
            batches = shuffled.split(batch_size)
            yield from (batches[index] for index in random.permutation(len(batches)))
        # An epoch's remainder starts the next batch, so that every batch has one compiled shape.
        pending = np.empty(0, int)
        while True:
            if len(pending) < batch_size:
                pending = np.concatenate([pending, random.permutation(self.size)])
            rows, pending = pending[:batch_size], pending[batch_size:]
            yield rows

    def count_batches(self, batch_size: int, epochs: int) -> int:
        if len(self.groups) > 1:
            return epochs * len(self.split(batch_size))
        return -(-epochs * self.size // batch_size)


def _split(indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
    return np.split(indices, np.arange(batch_size, len(indices), batch_size))


def _stack(arrays: list[Any]) -> Any:
    return get_namespace(arrays).stack(arrays)


def requests_keyword(loss: Callable[..., Any], name: str, data_count: int) -> bool:
    """Whether `loss` has a parameter `name` that is not set by a batch or a default."""
    try:
        parameters = inspect.signature(loss).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False
    if (parameter := parameters.get(name)) is None:
        return False
    is_unset = parameter.kind is parameter.KEYWORD_ONLY or list(parameters).index(name) > data_count
    return is_unset and (parameter.default is None or parameter.default is parameter.empty)


def _pad_samples(arrays: Batch, name: str) -> Batch:
    """Pad the ragged arguments to a few lengths, and append their mask."""
    ragged = [item.samples for item in arrays if isinstance(item, _Ragged)]
    if not ragged:
        shape = next(x.shape[:2] for x in jax.tree.leaves(arrays) if x.ndim > 1)
        return (*arrays, PaddingMask(np.ones(shape, bool)))
    if len({tuple(map(len, samples)) for samples in ragged}) > 1:
        raise ValueError(f"The ragged lists in {name} share one mask, so their lengths must match.")

    def pad(item: Any) -> Any:
        if not isinstance(item, _Ragged):
            return item
        samples = map(np.asarray, item.samples)
        return _Ragged([pad_right(x, round_up_size(len(x), 8), axis=0, fill=0) for x in samples])

    mask = _Ragged([np.ones(len(x), bool) for x in ragged[0]])
    return (*map(pad, arrays), PaddingMask(pad(mask)))


def read_samples(data: Batch, name: str, loss: Callable[..., Any]) -> Samples:
    """A list of arrays is one sample each, unless another argument has another number of them."""

    def is_sample_list(item: Any) -> bool:
        return isinstance(item, list) and all(_is_array_like(entry) for entry in item)

    others = convert_batch(tuple(item for item in data if not is_sample_list(item)))
    counts = {leaf.shape[:1] for leaf in jax.tree.leaves(others)}

    def convert(item: Any) -> Any:
        if not (is_sample_list(item) and item and counts <= {(len(item),)}):
            return convert_batch((item,))[0]
        samples = list(map(_convert_array, item))
        return _stack(samples) if len({x.shape for x in samples}) == 1 else _Ragged(samples)

    converted = iter(others)
    arrays = tuple(convert(item) if is_sample_list(item) else next(converted) for item in data)
    shapes = [leaf.shape for leaf in jax.tree.leaves(arrays)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(
            f"{name} must be arrays with the same, non-zero number of samples on their first "
            f"axis, or one iterable of batches, got shapes {shapes[:8]}."
        )
    has_sequences = any(is_sample_list(item) and item and np.ndim(item[0]) for item in data)
    if has_sequences and requests_keyword(loss, "mask", len(data)):
        arrays = _pad_samples(arrays, name)
    groups = collections.defaultdict(list)
    ragged = [item.samples for item in arrays if isinstance(item, _Ragged)]
    for index, parts in enumerate(zip(*ragged, strict=True)):
        groups[tuple(part.shape for part in parts)].append(index)
    return Samples(arrays, list(map(np.array, groups.values())) or [np.arange(shapes[0][0])])


def _is_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(map(np.isscalar, jax.tree.leaves(node)))


def _is_array_like(item: Any) -> bool:
    return _is_numbers(item) or (hasattr(item, "__array__") and not np.isscalar(item))


def _convert_array(leaf: Any, copy: bool = False) -> Any:
    if isinstance(leaf, jax.Array):
        return leaf
    if np.ma.is_masked(leaf) or (array := np.asarray(leaf)).dtype == object:
        array = as_float(leaf, "data")
    return np.array(array, copy=copy or None)


def convert_batch(batch: Any, copy: bool = False) -> Batch:
    """The arguments of the loss, with lists of numbers and foreign tensors as NumPy arrays.

    A stream needs `copy`, because it may refill its buffer before the batch is used.
    """
    # Data loaders give a batch's arguments as a list. A named tuple is one argument.
    is_unpacked = type(batch) is tuple or (isinstance(batch, list) and not _is_numbers(batch))
    arguments = tuple(batch) if is_unpacked else (batch,)
    return jax.tree.map(lambda leaf: _convert_array(leaf, copy), arguments, is_leaf=_is_numbers)
