"""Functions traced into code that can be compared, with their constants kept apart.

Compiled programs are cached on a function's code, never on its identity. So a new lambda with
the same code compiles nothing, and a changed global is never served stale.
"""

import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxgd.trees import PyTree, as_numpy, is_traced

_LARGE = 2**12
CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")


class Code:
    """A jaxpr whose constants are its first inputs. Two are equal when they compute alike."""

    def __init__(self, closed: ClosedJaxpr, outputs: PyTree) -> None:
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
        self._key = (_describe(self.jaxpr, with_rules=True), self.structure)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Code) and self._key == other._key)


@functools.lru_cache(maxsize=256)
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


def trace(function: Callable[..., PyTree], *examples: PyTree) -> Traced:
    # A fresh wrapper each time: JAX's own cache is keyed on identity.
    closed, outputs = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*examples)
    if _hides_large_constant(closed):
        closed = jax.make_jaxpr(functools.partial(_run_inlined, closed))(*jax.tree.leaves(examples))
    return Traced(_first_seen(Code(closed, outputs)), list(closed.consts))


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
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


# JAX keeps the jaxprs of jitted functions, so the descriptions of inner ones can be kept too.
_descriptions: weakref.WeakKeyDictionary[Any, dict[bool, Any]] = weakref.WeakKeyDictionary()


def _describe(jaxpr: Jaxpr, with_rules: bool) -> Any:
    numbers = {var: n for n, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    parts: list[Any] = [tuple(var.aval for var in numbers)]

    def name(atom: Any) -> Any:
        return (atom.aval, _digest(atom.val)) if isinstance(atom, Literal) else numbers[atom]

    for equation in jaxpr.eqns:
        params = equation.params
        if equation.primitive.name in CUSTOM_RULES:
            params = {"call": params["call_jaxpr"], "rule": with_rules and _rule_of(equation)}
        described = tuple((key, _describe_value(v, with_rules)) for key, v in params.items())
        parts.append((equation.primitive, tuple(map(name, equation.invars)), described))
        for var in equation.outvars:
            numbers[var] = len(numbers)
    return (*parts, tuple(map(name, jaxpr.outvars)))


def _describe_value(value: Any, with_rules: bool) -> Any:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        jaxpr: Any = getattr(value, "jaxpr", value)
        known = _descriptions.setdefault(value, {})
        if with_rules not in known:
            constants = tuple(map(_digest, getattr(value, "consts", ())))
            known[with_rules] = (_describe(jaxpr, with_rules), constants)
        return known[with_rules]
    if isinstance(value, _Rule):
        return _describe_value(value.pullback, with_rules=False)
    if isinstance(value, tuple | list):
        return tuple(_describe_value(item, with_rules) for item in value)
    if isinstance(value, np.ndarray | jax.Array):
        return _digest(value)
    try:
        hash(value)
    except TypeError:
        return object()  # equal to nothing: a compilation is safer than a stale answer
    return value


@dataclasses.dataclass
class _Rule:
    pullback: ClosedJaxpr


def _rule_of(equation: JaxprEqn) -> _Rule | None:
    """A custom derivative rule is a Python closure, so it is known by the code that it makes."""
    inputs: list[Any] = [var.aval for var in equation.invars]
    first = equation.params.get("num_consts", 0)
    moving = [n for n in range(first, len(inputs)) if jnp.issubdtype(inputs[n].dtype, jnp.inexact)]

    def pullback(*values: Any) -> Any:
        def call(moved: dict[int, Any]) -> list[Any]:
            outputs = apply(equation, *(moved.get(n, value) for n, value in enumerate(values)))
            return [out for out in outputs if jnp.issubdtype(out.dtype, jnp.inexact)]

        outputs, back = jax.vjp(call, {n: values[n] for n in moving})
        return back(outputs)

    try:
        return _Rule(jax.make_jaxpr(pullback)(*inputs))
    except Exception:  # a rule may exist just to refuse differentiation
        return None


def _digest(value: Any) -> Any:
    if is_traced(value):
        return object()
    array = as_numpy(value)
    if array.ndim == 0:
        return array.tobytes()
    return array.shape, hashlib.sha1(array.tobytes(), usedforsecurity=False).digest()
