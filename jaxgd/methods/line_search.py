"""Backtracking along a direction, one trial for each tick."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot
from jaxgd.methods import box
from jaxgd.methods.protocol import Outcome, Point, Proposal
from jaxgd.problem.problem import Problem

_FIRST_STRIDE = 0.25  # in units of the variables' lengths
_GROWTH = 4.0
_PLUNGE = 1e-3
_OTHER_UNITS = 1e-6  # a random start is seldom this much smaller than its neighbours


class Search(NamedTuple):
    share: Array  # of the direction to take
    stride: Array  # the longest move allowed, in units of `lengths`
    learnt: Array  # whether a curvature has been seen, so that the direction has a natural length


class Pair(NamedTuple):
    """A step and the change of the gradient over it. Both are zero unless it is usable."""

    step: Array
    change: Array
    inner: Array  # their product; 1 unless usable
    usable: Array


def lengths(problem: Problem) -> Array:
    """One length for all variables, but for those that are clearly in other units."""
    longest = jnp.max(problem.length)
    return jnp.where(problem.length < _OTHER_UNITS * longest, 10 * problem.length, longest)


def begin(x: Array) -> Search:
    return Search(jnp.ones((), x.dtype), jnp.full((), _FIRST_STRIDE, x.dtype), jnp.zeros((), bool))


def propose(
    problem: Problem, point: Point, direction: Array, compliance: Array, search: Search
) -> Proposal:
    """A step along `direction`. `compliance` estimates the reciprocal of each curvature."""
    allowed = search.stride / jnp.max(jnp.abs(direction) * (1 / lengths(problem)))
    share = search.share * jnp.where(search.learnt, jnp.minimum(allowed, 1), allowed)
    step = jnp.where(direction == 0, 0, share * direction)
    if problem.bounds is not None:  # once a clipped step has failed, stop at the first bound
        step *= jnp.where(search.share < 1, box.share_inside(problem, point.x, step), 1)
    x = problem.clip(point.x + step)
    curved = jnp.where(search.learnt, 1 - jnp.minimum(share, 1) / 2, 1)
    stiffness = jnp.where(search.learnt, dot(point.x / compliance, point.x), 0)
    return Proposal(
        x, -curved * dot(point.grad, x - point.x), stiffness, search.learnt & (share >= 1)
    )


def update(
    problem: Problem, point: Point, trial: Point, outcome: Outcome, search: Search
) -> tuple[Search, Pair]:
    step, change = trial.x - point.x, trial.grad - point.grad
    slope, stride = dot(point.grad, step), jnp.max(jnp.abs(step) * (1 / lengths(problem)))
    if problem.bounds is not None:  # learn the Hessian of the free variables alone
        free = (trial.x > problem.bounds[0]) & (trial.x < problem.bounds[1])
        step, change = (jnp.where(free, v, 0) for v in (step, change))
    inner = dot(step, change)
    usable = outcome.accepted & (inner > problem.eps * dot(jnp.abs(step), jnp.abs(change)))
    usable &= inner > problem.floor * problem.eps
    # A first step off a steep wall says nothing about the curvature where it lands.
    plunged = ~search.learnt & (jnp.max(jnp.abs(trial.grad)) < _PLUNGE * jnp.max(jnp.abs(change)))
    usable &= ~plunged
    pair = Pair(
        jnp.where(usable, step, 0),
        jnp.where(usable, change, 0),
        jnp.where(usable, inner, 1),
        usable,
    )

    parabola = slope / (2 * (outcome.decrease + slope))
    shorter = search.share * jnp.where(parabola > 0.1, jnp.minimum(parabola, 0.5), 0.1)
    # Without positive curvature the step was too short.
    share = jnp.where(
        outcome.accepted, jnp.where(usable | plunged, 1, _GROWTH * search.share), shorter
    )
    longest = jnp.where(usable, jnp.maximum(search.stride, _GROWTH * stride), search.stride)
    return Search(share, longest, search.learnt | usable), pair


def fit_ratio(pair: Pair, image: Array) -> Array:
    """The factor that makes an inverse Hessian fit a pair, given its image of the change."""
    return jnp.where(pair.usable, pair.inner / dot(pair.change, image), 1)
