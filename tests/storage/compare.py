import dataclasses

import jax
import numpy as np


def assert_identical(a, b):
    """The same types, fields, order, dtypes and bits, by a walk that shares nothing with jts."""
    assert type(a) is type(b)
    if isinstance(a, jax.Array) and jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
        assert a.dtype == b.dtype
        assert_identical(jax.random.key_data(a), jax.random.key_data(b))
    elif isinstance(a, jax.Array | np.ndarray | np.generic):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype == object:
            assert_identical(a.tolist(), b.tolist())
        else:
            assert a.tobytes() == b.tobytes()
    elif dataclasses.is_dataclass(a):
        assert_identical(sorted(vars(a).items()), sorted(vars(b).items()))
    elif isinstance(a, dict):
        assert_identical(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_identical(*pair)
    else:
        assert repr(a) == repr(b)
