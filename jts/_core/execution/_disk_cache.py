"""The files that keep executables between processes. Any failure only costs a compilation.

Loading an entry runs its code, so nothing is read that another user could have written.
"""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

import platformdirs

DIRECTORY_VARIABLE = "JTS_CACHE_DIR"
_MAX_BYTES = 1 << 29
# The user may name a directory that holds other files, which eviction must not delete.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.jts(\.\w+)?")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_directory() -> Path | None:
    """The cache's directory, or None if the cache is switched off."""
    setting = os.environ.get(DIRECTORY_VARIABLE)
    if setting and setting.lower() == "off":
        return None
    directory = os.path.expanduser(setting or platformdirs.user_cache_dir("jts", appauthor=False))
    return None if directory.startswith("~") else Path(directory)  # The user has no home.


def read_entry(key: str) -> bytes | None:
    """The payload that was stored under `key`, or None if it is absent, damaged or not private."""
    if (directory := get_directory()) is None:
        return None
    path = directory / f"{key}.jts"
    try:
        if not _is_private(directory.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction takes the least recently used entries.
    return payload if checksum == _compute_checksum(key, payload) else None


def write_entry(key: str, payload: bytes) -> None:
    """Store `payload` atomically, so that concurrent processes need no lock."""
    if (directory := get_directory()) is None:
        return
    with contextlib.suppress(OSError):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(directory.stat()):
            return
        descriptor, temporary_path = tempfile.mkstemp(prefix=f"{key}.jts.", dir=directory)
        try:
            with open(descriptor, "wb") as file:
                file.write(_compute_checksum(key, payload) + payload)
            os.replace(temporary_path, directory / f"{key}.jts")
        finally:
            Path(temporary_path).unlink(missing_ok=True)
        _evict_entries(directory)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to a file. Windows relies on the profile's access list."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _evict_entries(directory: Path) -> None:
    """Delete the least recently used entries that exceed `_MAX_BYTES`."""
    entries = []
    for path in directory.iterdir():
        if _ENTRY_NAME.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):  # Another process deleted it.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > _MAX_BYTES:
            path.unlink(missing_ok=True)
