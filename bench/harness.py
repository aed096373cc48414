"""The method that every benchmark shares: how to time, how to run peers, and what to record."""

import contextlib
import dataclasses
import importlib.util
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")


@dataclasses.dataclass
class Timing:
    """One library's cost for one piece of work, and how good its answer was."""

    seconds: float
    first_call: float | None = None  # With compilation.
    peak_mb: float | None = None
    quality: dict[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Row:
    """One piece of work, done by jts and by each peer that is installed."""

    work: str
    jts: Timing
    peers: dict[str, Timing] = dataclasses.field(default_factory=dict)
    # For a plot: the numbers that were varied, and any strings that name the curve.
    sweep: dict[str, float | str] = dataclasses.field(default_factory=dict)

    @property
    def ratio(self):
        """How many times faster than the fastest peer."""
        return min((t.seconds / self.jts.seconds for t in self.peers.values()), default=None)


def measure(call, *, quality=None, budget=1.0, clock=time.perf_counter):
    """Time a first call, then take the best of as many warm ones as fit in `budget` seconds.

    `quality` maps the call's result to a dict of scores. With a budget of 0 the call runs once.
    """
    times, is_warm = [], False
    _reset_peak_memory()
    while not times or (budget and (sum(times[1:]) < budget or (not is_warm and len(times) < 3))):
        with _record_compilations() as compilations:
            start = clock()
            result = call()
            if "jax" in sys.modules:
                sys.modules["jax"].block_until_ready(result)
            times.append(clock() - start)
        # A peer that imports a module while it is traced compiles again on its second call.
        is_warm = len(times) > 1 and not compilations
    peak = _get_peak_memory()
    return Timing(min(times[1:] or times), times[0], peak, quality(result) if quality else {})


@contextlib.contextmanager
def _record_compilations():
    events = []

    def record_event(event, duration, **details):
        if event.startswith("/jax/core/compile/"):
            events.append(event)

    with contextlib.ExitStack() as stack:
        if jax := sys.modules.get("jax"):
            jax.monitoring.register_event_duration_secs_listener(record_event)
            stack.callback(jax.monitoring.unregister_event_duration_listener, record_event)
        yield events


def _reset_peak_memory():
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _get_peak_memory():
    """In MB: an accelerator's high-water mark, or on Linux this process's since the reset."""
    jax = sys.modules.get("jax")
    if jax and jax.default_backend() != "cpu":
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20
    return _read_peak_rss(Path("/proc/self/status"))


def _read_peak_rss(status):
    with contextlib.suppress(OSError):
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return None


def measure_process(code, cache_directory="off", python=sys.executable):
    """Time a fresh Python process, by default with no cache. It may print its scores as JSON."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["JTS_CACHE_DIR"] = cache_directory
    with tempfile.TemporaryDirectory() as folder:
        # The child reports its own peak, because the one that `wait4` gives includes the parent's.
        status = Path(folder) / "status"
        if sys.platform == "linux":
            code += f"\nopen({str(status)!r}, 'w').write(open('/proc/self/status').read())"
        timing = measure_command([python, "-c", code], environment)
        timing.peak_mb = _read_peak_rss(status)
    return timing


def measure_command(command, environment=None):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True)
    seconds, output = time.perf_counter() - start, done.stdout.strip()
    return Timing(seconds, quality=json.loads(output.splitlines()[-1]) if output else {})


def measure_on_all_cores(function, items, *, quality=None):
    """Time a single-threaded peer over `items` with one warmed-up process a core."""
    saved = dict(os.environ)
    os.environ.update(ONE_THREAD)
    try:
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(CORES, context, function, (items[0],)) as pool:
            list(pool.map(time.sleep, [0.5] * 2 * CORES))
            chunk = max(1, len(items) // (16 * CORES))

            def call():
                return list(pool.map(function, items, chunksize=chunk))

            timing = measure(call, quality=quality, budget=0)
            return Timing(timing.seconds, quality=timing.quality)
    finally:
        os.environ.clear()
        os.environ.update(saved)


def installed(peer):
    """Whether a peer, named by its Python module or its program, is here. Says so if not."""
    found = bool(shutil.which(peer) if peer == "Rscript" else importlib.util.find_spec(peer))
    if not found:
        print(f"  skipped {peer}: not installed", file=sys.stderr)
    return found


def data_dir():
    """The folder of real data sets, or None (and a line saying so) if JTS_DATA is unset."""
    if not os.environ.get("JTS_DATA"):
        print("  skipped real data: JTS_DATA is unset", file=sys.stderr)
        return None
    return Path(os.environ["JTS_DATA"])
