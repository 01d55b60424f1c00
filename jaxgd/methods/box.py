"""Steps within bounds, after Bertsekas's projected Newton method."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxgd.methods.protocol import Point
from jaxgd.problem.problem import Problem


def hold(problem: Problem, point: Point, compliance: Array) -> tuple[Array, Array]:
    """The variables that a step of their own would take to a bound, and their moves to it.

    They are left out of the coupled step, so that clipping them cannot spoil it.
    `compliance` is the reciprocal of each variable's curvature.
    """
    held = problem.pressed(point.x, point.grad)
    if problem.bounds is None:
        return held, jnp.zeros_like(point.x)
    alone = point.x - compliance * point.grad
    clipped = problem.clip(alone)
    held |= clipped != alone
    # Slightly too far, so that rounding cannot leave the variable short of its bound.
    return held, jnp.where(held, (clipped - point.x) * (1 + 4 * problem.eps), 0)


def leaves_box(problem: Problem, x: Array, step: Array) -> Array:
    """The variables that lie on a bound and would step out through it."""
    return problem.pressed(x, -step)


def share_inside(problem: Problem, x: Array, step: Array) -> Array:
    """The share of a step that takes it just to the first bound that `x` does not lie on."""
    clipped = problem.clip(x + step)
    crosses = (clipped != x + step) & (clipped != x)
    shares = jnp.where(crosses, (clipped - x) / step * (1 + 4 * problem.eps), 1)
    return jnp.min(shares)


def stay_inside(
    problem: Problem, x: Array, step: Array, gain: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The better, by a model's `gain`, of the clipped step and the step cut at its first bound."""
    clipped = problem.clip(x + step)
    clipped_gain = gain(clipped - x)
    if problem.bounds is None:
        return clipped, clipped_gain
    cut = problem.clip(x + share_inside(problem, x, step) * step)
    cut_gain = gain(cut - x)
    return jnp.where(cut_gain > clipped_gain, cut, clipped), jnp.maximum(cut_gain, clipped_gain)
