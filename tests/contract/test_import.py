import os
import subprocess
import sys

FRESH = """
import jax, numpy as np

compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
settings = dict(jax.config.values)

import jts, jts.frames, jts.plot

assert not compiled, compiled
assert jts.stats.acf([1, 2, 4, 3], 1).dtype == np.float64
assert compiled
assert {name: jax.config.values[name] for name in settings} == settings
assert jax.numpy.ones(1).dtype == np.float32
"""


def test_a_fresh_process_gets_float64_and_keeps_its_settings(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_ENABLE_X64"}
    environment["JTS_CACHE_DIR"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", FRESH], check=True, env=environment)
