"""Optimising over the whole corpus, one evaluation an update."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jts._core import execution
from jts._core.arrays import Tensor, flatten
from jts._core.execution import count_cores, is_accelerator
from jts._core.series import round_up_size
from jts._core.status import Status
from jts.crf._device_objective import DeviceCorpus, compute_corpus_loss, copy_corpus
from jts.crf._objective import Corpus, Objective, Parameters
from jts.crf._step_scales import compute_step_scales
from jts.optimize import engine, lbfgs, owlqn

_MEMORY = 6
# Up to this many weights are padded, so that small models share a compilation.
_MAX_PADDED_SIZE = 1 << 16


class SearchResult(NamedTuple):
    params: Parameters
    history: list[float]
    status: Status


def ravel(params: Parameters, size: int = 0) -> np.ndarray:
    leaves = [np.ravel(leaf) for leaf in jax.tree.leaves(params)]
    padding = np.zeros(max(size - sum(map(len, leaves)), 0), leaves[0].dtype)
    return np.concatenate([*leaves, padding], dtype=leaves[0].dtype)


def _unravel(vector: Tensor, like: Parameters) -> Parameters:
    leaves, structure = flatten(like)
    ends = np.cumsum([leaf.size for leaf in leaves])
    pairs = zip(leaves, ends, strict=True)
    return structure.unflatten(vector[end - x.size : end].reshape(x.shape) for x, end in pairs)


def _build_default_optimizer(settings: tuple[Array | None, float]) -> Any:
    l1, tolerance = settings
    if l1 is None:
        return lbfgs(memory=_MEMORY, tolerance=tolerance, loss_scale=1.0)
    return owlqn(l1, memory=_MEMORY, tolerance=tolerance, loss_scale=1.0)


class _Problem(NamedTuple):
    """The objective at a point: `loss(w) + l2 |w|² + offset`, for `w = constant + scale * point`.

    `like` has the shapes of the parameters.
    """

    like: Parameters
    scale: Tensor
    constant: Tensor
    l2: Tensor
    offset: Tensor


def _compute_value(point: Array, problem: _Problem, corpus: DeviceCorpus) -> Float[Array, ""]:
    weights = problem.constant + problem.scale * point
    loss = compute_corpus_loss(_unravel(weights, problem.like), corpus)
    return loss + problem.l2 * jnp.sum(weights**2) + problem.offset


_evaluate_on_device = execution.jit(jax.value_and_grad(_compute_value))


def _build_evaluator(
    corpus: Corpus, problem: _Problem, pool: Executor, device: Any
) -> tuple[Callable[[Tensor], tuple[Tensor, Tensor]], Callable[[], tuple[_Problem, DeviceCorpus]]]:
    """A function for a point's value and gradient, and one that gives the data on the device."""
    like, scale, constant, l2, offset = problem

    @functools.cache
    def get_device_data() -> tuple[_Problem, DeviceCorpus]:
        label_count = len(like.layer.transitions)
        return jax.device_put(problem, device), copy_corpus(corpus, label_count, device)

    if is_accelerator(device):
        return lambda point: _evaluate_on_device(point, *get_device_data()), get_device_data
    objective = Objective(corpus, like, pool, device)

    def evaluate_on_host(point: Tensor) -> tuple[Tensor, Tensor]:
        weights = constant + scale * np.asarray(point)
        loss, slopes = objective(_unravel(weights, like))
        value = scale.dtype.type(loss + l2 * np.square(weights).sum() + offset)
        return value, scale * (ravel(slopes, len(scale)) + 2 * l2 * weights)

    return evaluate_on_host, get_device_data


class _SearchState(NamedTuple):
    inner: Any
    converged: Array
    point: Array
    value: Array


class _GradientTestState(NamedTuple):
    inner: Any
    converged: Array


@dataclasses.dataclass(frozen=True)
class _UserOptimizer:
    """Gives a user's optimiser the objective as a JAX function and, if it has none, a stop test."""

    optimizer: optax.GradientTransformation

    def __call__(self, settings: Any) -> optax.GradientTransformationExtraArgs:
        data, units, tolerance = settings

        def init(point: Array) -> Any:
            state = engine.initialize_state(self.optimizer, point)
            if all(hasattr(state, name) for name in ("point", "value", "converged")):
                return _SearchState(state, state.converged, state.point, state.value)
            return _GradientTestState(state, jnp.array(False))

        def update(gradient: Array, state: Any, point: Array, **extra_args: Any) -> Any:
            extra_args["value_fn"] = lambda point: _compute_value(point, *data)
            move, inner = engine.compute_update(
                self.optimizer, gradient, state.inner, point, **extra_args
            )
            if isinstance(state, _SearchState):
                return move, _SearchState(inner, inner.converged, inner.point, inner.value)
            threshold = tolerance * jnp.maximum(1, extra_args["value"])
            return move, _GradientTestState(inner, jnp.sum((units * gradient) ** 2) <= threshold)

        return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


def minimize_full_batch(
    corpus: Corpus,
    start: Parameters,
    fixed_mask: Parameters,
    *,
    l1: float,
    l2: float,
    optimizer: optax.GradientTransformation | None,
    max_steps: int,
    tolerance: float,
    device: Any,
) -> SearchResult:
    """Minimise the penalised loss from `start`, in coordinates scaled by `compute_step_scales`."""
    from tqdm.auto import tqdm  # Slow to import, so not at the top.

    size, dtype = optax.tree.size(start), start.weights.dtype
    size = round_up_size(size, 4096) if size <= _MAX_PADDED_SIZE else size
    # A user's optimiser has a learning rate in the weights' own units, so those stay as they are.
    units = ravel(compute_step_scales(corpus, start, l2), size)
    scale = (units if optimizer is None else units > 0).astype(dtype) * ~ravel(fixed_mask, size)
    # The tolerance applies to an objective of at least 1, which small sequence weights rule out.
    tolerance *= min(1.0, float(corpus.token_weights.sum()))
    constant = ravel(start, size) * ravel(fixed_mask, size)
    trial: Tensor = np.divide(ravel(start, size), scale, np.zeros(size, dtype), where=scale > 0)
    trial = jax.device_put(trial, device)
    problem = _Problem(start, scale, constant, l2, float(l1 * np.abs(constant).sum()))

    history: list[float] = []
    bar = tqdm(unit="step", delay=3, leave=False, disable=None)
    with bar, ThreadPoolExecutor(count_cores()) as pool:
        evaluate_point, get_device_data = _build_evaluator(corpus, problem, pool, device)
        build_optimizer: Any = _build_default_optimizer
        settings: Any = (jax.device_put(l1 * scale, device) if l1 else None, tolerance)
        if optimizer is not None:
            build_optimizer = _UserOptimizer(optimizer)
            settings = get_device_data(), jax.device_put(units, device), tolerance
        for best in engine.run_search_on_host(
            evaluate_point, trial, build_optimizer, settings, max_steps
        ):
            history.append(float(best.value))
            bar.set_postfix(objective=history[-1], refresh=False)
            bar.update()
    status = Status(int(best.status))
    if status == Status.NOT_CONVERGED and len(history) < max_steps:  # A trial was not finite.
        status = Status.DIVERGED
    return SearchResult(
        _unravel(constant + scale * np.asarray(best.params), start), history, status
    )


def evaluate_objective(corpus: Corpus, params: Parameters, l2: float, device: Any) -> float:
    """The objective at one point."""
    point = ravel(params)
    problem = _Problem(params, np.ones_like(point), np.zeros_like(point), l2, 0.0)
    with ThreadPoolExecutor(count_cores()) as pool:
        return float(_build_evaluator(corpus, problem, pool, device)[0](point)[0])
