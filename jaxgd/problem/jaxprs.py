"""Walking a jaxpr, and running it one equation at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxgd.meshes import off_mesh

CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")
NO_SUCH_DERIVATIVE = (TypeError, ValueError, NotImplementedError)  # what JAX raises for a mode


def interpret(
    closed: ClosedJaxpr,
    inputs: Sequence[Any],
    run: Callable[[JaxprEqn, list[Any]], list[Any]],
    wrap: Callable[[Any], Any],
) -> list[Any]:
    """The outputs of a jaxpr whose live equations are each `run`, with its constants wrapped."""
    jaxpr = closed.jaxpr
    wanted, live = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or any(id(var) in wanted for var in equation.outvars):
            wanted.update(map(id, equation.invars))
            live.append(equation)
    known = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*map(wrap, closed.consts), *inputs], strict=True)
    )

    def read(atom: Any) -> Any:
        return wrap(atom.val) if isinstance(atom, Literal) else known[atom]

    for equation in reversed(live):
        outputs = run(equation, [read(atom) for atom in equation.invars])
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation, those inside calls and loops too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def apply(equation: JaxprEqn, *inputs: Any) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager, off_mesh():
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]
