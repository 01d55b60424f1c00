"""Functions traced into code that can be compared, with their constants kept apart.

Compiled programs are cached on a function's code, never on its identity. So a new lambda with
the same code compiles nothing, and a changed global is never served stale.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxgd.problem.fingerprint import fingerprint
from jaxgd.problem.rewriting import made_plain
from jaxgd.trees import PyTree, full_products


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
    closed = made_plain(closed)
    return Traced(_first_seen(Code(closed, outputs, is_differentiated)), list(closed.consts))
