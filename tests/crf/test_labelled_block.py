import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts import crf
from jts._core.execution import map_series
from jts.crf import _objective
from jts.crf._labelled_block import differentiate_labelled_block


@pytest.mark.parametrize(
    ("score_scale", "transition_scale", "is_fast"), [(3, 2, True), (40, 2, False), (3, 30, False)]
)
def test_equals_the_general_path_or_defers_to_it(score_scale, transition_scale, is_fast):
    rng, shape, label_count = np.random.default_rng(0), (_objective.ROW_WIDTH, 2), 12
    layer = crf.CRF(label_count, key=None)
    leaves = [transition_scale * rng.normal(size=x.shape) for x in jax.tree.leaves(layer)]
    layer = eqx.tree_at(jax.tree.leaves, layer, [x.astype(np.float32) for x in leaves])
    scores = score_scale * rng.normal(size=(*shape, label_count)).astype(np.float32)
    valid_mask = np.arange(shape[0])[:, None] < [shape[0], 100]
    is_linked = valid_mask & (rng.random(shape) < 0.8) & (np.arange(shape[0]) > 0)[:, None]
    weights = (np.cumsum(~is_linked, 0) % 3 + 0.5).astype(np.float32)
    annotations = rng.integers(label_count, size=shape, dtype="i4"), weights, valid_mask, is_linked

    arguments = {f"block[{i}]": (x, None) for i, x in enumerate((layer, scores, *annotations))}
    assert np.isfinite(map_series(differentiate_labelled_block)(**arguments)[0]) == is_fast
    expected = map_series(_objective._loss_and_gradient)(**arguments)
    actual = _objective._run_block(layer, scores, annotations, jax.devices()[0])
    for left, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_allclose(left, right, rtol=1e-5, atol=1e-5)
