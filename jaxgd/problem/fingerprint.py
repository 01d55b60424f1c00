"""A hashable description of what a jaxpr computes, its custom derivative rules included.

A custom rule is a Python closure, so it is known by the code that it makes.
"""

import functools
import hashlib
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxgd.problem.jaxprs import CUSTOM_RULES, apply, equations
from jaxgd.trees import as_numpy, is_traced

# JAX keeps the jaxprs of jitted functions, so the descriptions of inner ones can be kept too.
_descriptions: weakref.WeakKeyDictionary[Any, dict[bool, Any]] = weakref.WeakKeyDictionary()


def fingerprint(jaxpr: Jaxpr, x: int) -> Any:
    """For code that is differentiated with respect to its input number `x`."""
    if all(equation.primitive.name != "custom_vjp_call" for equation in equations(jaxpr)):
        return _describe(jaxpr, with_rules=True)
    # JAX remembers which inputs a custom_vjp was last differentiated for, and the user's code
    # shares that memory. So it is never differentiated alone, but only as the user would.
    run = functools.partial(jax.core.eval_jaxpr, jaxpr, ())
    whole = _pullback(lambda *inputs: run(*inputs)[:1], jaxpr.invars, range(x, x + 1))
    return _describe(jaxpr, with_rules=True), whole


def _describe(jaxpr: Jaxpr, with_rules: bool) -> Any:
    numbers = {var: n for n, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    parts: list[Any] = [tuple(var.aval for var in numbers)]

    def name(atom: Any) -> Any:
        return (atom.aval, _digest(atom.val)) if isinstance(atom, Literal) else numbers[atom]

    for equation in jaxpr.eqns:
        described: Any
        if equation.primitive.name in CUSTOM_RULES:  # a rule overrides those that it encloses
            body = _describe_value(equation.params["call_jaxpr"], with_rules=False)
            described = body, with_rules and _rule_of(equation)
        else:
            described = _describe_value(list(equation.params.items()), with_rules)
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
    if isinstance(value, tuple | list):
        return tuple(_describe_value(item, with_rules) for item in value)
    if isinstance(value, np.ndarray | jax.Array):
        return _digest(value)
    try:
        hash(value)
    except TypeError:
        return object()  # equal to nothing: a compilation is safer than a stale answer
    return value


def _rule_of(equation: JaxprEqn) -> Any:
    if equation.primitive.name == "custom_vjp_call":
        return None
    moving = range(equation.params.get("num_consts", 0), len(equation.invars))
    return _pullback(functools.partial(apply, equation), equation.invars, moving)


def _pullback(function: Callable[..., list[Any]], inputs: Any, moving: range) -> Any:
    """The description of a function's reverse derivative with respect to some of its inputs."""

    def is_real(array: Any) -> bool:
        return jnp.issubdtype(array.dtype, jnp.inexact)

    def pullback(*values: Any) -> Any:
        def call(moved: dict[int, Any]) -> list[Any]:
            outputs = function(*(moved.get(n, value) for n, value in enumerate(values)))
            return list(filter(is_real, outputs))

        outputs, back = jax.vjp(call, {n: values[n] for n in moving if is_real(values[n])})
        return back(outputs)

    try:
        code = jax.make_jaxpr(pullback)(*(var.aval for var in inputs))
    except Exception:  # a rule may exist just to refuse differentiation
        return None
    return _describe_value(code, with_rules=False)


def _digest(value: Any) -> Any:
    if is_traced(value):
        return object()
    array = as_numpy(value)
    if array.ndim == 0:
        return array.tobytes()
    return array.shape, hashlib.sha1(array.tobytes(), usedforsecurity=False).digest()
