"""Fitting a CRF to tokens with named features."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, PRNGKeyArray

from jts._core.arrays import (
    Tensor,
    as_float,
    check_choice,
    check_dtype,
    check_integer,
    check_key,
    check_number,
    check_optimizer,
)
from jts._core.execution import choose_devices
from jts._core.fixed import fix_parameters
from jts._core.results import Fit
from jts._core.status import Status, warn_statuses
from jts.crf._batches import train_on_batches
from jts.crf._full_batch import evaluate_objective, minimize_full_batch, ravel
from jts.crf._objective import Parameters
from jts.crf._predict import Features, LabelSets
from jts.crf._setup import build_problem
from jts.crf._tagger import Tagger, as_tagger

_ADAM = optax.adam(0.02)
# Tokens times labels from which one evaluation fills an accelerator.
_MIN_ACCELERATOR_SCORES = 1 << 22


class TaggerFit(Fit[Tagger]):
    """The result of `jts.crf.fit`. `nobs` counts tokens, and `num_params` the weights fitted.

    Attributes:
        history: The lowest objective after each step. On mini-batches it is each batch's estimate.
    """

    history: Float[Tensor, "steps"] = eqx.field(kw_only=True)


def fit(
    features: Features,
    labels: LabelSets,
    *,
    l1: float = 0.0,
    l2: float = 1.0,
    dense: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    scheme: str | None = None,
    all_pairs: bool = False,
    all_transitions: bool = False,
    boundaries: bool = False,
    min_count: int = 1,
    start: Tagger | Fit[Tagger] | None = None,
    fixed: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 2000,
    tolerance: float | None = None,
    batch_size: int | None = None,
    epochs: int = 10,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> TaggerFit:
    """Minimise `-Σ log p(labels | features) + l1 |w|₁ + l2 |w|²` over a tagger's weights.

    >>> features = [[["w=the"], ["w=dog"]], [["w=a"], ["w=cat"], ["w=ran"]]]
    >>> fit = jts.crf.fit(features, [["DET", "NOUN"], ["DET", "NOUN", "VERB"]])
    >>> jts.crf.predict(fit.model, [[["w=the"], ["w=emu"], ["w=ran"]]])
    [['DET', 'NOUN', 'VERB']]

    Args:
        features: Sequences of tokens. A token is a list of strings, or a dict from names to
            numbers or strings: `{"word": "cat"}` is the feature `word=cat`. NaN counts as absent.
        labels: For each token, a string or an integer; a set of those that it could be; or `None`.
        l1: The L1 penalty, which sets weights to exactly zero. It needs the default optimiser.
        l2: The L2 penalty.
        dense: For each sequence, a `(tokens, size)` array to use beside the named features.
        weights: How much each sequence counts.
        scheme: `"bio"` or `"bioes"`, to forbid ill-formed chunks in training and in tagging.
        all_pairs: Give a feature a weight for every label, not only those that it was seen with.
        all_transitions: Give every move a weight, not only those that were seen.
        boundaries: Learn scores for the first and last label.
        min_count: Leave out features that occur fewer times than this.
        start: An earlier model to start from. Its features, labels, constraints and
            boundaries are kept, and new features and labels are added.
        fixed: What to hold at its starting value, such as `"transitions"` or `"weights"`.
        optimizer: Any Optax transformation. The default is L-BFGS, `owlqn` if `l1` is set, and
            Adam on mini-batches.
        max_steps: The most evaluations over the full batch.
        tolerance: Stop when a step promises to lower the objective by less than this fraction.
            The default is 2e-6, or 1e-10 in float64.
        batch_size: Train on mini-batches with the tokens of about this many sequences.
        epochs: How many passes to make in mini-batches.
        key: Shuffles the mini-batches. Without one, every call uses the same shuffle.
        dtype: `float32` or `float64`. The default is JAX's.
    """
    l1, l2 = check_number(l1, "l1"), check_number(l2, "l2")
    if l1 and (optimizer is not None or batch_size is not None):
        raise ValueError("l1 reaches exact zeros only without optimizer= and batch_size=.")
    check_optimizer(optimizer)
    key = None if key is None else check_key(key)
    float_dtype = check_dtype(jnp.result_type(float) if dtype is None else dtype)
    is_float64 = float_dtype == np.float64
    if tolerance is None:
        tolerance = 1e-10 if is_float64 else 2e-6
    full_batch: Any = {
        "max_steps": check_integer(max_steps, "max_steps", 1),
        "tolerance": check_number(tolerance, "tolerance"),
    }
    if batch_size is not None:
        check_integer(batch_size, "batch_size", 1)
    check_integer(epochs, "epochs", 1)

    with jax.enable_x64(is_float64):
        corpus, initial, is_unseen, names = build_problem(
            *(features, labels, dense, _check_weights(weights)),
            earlier=None if start is None else as_tagger(start, "start"),
            scheme=None if scheme is None else check_choice(scheme, "scheme", ("bio", "bioes")),
            all_pairs=all_pairs,
            boundaries=boundaries,
            min_count=check_integer(min_count, "min_count", 1),
            dtype=float_dtype,
        )
        initial, fixed_mask = fix_parameters(initial, fixed)
        if not all_transitions:
            fixed_mask = eqx.tree_at(
                lambda p: p.layer.transitions, fixed_mask, fixed_mask.layer.transitions | is_unseen
            )

        token_count = (batch_size or len(corpus.lengths)) * corpus.lengths.mean()
        is_large = token_count * len(initial.layer.transitions) >= _MIN_ACCELERATOR_SCORES
        device = choose_devices((dense, start), fills_accelerator=is_large)[0]

    with jax.enable_x64(is_float64), jax.default_device(device):
        if batch_size is None:
            params, history, status = minimize_full_batch(
                corpus,
                initial,
                fixed_mask,
                l1=l1,
                l2=l2,
                optimizer=optimizer,
                device=device,
                **full_batch,
            )
            objective = history[-1]
            warn_statuses(np.array(status), "jts.crf.fit")
        else:
            options: Any = {"batch_size": batch_size, "epochs": epochs, "key": key, "l2": l2}
            run = train_on_batches(
                corpus, initial, fixed_mask, optimizer=optimizer or _ADAM, **options
            )
            params = jax.tree.map(np.array, run.model)
            history, status = run.history["loss"] * len(corpus.lengths), Status(int(run.status))
            objective = np.float64(evaluate_objective(corpus, params, l2, device))

    vector = ravel(params).astype(float)
    return TaggerFit(
        Tagger(*_make_read_only(params), *names),
        objective=np.array(objective),
        status=np.array(status, np.int32),
        steps=np.array(len(history), np.int32),
        loglik=np.array(l1 * np.abs(vector).sum() + l2 * np.square(vector).sum() - objective),
        nobs=np.array(len(corpus.token_weights)),
        num_params=np.array(np.count_nonzero(~ravel(fixed_mask))),
        history=np.array(history),
    )


def _make_read_only(params: Parameters) -> Parameters:
    """Tagging caches a table made from the weights, which a change in place would leave stale."""
    params.weights.flags.writeable = False
    return params


def _check_weights(weights: Any) -> np.ndarray | None:
    if weights is None:
        return None
    array = np.asarray(as_float(weights, "weights"))
    if array.ndim != 1 or not np.all((array >= 0) & (array < np.inf)):
        raise ValueError("weights must hold one finite number, at least 0, for each sequence.")
    return array
