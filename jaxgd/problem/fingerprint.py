"""A hashable description of what a jaxpr computes, and of what its derivatives do.

A custom rule is a Python closure, so it is known by the code that it makes.
"""

import functools
import hashlib
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxgd.problem.jaxprs import CUSTOM_RULES, NO_SUCH_DERIVATIVE, apply, equations
from jaxgd.trees import as_numpy, is_traced

_HIGHEST_ORDER = 4  # which the Hessian of a solution needs; most rules repeat themselves sooner
_UNSEEN = "a rule that cannot be traced by itself"
_JAX, _MATHEMATICS = Path(jax.__file__).parent, ("lax", "nn", "numpy", "ops", "scipy")

# JAX keeps the jaxprs of jitted functions, so what is found about inner ones can be kept too.
_descriptions: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_inner_rules: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def fingerprint(jaxpr: Jaxpr, x: int | None) -> Any:
    """For code that is differentiated with respect to its input number `x`, if that is given."""
    if x is None:
        return _describe(jaxpr)
    rules = _rules(jaxpr, ())
    return _describe(jaxpr), tuple(rules), _UNSEEN in rules and _whole_derivative(jaxpr, x)


def _describe(jaxpr: Jaxpr) -> Any:
    numbers = {var: n for n, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    parts: list[Any] = [tuple(var.aval for var in numbers)]

    def name(atom: Any) -> Any:
        return (atom.aval, _digest(atom.val)) if isinstance(atom, Literal) else numbers[atom]

    for equation in jaxpr.eqns:
        params = equation.params
        is_custom = equation.primitive.name in CUSTOM_RULES
        described = _describe_value(params["call_jaxpr"] if is_custom else list(params.items()))
        # The context holds settings that change what an operation does, as for random bits.
        parts.append(
            (equation.primitive, equation.ctx, tuple(map(name, equation.invars)), described)
        )
        for var in equation.outvars:
            numbers[var] = len(numbers)
    return (*parts, tuple(map(name, jaxpr.outvars)))


def _describe_value(value: Any) -> Any:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        if value not in _descriptions:
            constants = tuple(map(_digest, getattr(value, "consts", ())))
            _descriptions[value] = (_describe(getattr(value, "jaxpr", value)), constants)  # type: ignore[arg-type]
        return _descriptions[value]
    if isinstance(value, tuple | list):
        return tuple(map(_describe_value, value))
    if isinstance(value, np.ndarray | jax.Array):
        return _digest(value)
    try:
        hash(value)
    except TypeError:
        return object()  # equal to nothing: a compilation is safer than a stale answer
    return value


def _rules(jaxpr: Jaxpr, above: tuple[Any, ...]) -> list[Any]:
    """Each custom rule, followed by those in its own code, which give the higher derivatives."""
    found = []
    for equation in jaxpr.eqns:
        if equation.primitive.name in CUSTOM_RULES:  # it overrides those that it encloses
            found += _rule_of(equation, above)
            continue
        for inner in jaxprs_in_params(equation.params):
            if not above and inner not in _inner_rules:
                _inner_rules[inner] = _rules(inner, above)
            found += _rules(inner, above) if above else _inner_rules[inner]
    return found


def _rule_of(equation: JaxprEqn, above: tuple[Any, ...]) -> list[Any]:
    # JAX remembers which inputs a custom_vjp was last differentiated for, and the user's code
    # shares that memory. So it is never differentiated alone, but only as the user would.
    if equation.primitive.name == "custom_vjp_call":
        return [_UNSEEN]
    # The rules of JAX's own mathematics close over nothing, and tracing one takes milliseconds.
    source = equation.params["jvp_jaxpr_fun"].debug_info
    folder = Path(source.func_filename or "").parent
    if folder.name in _MATHEMATICS and folder.is_relative_to(_JAX):
        return [source.func_src_info]
    moving = range(equation.params.get("num_consts", 0), len(equation.invars))
    try:
        code = _derivative(_forward, functools.partial(apply, equation), equation.invars, moving)
    except Exception:  # it may refuse inputs that never move; a real error recurs in the whole
        return [_UNSEEN]
    own = _describe_value(code)
    if own in above or len(above) + 1 == _HIGHEST_ORDER:
        return [own]
    return [own, *_rules(code.jaxpr, (*above, own))]


def _whole_derivative(jaxpr: Jaxpr, x: int) -> Any:
    """The highest derivative that methods take of this code."""

    def described(transform: Callable[..., Any]) -> Any:
        return _describe_value(_derivative(transform, first_output, jaxpr.invars, range(x, x + 1)))

    def first_output(*inputs: Any) -> list[Any]:
        return jax.core.eval_jaxpr(jaxpr, (), *inputs)[:1]

    if any(equation.primitive.name == "custom_vjp_call" for equation in equations(jaxpr)):
        return described(_reverse)
    try:
        return described(lambda call, at: _forward(functools.partial(_forward, call), at))
    except NO_SUCH_DERIVATIVE:
        return described(_reverse)


def _forward(call: Callable[..., Any], at: Any) -> Any:
    return jax.jvp(call, (at,), (at,))


def _reverse(call: Callable[..., Any], at: Any) -> Any:
    outputs, back = jax.vjp(call, at)
    return back(outputs)


def _derivative(
    transform: Callable[..., Any], function: Callable[..., list[Any]], inputs: Any, moving: range
) -> ClosedJaxpr:
    """The code of a function's derivative with respect to some of its inputs."""

    def is_real(array: Any) -> bool:
        return jnp.issubdtype(array.dtype, jnp.inexact)

    def derivative(*values: Any) -> Any:
        def call(moved: dict[int, Any]) -> list[Any]:
            outputs = function(*(moved.get(n, value) for n, value in enumerate(values)))
            return list(filter(is_real, outputs))

        return transform(call, {n: values[n] for n in moving if is_real(values[n])})

    return jax.make_jaxpr(derivative)(*(var.aval for var in inputs))


def _digest(value: Any) -> Any:
    if is_traced(value):
        return object()
    array = as_numpy(value)
    if array.ndim == 0:
        return array.tobytes()
    return array.shape, hashlib.sha1(array.tobytes(), usedforsecurity=False).digest()
