"""Saving and loading without pickle. docs/saving.md defines the format."""

import os
from typing import IO, Any

from jts._storage import archive
from jts._storage.decode import Decoder
from jts._storage.encode import Encoder

File = str | os.PathLike[str] | IO[bytes]


def save(path: File, tree: Any) -> None:
    """Write a model, a fit, or any nest of them with arrays and plain data, to one file.

    The write is atomic: if it fails, whatever was at `path` is still whole.

    >>> import io
    >>> file = io.BytesIO()
    >>> jts.save(file, {"model": jts.sarima.SARIMA(ar=[0.5]), "region": "north"})
    >>> print(jts.load(file)["model"])
    ARIMA(1,0,0)

    Args:
        path: The file's name, used as it is given, or a file that is open for binary writing
            at position 0, whose contents are replaced.
        tree: What to save. Of your own classes and functions only the names are kept.

    Raises:
        TypeError: If a part of `tree` cannot be saved. The message says which.
    """
    _check_path(path, "write", "save(path, tree)")
    encoder = Encoder()
    try:
        description = encoder.encode(tree, "tree")
    except RecursionError:
        raise ValueError("tree holds itself, or is nested too deeply to save.") from None
    archive.write(path, description, encoder.arrays)


def load(path: File, like: Any = None) -> Any:
    """Read what `save` wrote, in this or any earlier release. No code from the file is run.

    Args:
        path: The file's name, or a file that is open for binary reading.
        like: Needed only if the file holds classes or functions that are not part of jts: an
            object built the same way, from which just those are taken. For a fit, a model will do.

    Raises:
        ValueError: If the file is damaged, foreign or from a newer release, or `like` does not fit.
    """
    _check_path(path, "read", "load(path, like)")
    with archive.read(path) as (description, version, read_array):
        return Decoder(read_array, version).decode(description, like, "tree")


def _check_path(path: Any, method: str, usage: str) -> None:
    if isinstance(path, str | os.PathLike):
        return
    if not hasattr(path, method) or hasattr(path, "encoding"):
        raise TypeError(
            f"path must be a file name or a file in binary mode, and comes first: {usage}. "
            f"Got {type(path).__name__}."
        )
