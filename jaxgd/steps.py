"""Single steps, as pure functions for the user's own loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.compiling import bounded_jit
from jaxgd.methods.protocol import checked_number
from jaxgd.problem.each import is_each
from jaxgd.problem.layout import read_starts
from jaxgd.problem.objective import Objective, read_objective
from jaxgd.trees import PyTree


def gd_step(
    f: Callable[..., Any], x: PyTree, learning_rate: Any, args: tuple[Any, ...] = ()
) -> PyTree:
    """One step of gradient descent: `x - learning_rate * grad`.

    >>> float(gd_step(lambda x: x**2, 1.0, 0.25))
    0.5
    """
    return _step(_gradient_step, f, x, learning_rate, args)


def newton_step(
    f: Callable[..., Any], x: PyTree, learning_rate: Any = 1.0, args: tuple[Any, ...] = ()
) -> PyTree:
    """One step of Newton's method: `x - learning_rate * solve(hessian, grad)`.

    >>> float(newton_step(lambda x: (x - 3.0) ** 2, 1.0))
    3.0
    """
    return _step(_newton_step, f, x, learning_rate, args)


def _step(
    rule: Callable[..., Array], f: Callable[..., Any], x: PyTree, rate: Any, args: tuple[Any, ...]
) -> PyTree:
    if any(map(is_each, jax.tree.leaves((x, rate, args), is_leaf=is_each))):
        raise TypeError("A single step takes no Each(...). Use jax.vmap around it.")
    layout, start, carried = read_starts(x, many=False)
    objective = read_objective(f, layout, carried, args)
    flat = rule(objective, start.values.astype(layout.dtype), checked_number(rate, "learning_rate"))
    return layout.assemble(layout.split(flat), carried)


@bounded_jit(most=32)
def _gradient_step(objective: Objective, x: Array, rate: Any) -> Array:
    return x - jnp.asarray(rate).astype(x.dtype) * jax.grad(objective.value)(x)


@bounded_jit(most=32)
def _newton_step(objective: Objective, x: Array, rate: Any) -> Array:
    grad, hessian = jax.grad(objective.value)(x), jax.hessian(objective.value)(x)
    return x - jnp.asarray(rate).astype(x.dtype) * jnp.linalg.solve(hessian, grad)
