import jax
import numpy as np

from jts import nn


def test_an_infinite_input_affects_only_its_own_sequence_from_its_own_step():
    model = nn.TensorizedLSTM(2, 1, 4, 5, ndim=3, key=jax.random.key(0))
    clean = np.ones((2, 8, 2), np.float32)
    xs = clean.copy()
    xs[0, 6, 0] = np.inf
    expected = np.array(model.run(clean)[0])
    expected[0, 6:] = np.nan
    ys, state = model.run(xs)
    np.testing.assert_array_equal(ys, expected)
    assert np.isnan(state.memory).any((1, 2, 3)).tolist() == [True, False]
