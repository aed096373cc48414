"""`map_series` as a JAX primitive, for traced inputs and for arrays on an accelerator.

Differentiation and batching transform the one-series kernel and bind the primitive again. So
`grad` and `vmap` keep the fast forms, which are chosen only when the platform is known.

The first operand is each series' route: an index into `kernels`. The others are the kernels'
arguments. Those that are `batched`, and all results, have a first axis of `size` series.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import batching, mlir
from jaxtyping import Array

from jts._core.execution import _devices, _forms, _jaxprs, _rows, _xla
from jts._core.execution._forms import Cost
from jts._core.execution._jaxprs import Jaxpr

Kernels = tuple[Jaxpr, ...]
Flags = tuple[bool, ...]

map_series_p = core.Primitive("map_series")
map_series_p.multiple_results = True


def run_traced(
    operands: Sequence[Any], kernels: Kernels, batched: Flags, size: int, cost: Cost
) -> list[Array]:
    parameters: Any = {"kernels": kernels, "batched": batched, "size": size, "cost": cost}
    if not kernels[0].out_avals:
        return []
    # Loops are what the forms are for. JAX must see side effects and the types of sharded arrays.
    needs_form = size != 0 and cost is not Cost.VECTORIZED and any(map(_jaxprs.has_loop, kernels))
    has_explicit_sharding = bool(jax.sharding.get_abstract_mesh().explicit_axes)
    if not needs_form or has_explicit_sharding or any(kernel.effects for kernel in kernels):
        return _jit_function(_forms.run_unblocked, **parameters)(*operands)
    # Inside `shard_map`, kernels are traced for one shard, and all operands vary alike.
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    if axes := frozenset().union(*varying):
        pairs = zip(operands, varying, strict=True)
        operands = [jax.lax.pcast(x, tuple(axes - own), to="varying") for x, own in pairs]
    return map_series_p.bind(*operands, **parameters)


@functools.lru_cache(maxsize=256)
def _jit_function(function: Callable[..., Any], **parameters: Any) -> Any:
    return jax.jit(functools.partial(function, **parameters))


@map_series_p.def_impl
def _evaluate(*operands: Array, **parameters: Any) -> list[Array]:
    with _xla.enter_top_level():
        return _jit_function(map_series_p.bind, **parameters)(*operands)


@map_series_p.def_abstract_eval
def _infer_shapes(*operands: Any, kernels: Kernels, size: int, **_: Any) -> list[Any]:
    route = operands[0]
    sharding = route.sharding.update(spec=jax.sharding.PartitionSpec())
    options = {"sharding": sharding, "manual_axis_type": route.manual_axis_type}
    return [
        jax.core.ShapedArray((size, *x.shape), x.dtype, **options) for x in kernels[0].out_avals
    ]


def _run_blocks(
    route: Array,
    *leaves: Array,
    kernels: Kernels,
    batched: Flags,
    size: int,
    cost: Cost,
    platform: str,
) -> Sequence[Array]:
    row_shapes = kernels[0].out_avals
    choose_form = functools.partial(_forms.choose_form, cost=cost, platform=platform, size=size)

    def run_all(kernel: Jaxpr, batched: Flags, *leaves: Array) -> Sequence[Array]:
        form = choose_form(kernel, batched)
        rows = _rows.balance_blocks(size, form.max_rows)
        return _rows.map_blocks(form.build(rows), rows, leaves, batched, row_shapes, size)

    if len(kernels) == 1:
        return run_all(kernels[0], batched[1:], *leaves)
    if size == 1 or not batched[0]:
        branches = [functools.partial(run_all, kernel, batched[1:]) for kernel in kernels]
        return jax.lax.switch(route.reshape(()), branches, *leaves)
    outputs = _rows.allocate_rows(size, row_shapes)
    for index, kernel in enumerate(kernels):
        form = choose_form(kernel, batched[1:], is_rare=index > 0)
        rows = _rows.balance_blocks(size, form.max_rows)
        selected = route == index
        with jax.named_scope(f"route_{index}"):
            run = form.build(rows)
            outputs = _rows.update_rows(run, rows, leaves, batched[1:], outputs, selected)
    return outputs


def _run_sharded(
    run: Callable[..., Any],
    device_count: int,
    *operands: Array,
    batched: Flags,
    size: int,
    **rest: Any,
) -> list[Array]:
    """Give each device a share of the series, since XLA cannot divide a loop over blocks."""
    share = -(-size // device_count)
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        mesh = jax.sharding.AbstractMesh(
            (device_count,), ("jts_series",), (jax.sharding.AxisType.Auto,)
        )
    by_series = jax.P(mesh.axis_names)

    def pad_rows(leaf: Array) -> Array:
        return jnp.concatenate([leaf, leaf[-1:].repeat(share * device_count - size, 0)])

    results = jax.shard_map(
        lambda *shards: list(run(*shards, batched=batched, size=share, **rest)),
        mesh=mesh,
        in_specs=tuple(by_series if flag else jax.P() for flag in batched),
        out_specs=by_series,
        check_vma=False,
    )(*_rows.take_rows(operands, batched, pad_rows))
    return [x[:size] for x in results]


def _lower(context: Any, *operands: Any, **parameters: Any) -> Any:
    # An export for several accelerators gets one program, which fits the smallest.
    platform = min(context.platforms or context.module_context.platforms, key=_devices.get_capacity)
    run: Any = functools.partial(_run_blocks, platform=platform)
    device_count = getattr(context.module_context.axis_context, "num_devices", 1)
    if not isinstance(parameters["size"], int):  # A symbolic size cannot be cut into blocks.
        run = _forms.run_unblocked
    elif device_count > 1:
        run = functools.partial(_run_sharded, run, device_count)
    context = context.replace(
        avals_in=[jax.core.ShapedArray(x.shape, x.dtype) for x in context.avals_in]
    )
    with _xla.allow_promotion(), jax.disable_jit(False):
        return mlir.lower_fun(run, multiple_results=True)(context, *operands, **parameters)


mlir.register_lowering(map_series_p, _lower)
# With a rule of its own, the CPU gets its own program in an export for several platforms.
mlir.register_lowering(map_series_p, _lower, "cpu")


def _batch(
    axis_data: Any,
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    batched: Flags,
    size: int,
    **parameters: Any,
) -> tuple[list[Array], list[int | None]]:
    """Merge the new axis into that of the series."""
    if all(axis is None for axis in axes):
        results = run_traced(operands, batched=batched, size=size, **parameters)
        return results, [None] * len(results)
    outer_size, merged, flags = axis_data.size, [], []
    for operand, axis, flag in zip(operands, axes, batched, strict=True):
        is_shared = axis is None and (size == 1 or not flag)
        flags.append(not is_shared)
        if is_shared:
            merged.append(operand[0] if flag else operand)
            continue
        operand = operand[None] if axis is None else jnp.moveaxis(operand, axis, 0)
        operand = operand if flag else operand[:, None]
        row_shape = operand.shape[2:]
        operand = jnp.broadcast_to(operand, (outer_size, size, *row_shape))
        merged.append(operand.reshape(outer_size * size, *row_shape))
    results = run_traced(merged, batched=tuple(flags), size=outer_size * size, **parameters)
    return [x.reshape(outer_size, size, *x.shape[1:]) for x in results], [0] * len(results)


batching.fancy_primitive_batchers[map_series_p] = _batch
