"""Reading and rewriting jaxprs, the traced form in which kernels are passed around."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import partial_eval

# A closed jaxpr. JAX 0.10 has a separate class for it, and later versions do not.
Jaxpr: TypeAlias = Any
Equation: TypeAlias = Any

_CALLS = frozenset({"jit", "closed_call", "custom_jvp_call", "remat2"})

as_function: Callable[[Jaxpr], Callable[..., list[Any]]] = core.jaxpr_as_fun


def get_shapes(values: Iterable[Any]) -> list[jax.ShapeDtypeStruct]:
    """The shape and dtype of each array, abstract value or jaxpr variable."""
    return [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (getattr(x, "aval", x) for x in values)]


def trace_outputs(function: Callable[..., Any], arguments: Iterable[Any]) -> tuple[Jaxpr, Any]:
    """The jaxpr of `function` for arguments of these shapes, and the structure of its outputs."""
    mesh, shapes = jax.sharding.get_abstract_mesh(), get_shapes(arguments)
    if mesh.explicit_axes:  # Shardings are then part of the types.
        shapes = [x.update(sharding=jax.NamedSharding(mesh, jax.P())) for x in shapes]
    else:  # A jaxpr that names no mesh can run on a shard of any.
        mesh = jax.sharding.AbstractMesh((), ())
    with jax.sharding.use_abstract_mesh(mesh):
        jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(*shapes)
    return jaxpr, jax.tree.structure(outputs)


def trace_function(function: Callable[..., Any], arguments: Iterable[Any]) -> Jaxpr:
    """The jaxpr alone, without dead code."""
    return remove_dead_code(trace_outputs(function, arguments)[0])


def remove_dead_code(jaxpr: Jaxpr, used_outputs: Sequence[bool] | None = None) -> Jaxpr:
    """Drop what `used_outputs` (by default, all outputs) do not depend on. Inputs are kept."""
    used = [True] * len(jaxpr.out_avals) if used_outputs is None else list(used_outputs)
    return jaxpr.replace(jaxpr=partial_eval.dce_jaxpr(jaxpr.jaxpr, used, instantiate=True)[0])


def convert_constants(jaxpr: Jaxpr, values: Sequence[Any]) -> Jaxpr:
    """A jaxpr that takes `values` as further arguments, in place of its constants among them."""

    def run(*arguments: Any) -> Any:
        count = len(jaxpr.in_avals)
        replacements = dict(zip(map(id, values), arguments[count:], strict=True))
        constants = [replacements.get(id(x), x) for x in jaxpr.consts]
        return jax.core.eval_jaxpr(jaxpr.jaxpr, constants, *arguments[:count])

    return trace_function(run, [*jaxpr.in_avals, *values])


def get_body(jaxpr: Jaxpr) -> Any:
    """A jaxpr without the values of its constants, whether or not it had them."""
    return jaxpr.jaxpr if hasattr(jaxpr, "jaxpr") else jaxpr


def get_inner_jaxprs(equation: Equation) -> list[Jaxpr]:
    values = (x for v in equation.params.values() for x in (v if type(v) is tuple else (v,)))
    return [value for value in values if hasattr(value, "eqns")]


def iterate_equations(jaxpr: Jaxpr) -> Iterator[Equation]:
    """Every equation, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in get_inner_jaxprs(equation):
            yield from iterate_equations(inner)


def is_loop(equation: Equation) -> bool:
    return equation.primitive.name in ("scan", "while")


def has_loop(jaxpr: Jaxpr) -> bool:
    return any(map(is_loop, iterate_equations(jaxpr)))


def is_innermost_loop(equation: Equation) -> bool:
    return is_loop(equation) and not any(map(has_loop, get_inner_jaxprs(equation)))


def split_scan(equation: Equation, operands: Sequence[Any]) -> tuple[list, list, list]:
    """A scan's constants, its initial carry, and the arrays that it scans over."""
    if "num_consts" in equation.params:  # JAX 0.10.
        counts = equation.params["num_consts"], equation.params["num_carry"]
    else:
        constants, carry, _ = equation.params["ft_in"].unpack()
        counts = len(constants), len(carry)
    return _split_operands(operands, *counts)


def split_while(equation: Equation, operands: Sequence[Any]) -> tuple[list, list, list]:
    """The constants of a while loop's test, those of its body, and its initial state."""
    counts = equation.params["cond_nconsts"], equation.params["body_nconsts"]
    return _split_operands(operands, *counts)


def _split_operands(operands: Sequence[Any], first: int, second: int) -> tuple[list, list, list]:
    values = list(operands)
    return values[:first], values[first : first + second], values[first + second :]


def get_while_functions(equation: Equation) -> list[Callable[..., list[Any]]]:
    """A while loop's test and body, as functions of their constants and the state."""
    return [as_function(equation.params[name]) for name in ("cond_jaxpr", "body_jaxpr")]


def run_while(equation: Equation, *operands: Any, wrap_body: Any = lambda body: body) -> list[Any]:
    """Run a while loop, with `wrap_body` applied to its body as a function of the state."""
    test, body = get_while_functions(equation)
    test_constants, body_constants, start = split_while(equation, operands)
    step = wrap_body(functools.partial(body, *body_constants))
    return jax.lax.while_loop(lambda s: test(*test_constants, *s)[0], lambda s: step(*s), start)


def replace_equations(jaxpr: Jaxpr, equations: list[Equation]) -> Jaxpr:
    if hasattr(jaxpr, "jaxpr"):
        return jaxpr.replace(jaxpr=jaxpr.jaxpr.replace(eqns=equations))
    return jaxpr.replace(eqns=equations)


def map_inner_jaxprs(function: Callable[[Jaxpr], Jaxpr], equation: Equation) -> Equation:
    """A copy of `equation`, with `function` applied to each jaxpr among its parameters."""

    def convert(value: Any) -> Any:
        if type(value) is tuple and value and hasattr(value[0], "eqns"):
            return tuple(map(function, value))
        return function(value) if hasattr(value, "eqns") else value

    return equation.replace(params={name: convert(v) for name, v in equation.params.items()})


def rewrite_equations(
    jaxpr: Jaxpr, rule: Callable[[Equation], Equation | Callable[..., Any]]
) -> Jaxpr:
    """Replace each equation, innermost first, by `rule(equation)`.

    `rule` returns an equation, or a function from the equation's operands to its results.
    """

    @functools.cache
    def rewrite_jaxpr(old: Jaxpr) -> Jaxpr:
        equations = [rewrite_equation(equation) for equation in old.eqns]
        is_unchanged = all(a is b for a, b in zip(equations, old.eqns, strict=True))
        return old if is_unchanged else replace_equations(old, equations)

    def rewrite_equation(equation: Equation) -> Equation:
        if any(rewrite_jaxpr(inner) is not inner for inner in get_inner_jaxprs(equation)):
            equation = map_inner_jaxprs(rewrite_jaxpr, equation)
        replacement = rule(equation)
        if not callable(replacement):
            return replacement
        return as_call(equation, trace_outputs(replacement, equation.invars)[0], equation.invars)

    return rewrite_jaxpr(jaxpr)


def as_call(equation: Equation, body: Jaxpr, operands: Sequence[Any]) -> Equation:
    """An equation that has the results of `equation`, and computes them as `body(*operands)`."""
    call = core.primitives.closed_call_p
    return equation.replace(primitive=call, params={"call_jaxpr": body}, invars=list(operands))


def find_last_uses(jaxpr: Jaxpr) -> dict[int, int]:
    """From each variable's `id` to the index of its last reader. Outputs are read past the end."""
    last_uses = {id(v): i for i, equation in enumerate(jaxpr.eqns) for v in equation.invars}
    return last_uses | {id(v): len(jaxpr.eqns) for v in get_body(jaxpr).outvars}


def interpret_jaxpr(
    jaxpr: Jaxpr,
    arguments: Sequence[Any],
    apply_equation: Callable[[Equation, list[Any]], list[Any]],
    convert_constant: Callable[[Any], Any],
) -> list[Any]:
    """Evaluate a jaxpr on values of another type, which `rewrite_equations` cannot change.

    Calls and scans are entered here, and `apply_equation` gets every other equation.
    """
    interpret = functools.partial(
        interpret_jaxpr, apply_equation=apply_equation, convert_constant=convert_constant
    )
    body, constants = get_body(jaxpr), getattr(jaxpr, "consts", ())
    inputs = [*(convert_constant(jnp.asarray(x)) for x in constants), *arguments]
    values = dict(zip([*body.constvars, *body.invars], inputs, strict=True))

    def read_value(atom: Any) -> Any:
        if isinstance(atom, core.Literal):
            return convert_constant(jnp.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
        return values[atom]

    def run_scan(equation: Equation, operands: list[Any]) -> list[Any]:
        params, (shared, start, rows) = equation.params, split_scan(equation, operands)

        def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            results = interpret(params["jaxpr"], [*shared, *carry, *row])
            return results[: len(carry)], results[len(carry) :]

        carry, stacked = jax.lax.scan(step, start, rows, params["length"], params["reverse"])
        return [*carry, *stacked]

    for equation in body.eqns:
        name, operands = equation.primitive.name, list(map(read_value, equation.invars))
        if name in _CALLS:
            results = interpret(get_inner_jaxprs(equation)[0], operands)
        else:
            results = (run_scan if name == "scan" else apply_equation)(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read_value, body.outvars))
