"""What an executable depends on besides its kernel: source, libraries, settings and hardware."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import jax

from jts._core.execution import _devices

# The libraries whose code may run while a kernel is traced.
LIBRARIES = ("equinox", "jax", "jaxlib", "numpy", "optax", "scipy")
_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_get_installed_version = functools.cache(importlib.metadata.version)
_FLAG_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
# Any other setting of JAX may affect a trace. Plans are keyed by the last of these on their own.
_IRRELEVANT_SETTING = re.compile(
    r"(compilation|persistent)_cache|log_compiles|logging|explain|disable_most_optimizations"
)
_CPU_FIELD = re.compile(r"^(?:model name|flags|Features|CPU part|cpu|isa)\s*:.*", re.MULTILINE)


def _list_source_files() -> list[tuple[str, int, int, int]]:
    """The path, size and timestamps of each source file. Any edit changes the result."""
    files = []
    for directory, _, names in os.walk(_PACKAGE_DIRECTORY):
        for path in (os.path.join(directory, name) for name in names if name.endswith(".py")):
            with contextlib.suppress(OSError):  # An editor's lock file is a dangling link.
                status = os.stat(path)
                files.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return sorted(files)


def _read_flags() -> list[str | None]:
    return [os.environ.get(name) for name in _FLAG_VARIABLES]


_SOURCE_FILES_AT_IMPORT = _list_source_files()
# XLA reads its flags once, at some time between this import and the first compilation.
_FLAGS_AT_IMPORT = _read_flags()


def is_source_unchanged() -> bool:
    """After an edit to a source file, this process may be running either version of it."""
    return bool(_SOURCE_FILES_AT_IMPORT) and _list_source_files() == _SOURCE_FILES_AT_IMPORT


def describe_environment() -> str | None:
    """The same text in any two processes that compile alike, or None if that cannot be known."""
    if not is_source_unchanged():
        return None
    settings = jax.config.values.items()  # type: ignore[attr-defined]
    return repr(
        [
            _hash_source(),
            [sys.version, *map(_get_version, LIBRARIES)],
            _describe_host(),
            sorted(item for item in settings if not _IRRELEVANT_SETTING.search(item[0])),
            (_FLAGS_AT_IMPORT, _read_flags()),
            [_describe_device(device) for device in jax.local_devices()],
        ]
    )


@functools.cache
def _hash_source() -> str:
    digest = hashlib.sha256()
    for path, size, *_ in _SOURCE_FILES_AT_IMPORT:
        name = os.path.relpath(path, _PACKAGE_DIRECTORY)
        digest.update(f"{name} {size}".encode() + Path(path).read_bytes())
    return digest.hexdigest()


def _get_version(library: str) -> str:
    """The version that was imported, which an upgrade since then does not change, if any was."""
    module = sys.modules.get(library)
    return getattr(module, "__version__", None) or _get_installed_version(library)


@functools.cache
def _describe_host() -> tuple:
    """The CPU's model and features, or the host's name on a system that does not list them."""
    try:
        features = sorted(set(_CPU_FIELD.findall(Path("/proc/cpuinfo").read_text())))
    except OSError:
        features = []
    cpu = features or [platform.node(), platform.processor()]
    return sys.platform, platform.machine(), cpu, _devices.count_cores()


def _describe_device(device: Any) -> tuple:
    capacity = _devices.get_capacity(device.platform)
    return device.platform, device.id, device.device_kind, device.client.platform_version, capacity
