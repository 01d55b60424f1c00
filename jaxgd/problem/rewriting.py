"""Traced code made plain: pure, for one device, and with its large constants in sight."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from jaxgd.meshes import gathered, mesh_around, off_mesh
from jaxgd.problem.jaxprs import CUSTOM_RULES, apply, equations, interpret

_LARGE = 2**12
_PLACEMENTS = ("reshard", "sharding_constraint")


def made_plain(closed: ClosedJaxpr) -> ClosedJaxpr:
    if closed.effects and any(e.primitive.name.endswith("ref") for e in equations(closed.jaxpr)):
        closed = _without_refs(closed)
    if mesh_around(var.aval for var in (*closed.jaxpr.constvars, *closed.jaxpr.invars)):
        return _retraced(closed, _run_off_mesh)
    return _retraced(closed, _run_inlined) if _hides_large_constant(closed) else closed


def _retraced(closed: ClosedJaxpr, run: Callable[..., list[Any]]) -> ClosedJaxpr:
    """Its constants are inputs meanwhile, so that their meshes are out of sight."""
    count, variables = len(closed.consts), (*closed.jaxpr.constvars, *closed.jaxpr.invars)
    opened = ClosedJaxpr(closed.jaxpr.replace(constvars=(), invars=variables), ())
    types = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in opened.in_avals]
    with off_mesh():
        new = jax.make_jaxpr(lambda *inputs: interpret(opened, inputs, run, _untyped))(*types)
    constvars, invars = [*new.jaxpr.constvars, *new.jaxpr.invars[:count]], new.jaxpr.invars[count:]
    constants = [*new.consts, *map(_untyped, closed.consts)]
    return ClosedJaxpr(new.jaxpr.replace(constvars=constvars, invars=invars), constants)


def _untyped(constant: Any) -> Any:
    """A literal remembers the mesh that it was written under."""
    if isinstance(constant, jax.Array):
        return gathered(constant)
    return np.asarray(constant, jax.typeof(constant).dtype)


def _hides_large_constant(closed: ClosedJaxpr) -> bool:
    """Whether a function that the user jitted closes over an array too large to compile in."""
    calls = [eqn.params["jaxpr"] for eqn in closed.jaxpr.eqns if eqn.primitive.name == "jit"]
    return any(
        any(np.size(constant) > _LARGE for constant in call.consts) or _hides_large_constant(call)
        for call in calls
    )


def _run_inlined(equation: JaxprEqn, values: list[Any]) -> list[Any]:
    if equation.primitive.name == "jit":
        return interpret(equation.params["jaxpr"], values, _run_inlined, _untyped)
    return apply(equation, *values)


def _run_off_mesh(equation: JaxprEqn, values: list[Any]) -> list[Any]:
    def plain(name: str, value: Any) -> Any:
        if isinstance(value, ClosedJaxpr | Jaxpr) and primitive.name not in CUSTOM_RULES:
            return _retraced(value, _run_off_mesh)
        if name in ("branches", "jaxprs"):
            return jax.tree.map(functools.partial(plain, ""), value)
        return None if name in ("sharding", "out_sharding") else value

    primitive = equation.primitive
    if primitive.name in _PLACEMENTS:
        return values
    if primitive.name == "jit":
        return interpret(equation.params["jaxpr"], values, _run_off_mesh, _untyped)
    if primitive.name == "custom_jvp_call":
        return _rule_off_mesh(equation)(*values)
    params = {name: plain(name, value) for name, value in equation.params.items()}
    return apply(equation.replace(params=params), *values)


def _rule_off_mesh(equation: JaxprEqn) -> Callable[..., list[Any]]:
    types = [var.aval for var in equation.invars]
    candidates = range(equation.params["num_consts"], len(types))
    moving = [n for n in candidates if jnp.issubdtype(types[n].dtype, jnp.inexact)]  # type: ignore[attr-defined]

    def derivative(primals: list[Any], tangents: dict[int, Any]) -> Any:
        def call(moved: dict[int, Any]) -> list[Any]:
            return apply(equation, *(moved.get(n, value) for n, value in enumerate(primals)))

        return jax.jvp(call, ({n: primals[n] for n in moving},), (tangents,))

    @jax.custom_jvp
    def call(*values: Any) -> list[Any]:
        return interpret(equation.params["call_jaxpr"], values, _run_off_mesh, _untyped)

    @call.defjvp
    def rule(primals: Any, tangents: Any) -> Any:
        code = jax.make_jaxpr(derivative)(types, {n: types[n] for n in moving})
        inputs = [*primals, *(tangents[n] for n in moving)]
        outputs = interpret(code, inputs, _run_off_mesh, _untyped)
        return outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]

    return call


def _without_refs(closed: ClosedJaxpr) -> ClosedJaxpr:
    """JAX removes refs only from a whole program, or in the body of a `run_state`."""
    from jax.experimental.pallas import run_state

    def stateful(*inputs: Any) -> list[Any]:
        def body(refs: list[Any]) -> None:
            outputs = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *inputs)
            for ref, output in zip(refs, outputs, strict=True):
                ref[...] = output

        return run_state(body)([jnp.zeros(aval.shape, aval.dtype) for aval in closed.out_avals])

    def discharge(equation: JaxprEqn, values: list[Any]) -> list[Any]:
        if equation.primitive.name == "run_state":
            return equation.primitive.impl(*values, **equation.params)
        return apply(equation, *values)

    return _retraced(jax.make_jaxpr(stateful)(*closed.in_avals), discharge)
