"""Functions traced into code that can be compared, with their constants kept apart.

Compiled programs are cached on a function's code, never on its identity. So a new lambda with
the same code compiles nothing, and a changed global is never served stale.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from jaxgd.problem.fingerprint import fingerprint
from jaxgd.problem.jaxprs import apply, interpret
from jaxgd.trees import PyTree, full_products

_LARGE = 2**12


class Code:
    """A jaxpr whose constants are its first inputs. Two are equal when they compute alike."""

    def __init__(self, closed: ClosedJaxpr, outputs: PyTree, is_differentiated: bool) -> None:
        jaxpr = closed.jaxpr
        self.jaxpr = Jaxpr(
            (),
            [*jaxpr.constvars, *jaxpr.invars],
            jaxpr.outvars,
            jaxpr.eqns,
            jaxpr.effects,
            jaxpr.debug_info.with_unknown_names(),
        )
        self.outputs = outputs
        self.structure: Any = jax.tree.structure(outputs)
        x = len(jaxpr.constvars) if is_differentiated else None
        self._key = (fingerprint(self.jaxpr, x), self.structure)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Code) and self._key == other._key)


@functools.lru_cache(maxsize=64)
def _first_seen(code: Code) -> Code:
    """Equal code becomes one object, so that later comparisons are free."""
    return code


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A traced function, as a pytree whose leaves are the arrays that it closed over."""

    code: Code = dataclasses.field(metadata={"static": True})
    constants: list[Any]

    def __call__(self, *inputs: PyTree) -> PyTree:
        leaves = jax.tree.leaves((self.constants, inputs))
        return self.code.structure.unflatten(jax.core.eval_jaxpr(self.code.jaxpr, (), *leaves))


@full_products()
def trace(
    function: Callable[..., PyTree], *examples: PyTree, is_differentiated: bool = False
) -> Traced:
    """Code that `is_differentiated`, for its first input, is known by its custom rules too."""
    # A fresh wrapper each time: JAX's own cache is keyed on identity.
    closed, outputs = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*examples)
    if _hides_large_constant(closed):
        closed = jax.make_jaxpr(functools.partial(_run_inlined, closed))(*jax.tree.leaves(examples))
    return Traced(_first_seen(Code(closed, outputs, is_differentiated)), list(closed.consts))


def _hides_large_constant(closed: ClosedJaxpr) -> bool:
    """Whether a function that the user jitted closes over an array too large to compile in."""
    calls = [eqn.params["jaxpr"] for eqn in closed.jaxpr.eqns if eqn.primitive.name == "jit"]
    return any(
        any(np.size(constant) > _LARGE for constant in call.consts) or _hides_large_constant(call)
        for call in calls
    )


def _run_inlined(closed: ClosedJaxpr, *inputs: Any) -> list[Any]:
    def run(equation: JaxprEqn, values: list[Any]) -> list[Any]:
        if equation.primitive.name == "jit":
            return _run_inlined(equation.params["jaxpr"], *values)
        return apply(equation, *values)

    return interpret(closed, inputs, run, lambda constant: constant)
