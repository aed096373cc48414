"""One ordinary recurrent layer over a batch of sequences."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.nn._cell import State, ValidMask, multiply, select_state, update_lstm


def _update(activation: Array, old: State, valid_mask: Array) -> State:
    if old.memory is None:
        return select_state(valid_mask, State(jnp.tanh(activation)), old)
    return select_state(valid_mask, update_lstm(jnp.split(activation, 4, axis=-1), old.memory), old)


def _scan_steps(
    dtype: Any,
    weight: Array,
    projected: Float[Array, "time batch outputs"],
    state: State,
    valid_mask: ValidMask,
) -> tuple[State, tuple[Array, Array, State]]:
    def step(old: State, inputs: tuple[Array, Array]) -> tuple[State, tuple]:
        activation = inputs[0] + multiply(old.hidden, weight, dtype)
        new = _update(activation, old, inputs[1])
        return new, (new.hidden, activation, old)

    return jax.lax.scan(step, state, (projected, valid_mask))


def _run(*arguments: Any) -> tuple[Float[Array, "time batch channels"], State]:
    """Each step's hidden values, from `drive + hidden @ weight`, and the last valid state."""
    state, (outputs, *_) = _scan_steps(*arguments)
    return outputs, state


def _run_jvp(dtype: Any, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """The weights' tangent enters outside the loop, so their gradient is one large product."""
    weight, _, _, valid_mask = primals
    d_weight, d_drive, d_state, _ = tangents
    state, (outputs, activations, old_states) = _scan_steps(dtype, *primals)
    # Transposed ahead of time, both products of the backward pass take the CPU's fastest kernel.
    rows = old_states.hidden.reshape(-1, len(weight))
    columns, transposed = jax.lax.optimization_barrier((rows.T, weight.T))
    d_drive += jnp.einsum("ir,io->ro", columns, d_weight).reshape(activations.shape)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(d_old: State, inputs: tuple) -> tuple[State, Array]:
        d_activation, activation, old, is_valid = inputs
        d_activation += jnp.einsum("bi,oi->bo", d_old.hidden, transposed)
        update = functools.partial(_update, valid_mask=is_valid)
        _, d_new = jax.jvp(update, (activation, old), (d_activation, d_old))
        return d_new, d_new.hidden

    d_state, d_outputs = jax.lax.scan(step, d_state, (d_drive, activations, old_states, valid_mask))
    return (outputs, state), (d_outputs, d_state)


run_layer: Any = jax.custom_jvp(_run, nondiff_argnums=(0,))
run_layer.defjvp(_run_jvp)
