"""Training one model on mini-batches, with any Optax transformation."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray, PyTree

from jts._core.arrays import check_integer, check_key, check_optimizer
from jts._core.results import Fit, get_model
from jts._core.status import SeriesWarning, Status, warn_statuses
from jts.optimize._batches import read_batches, read_window
from jts.optimize._train_log import Model, Training, TrainingLog
from jts.optimize._train_step import (
    Problem,
    Scores,
    TrainState,
    build_model,
    call_loss,
    restore_carried,
    take_steps,
)
from jts.optimize._train_validation import Validator
from jts.optimize._wrappers import (
    LookaheadState,
    initialize_state,
    name_state_leaves,
    restore_state,
)

_ADAM = optax.adam(1e-3)
_SECONDS_PER_WINDOW = 3  # Between windows, the progress bar updates and Python handles Ctrl-C.


def train(
    loss: Callable[..., Any],
    model: Model | Fit[Model],
    *data: Any,
    optimizer: optax.GradientTransformation | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int = 32,
    validation: Any = None,
    validate_every: int = 100,
    patience: int | None = None,
    callback: Callable[[int, Model, Scores], bool | None] | None = None,
    state: PyTree = None,
    fixed: Any = None,
    key: PRNGKeyArray | None = None,
    progress: bool = True,
) -> Training[Model]:
    """Minimise `loss(model, *batch)` by one Optax update for each mini-batch.

    >>> def loss(model, x, y):
    ...     return jnp.mean((model["slope"] * x - y) ** 2)
    >>> start, x = {"slope": jnp.array(0.0)}, np.linspace(-1, 1, 200)
    >>> import optax
    >>> fit = jts.nn.train(loss, start, x, 3 * x, optimizer=optax.sgd(0.5), epochs=10)
    >>> round(float(fit.model["slope"]), 3), fit.history["loss"].shape
    (3.0, (63,))

    A loss or gradient that is not finite ends the run with a warning, `Status.DIVERGED` and the
    last model whose loss was finite (`Status.INVALID` if there was none, or if the validation loss
    is NaN). `optax.apply_if_finite` skips a batch whose gradient is not finite instead.

    Args:
        loss: Returns a batch's mean loss, or that and a dict of scalar metrics to record. If it
            has a parameter `key` that the batch does not fill, it gets a new key at each step.
        model: Any pytree, whose float and complex arrays are trained. Python numbers are
            constants. Fields declared with `parameter` keep their constraints. A previous
            `Training` resumes from its optimiser state, its carried state, its history and its
            position in the arrays or the list. Give it the same `optimizer` and `key`.
        data: Arrays, or pytrees of them, with samples on the first axis. Or one stream: a
            generator, a data loader, or a list of tuples, whose items are the batches. A list of
            arrays is a list of samples, which may differ in length. Then a loss with a parameter
            `mask` gets batches padded with zeros at the end, and any other gets samples of one
            shape. Masked values become NaN.
        optimizer: Any Optax transformation. The default is Adam at 0.001.
        steps: How many batches to train on. By default a stream is read to its end.
        epochs: How many passes to make over the data, in place of `steps`.
        batch_size: Samples in a batch, where the data are arrays.
        validation: A tuple of arrays like `data`, or a list of batches. The model is scored on
            them under `eqx.nn.inference_mode`.
        validate_every: Steps between checks. There is always one at the end.
        patience: Stop after this many checks in a row with no new lowest validation loss, and
            return the model that had the lowest.
        callback: Called at each check with the step, the model, and the validation scores (or the
            mean training scores since the last check). It stops the run by returning `True`.
        state: The initial value of what is carried from batch to batch, such as a recurrent state
            or an `eqx.nn.State`. The loss gets it as `state=`, and returns the next one among its
            metrics, under `"state"`. Each validation starts from this value, except that an
            `eqx.nn.State` comes from training.
        fixed: Which parameters to keep fixed, as in `jts.optimize.fit`.
        key: Seeds the shuffle and the keys of the loss. Without one, every call uses the same.
        progress: Show a progress bar on a terminal.
    """
    from tqdm.auto import tqdm  # Slow to import, so not at the top.

    if not callable(loss):
        raise TypeError("loss must be a function, and comes first: train(loss, model, *data).")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of step, model and scores, got {callback!r}.")
    key = None if key is None else check_key(key)
    check_integer(batch_size, "batch_size", 1)
    check_integer(validate_every, "validate_every", 1)
    if patience is not None and check_integer(patience, "patience", 1) and validation is None:
        raise ValueError("patience stops on the validation loss, so it needs validation=.")
    previous, model = model if isinstance(model, Training) else None, get_model(model)
    log = TrainingLog(previous)
    source = read_batches(data, loss, batch_size, steps, epochs, key, log.step_count)
    key, validator = jax.random.key(0) if key is None else key, None
    if validation is not None:
        batch_size = batch_size if state is None else source.batch_size
        validator = Validator.build(loss, validation, batch_size, state, key)
    optimizer = check_optimizer(optimizer) or _ADAM
    problem, free = Problem.build(loss, key, model, fixed)
    initial = current = best = _initialize_state(optimizer, free, previous, state)
    best_loss, stale_checks, last_check = np.inf, 0, log.step_count
    if previous is not None and patience is not None and validator is not None:
        best_loss = min(best_loss, validator.score(model, initial.carried)["loss"])

    def run_check() -> bool:
        """Score the current model, and return whether to stop."""
        nonlocal best, best_loss, stale_checks, last_check
        trained = build_model(problem, current.accepted)
        if validator is None:
            scores = log.average_last(log.step_count - last_check)
        else:
            log.record_validation(scores := validator.score(trained, current.carried))
        last_check, stale_checks = log.step_count, stale_checks + (not np.isnan(scores["loss"]))
        if scores["loss"] < best_loss:
            best, best_loss, stale_checks = current, scores["loss"], 0
        bar.set_postfix(scores, refresh=False)
        is_stopped = callback is not None and callback(log.step_count, trained, scores)
        return bool(is_stopped) or stale_checks == patience

    status, failure, max_window, checkpoint = Status.OK, None, 1, None
    bar = tqdm(total=source.step_count, unit="step", delay=1, disable=None if progress else True)
    with bar:
        while window := read_window(
            source.batches, min(max_window, last_check + validate_every - log.step_count)
        ):
            start_time = time.perf_counter()
            updated, scores, finite_count = take_steps(problem, optimizer, current, window)
            log.record_training(scores, finite_count)
            checkpoint = (current, window[: finite_count - 1]) if finite_count else checkpoint
            if finite_count < len(window):
                status = Status.DIVERGED if checkpoint else Status.INVALID
                value = scores["loss"][finite_count]
                fault = "the update is not finite" if np.isfinite(value) else f"the loss is {value}"
                cause = _diagnose_batch(problem, model, window[finite_count], initial)
                failure = f"{fault} on {source.describe_batch(log.step_count)}. {cause}"
                # Replaying a few steps once is cheaper than keeping a copy at every step.
                current, replayed = checkpoint or (current, [])
                if replayed:
                    current = take_steps(problem, optimizer, current, replayed)[0]
                break
            rate = len(window) / (time.perf_counter() - start_time)
            current, max_window = updated, 1 + int(rate * _SECONDS_PER_WINDOW)
            bar.update(len(window))
            if log.step_count - last_check == validate_every and run_check():
                break
        if status == Status.OK and current is initial:
            raise ValueError("data gave no batches. A generator can be read only once.")
        if status == Status.OK and log.step_count > last_check:
            run_check()

    if patience is not None and best_loss < np.inf:
        current, objective = best, best_loss
    elif validator is None:
        objective = log.average_last(validate_every)["loss"]
    elif status == Status.OK:
        objective = log.validation["loss"][-1]
    else:
        objective = validator.score(build_model(problem, current.accepted), current.carried)["loss"]
    status = Status.INVALID if status == Status.OK and np.isnan(objective) else status
    if failure is None:
        warn_statuses(status, "jts.nn.train")
    else:
        message = f"jts.nn.train: {status.name} after {log.step_count} steps: {failure}"
        warnings.warn(message, SeriesWarning, stacklevel=2)
    return Training(
        build_model(problem, current.accepted),
        *(np.asarray(objective), np.asarray(status, np.int32), np.array(log.step_count, np.int32)),
        history={name: np.array(values) for name, values in log.training.items()},
        validation_history={name: np.array(values) for name, values in log.validation.items()},
        validation_steps=np.array(log.validation_steps, np.int32),
        optimizer_state=name_state_leaves(current.optimizer_state),
        state=current.carried,
    )


def _initialize_state(
    optimizer: Any, free: PyTree, previous: Training | None, carried: PyTree
) -> TrainState:
    state, step = initialize_state(optimizer, free), 0
    if previous is not None:
        state, step = restore_state(state, previous.optimizer_state), previous.steps
        carried = restore_carried(carried, previous.state)
    free = state.params.fast if isinstance(state, LookaheadState) else free
    return TrainState(free, state, carried, np.int32(step))


def _diagnose_batch(problem: Problem, model: PyTree, batch: tuple, initial: TrainState) -> str:
    """The likely cause of a step that was not finite, from its batch and the starting model."""
    value, _ = call_loss(problem.loss, model, batch, initial.carried, problem.key, initial.step)
    if np.isfinite(value := float(value)):
        return (
            "At the starting model that batch has a finite loss. Lower the learning rate, clip "
            "the gradients, or skip such batches with optax.apply_if_finite."
        )
    return (
        f"At the starting model its loss is {value} too, so check that batch for NaN, infinite "
        "values and labels that the model forbids."
    )
