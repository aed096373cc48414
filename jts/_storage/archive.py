"""The container: a ZIP archive of one JSON description and NPY arrays."""

import contextlib
import errno
import functools
import importlib.metadata
import json
import math
import os
import secrets
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from jts._storage.migrations import VERSION

MANIFEST = "jts.json"

_ZIP_MAGIC = b"PK\x03\x04"
_MAX_BUFFER_BYTES = 1 << 26
_MEMBER_HEADER_BYTES = 30


class LoadError(ValueError):
    """A file cannot be loaded. The message continues a sentence that begins with its name."""


def write(path: Any, tree: Any, arrays: dict[str, np.ndarray]) -> None:
    """Write the description of a tree, and the arrays that it names."""
    manifest = {"format": "jts", "version": VERSION, "release": _get_release(), "tree": tree}
    text = json.dumps(manifest, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    is_name = isinstance(path, str | os.PathLike)
    with (
        _open_replacement(path) if is_name else _open_buffered(path) as file,
        zipfile.ZipFile(file, "w") as zipped,
    ):
        # A bare ZipInfo has a fixed date, so that equal trees give equal files.
        zipped.writestr(zipfile.ZipInfo(MANIFEST), text.encode(errors="surrogatepass"))
        for name, array in arrays.items():
            large = array.nbytes > 2**30
            with zipped.open(zipfile.ZipInfo(name), "w", force_zip64=large) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


@contextlib.contextmanager
def read(path: Any) -> Iterator[tuple[Any, int, Callable[[str], np.ndarray]]]:
    """Yield the description, its version, and a reader of arrays. Failures name the file."""
    is_name = isinstance(path, str | os.PathLike)
    label = os.fspath(path) if is_name else getattr(path, "name", "The file")
    with open(os.path.expanduser(path), "rb") if is_name else contextlib.nullcontext(path) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            with _open_zip(file, size) as zipped:
                # An array is read once however often it is named, so memory follows file size.
                yield (
                    *_read_description(zipped),
                    functools.cache(functools.partial(_read_array, zipped)),
                )
        except LoadError as error:
            raise ValueError(f"{label} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # Bad bytes make zipfile, json and NumPy raise all kinds.
            raise ValueError(
                f"{label} is truncated or damaged ({type(error).__name__}: {error}). "
                "Copy it or save it again."
            ) from error


def _open_zip(file: IO[bytes], size: int) -> zipfile.ZipFile:
    file.seek(0)
    head = file.read(_MEMBER_HEADER_BYTES + len(MANIFEST))
    if not head:
        raise LoadError("is empty.")
    if not _ZIP_MAGIC.startswith(head[:4]):
        hint = " It looks like a pickle, which jts never reads." if head[0] == 0x80 else ""
        raise LoadError(f"was not written by jts.save.{hint}")
    zipped = zipfile.ZipFile(file)
    if MANIFEST not in zipped.namelist() and head[_MEMBER_HEADER_BYTES:] != MANIFEST.encode():
        raise LoadError(f"was not written by jts.save: it is a ZIP archive with no {MANIFEST}.")
    members = zipped.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise LoadError("is damaged or was repacked: jts reads only uncompressed members (zip -0).")
    if sum(member.file_size for member in members) > size:
        raise ValueError("its members are larger than the file")
    return zipped


def _read_description(zipped: zipfile.ZipFile) -> tuple[Any, int]:
    match json.loads(zipped.read(MANIFEST)):
        case {"format": "jts", "version": int(version)} as manifest if version > VERSION:
            raise LoadError(
                f"has format version {version}, from jts {manifest.get('release')}. This is jts "
                f"{_get_release()}, which reads up to version {VERSION}: upgrade it."
            )
        case {"format": "jts", "version": int(version), "tree": tree} if version >= 1:
            return tree, version
    raise LoadError(f"was not written by jts.save: its {MANIFEST} is something else.")


def _read_array(zipped: zipfile.ZipFile, name: str) -> np.ndarray:
    with zipped.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        # NumPy would allocate whatever the header says. A full read also checks the CRC.
        expected = member.tell() + math.prod(shape) * dtype.itemsize
        if dtype.hasobject or expected != zipped.getinfo(name).file_size:
            raise ValueError(f"{name} does not hold plain data of shape {shape}")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


@contextlib.contextmanager
def _open_buffered(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """A buffer that is then copied to an open file, which may be unable to seek backwards."""
    is_seekable = hasattr(file, "seekable") and file.seekable()
    if is_seekable and file.tell():
        raise ValueError(
            f"path is an open file at position {file.tell()}, but load reads from the start. "
            "Open it in mode 'wb', or call seek(0) to overwrite it."
        )
    with tempfile.SpooledTemporaryFile(_MAX_BUFFER_BYTES) as buffer:
        yield buffer
        buffer.seek(0)
        if is_seekable:
            with contextlib.suppress(OSError):  # A compressed stream has no old tail to remove.
                file.truncate(0)
        shutil.copyfileobj(buffer, file)


@contextlib.contextmanager
def _open_replacement(path: Any) -> Iterator[IO[bytes]]:
    """A new file that replaces `path` only once all of it is on disk."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(target.parent))
    if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
        raise ValueError(f"path must name a regular file, but {os.fspath(path)!r} does not.")
    if target.exists() and not os.access(target, os.W_OK):  # A rename would not ask.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    partial = target.with_name(f".jts-{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


@functools.cache
def _get_release() -> str:
    try:
        return importlib.metadata.version("jts-jax")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
