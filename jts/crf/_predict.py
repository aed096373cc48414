"""Tagging with a fitted model, by label name."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import check_integer
from jts._core.execution import map_series
from jts._core.results import Fit
from jts.chain import engine
from jts.crf._layer import CRF
from jts.crf._tagger import Tagger, as_tagger, compute_feature_scores
from jts.crf._tokens import Choice, Choices, Label, Token, read_dense, read_features

Features = Iterable[Sequence[Token]]
LabelSets = Iterable[Sequence[Choice]]

_ROW_WIDTH = 128


class Ranked(NamedTuple):
    """One labelling of a sequence, and its probability."""

    labels: list[Label]
    probability: float


def predict(
    model: Tagger | Fit[Tagger],
    features: Features,
    *,
    dense: Any = None,
    allowed: LabelSets | None = None,
) -> list[list[Label]]:
    """The most probable labels of each sequence.

    Args:
        model: From `fit`.
        features: As for `fit`. Those that training never saw are ignored.
        dense: The tokens' vectors, if the model was fitted with any.
        allowed: For each token, a label or a set of labels to restrict it to, or `None` for any.
    """
    model = as_tagger(model)
    scores, lengths = _compute_scores(model, features, dense, allowed)
    best = _map_rows(_decode_row, model.layer, scores, lengths)
    reject_infeasible(best < 0, lengths)
    return engine.split_sequences(
        np.array(model.labels, object)[best.astype(int)].tolist(), lengths
    )


def marginals(
    model: Tagger | Fit[Tagger],
    features: Features,
    *,
    dense: Any = None,
    allowed: LabelSets | None = None,
) -> list[list[dict[Label, float]]]:
    """For each token of each sequence, the probability of each label. See `predict`."""
    model = as_tagger(model)
    scores, lengths = _compute_scores(model, features, dense, allowed)
    result = _map_rows(engine.compute_marginals, model.layer, scores, lengths).reshape(scores.shape)
    reject_infeasible(~result.any(1), lengths)
    tokens = [dict(zip(model.labels, row, strict=True)) for row in result.tolist()]
    return engine.split_sequences(tokens, lengths)


def nbest(
    model: Tagger | Fit[Tagger],
    features: Features,
    n: int,
    *,
    dense: Any = None,
    allowed: LabelSets | None = None,
) -> list[list[Ranked]]:
    """Each sequence's `n` most probable labellings, or all if it has fewer. See `predict`."""
    model, n = as_tagger(model), check_integer(n, "n", 1)
    scores, lengths = _compute_scores(model, features, dense, allowed)

    names, result = np.array(model.labels, object), [[Ranked([], 1.0)] for _ in lengths]
    with _use_layer_precision(model.layer):
        for members, indices, mask in engine.group_by_length(lengths) if len(scores) else ():
            paths = np.asarray(model.layer.nbest(scores[indices], n, mask=mask).labels)
            log_probs = model.layer.loglik(
                scores[indices][:, None], paths.clip(0), mask=mask[:, None]
            )
            for i, rows, row_log_probs in zip(members, paths, np.asarray(log_probs), strict=True):
                if lengths[i]:
                    pairs = zip(rows[:, : lengths[i]], row_log_probs.tolist(), strict=True)
                    result[i] = [Ranked(list(names[y]), math.exp(p)) for y, p in pairs if y[0] >= 0]
    return result


def loglik(
    model: Tagger | Fit[Tagger], features: Features, labels: LabelSets, *, dense: Any = None
) -> Float[np.ndarray, "sequences"]:
    """The log-probability of each sequence's labels, which may be partial as in `fit`."""
    model = as_tagger(model)
    scores, lengths = _compute_scores(model, features, dense, None)
    label_mask = Choices(labels, "labels", lengths).to_matrix(model.labels)
    result = np.zeros(len(lengths), scores.dtype)
    with _use_layer_precision(model.layer):
        for members, indices, mask in engine.group_by_length(lengths) if len(scores) else ():
            result[members] = model.layer.loglik(
                scores[indices], allowed=label_mask[indices], mask=mask
            )
    return result


def _compute_scores(
    model: Tagger, features: Any, dense: Any, allowed: Any
) -> tuple[np.ndarray, np.ndarray]:
    tokens = read_features(features)
    scores = compute_feature_scores(model, tokens)
    if (dense is None) != (model.dense is None):
        raise ValueError("Pass dense= if, and only if, the model was fitted with it.")
    if model.dense is not None and len(scores):
        vectors = read_dense(dense, tokens.lengths, scores.dtype)
        if vectors.shape[1] != len(model.dense):
            raise ValueError(f"dense must have size {len(model.dense)}, got {vectors.shape[1]}.")
        scores += vectors @ np.asarray(model.dense)
    if allowed is not None:
        scores[~Choices(allowed, "allowed", tokens.lengths).to_matrix(model.labels)] = -np.inf
    return scores, tokens.lengths


def _use_layer_precision(layer: CRF) -> Any:
    return jax.enable_x64(layer.transitions.dtype == np.float64)


def _map_rows(
    function: Callable[..., Any], layer: CRF, scores: np.ndarray, lengths: np.ndarray
) -> Any:
    """Run `function(chain)` on the sequences, packed into rows. The result is per token."""
    if not (buckets := engine.pack_sequences(lengths, _ROW_WIDTH)):
        return np.zeros(0)
    run = map_series(_apply_to_chain, function=function)
    with _use_layer_precision(layer):
        results = [
            run(
                weights=(layer.weights(), None),
                scores=(scores.take(rows.indices, 0), 2),
                mask=(rows.valid_mask, 1),
                is_linked=(rows.is_linked, 1),
            )
            for rows in buckets
        ]
    return engine.unpack_sequences(buckets, results)


def _apply_to_chain(
    weights: Any, scores: Array, mask: Array, is_linked: Array, *, function: Any
) -> Any:
    return function(engine.build_chain(scores, valid_mask=mask, is_linked=is_linked, **weights))


def _decode_row(chain: engine.Chain) -> Array:
    labels = engine.find_best_path(chain)
    return jnp.where(engine.compute_step_scores(chain, labels) > -jnp.inf, labels, -1)


def find_infeasible(layer: CRF, label_mask: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Marks a token of each sequence where no path satisfies `label_mask` and the constraints."""
    scores = np.where(label_mask, 0, -np.inf).astype(layer.transitions.dtype)
    return _map_rows(_decode_row, layer, scores, lengths) < 0


def reject_infeasible(is_infeasible: np.ndarray, lengths: np.ndarray, remedy: str = "") -> None:
    if is_infeasible.any():
        sequence = np.searchsorted(lengths.cumsum(), is_infeasible.argmax(), "right")
        raise ValueError(
            f"Sequence {sequence} has no labelling that satisfies both its given labels and "
            f"the model's constraints.{remedy}"
        )
