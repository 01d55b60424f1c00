"""Backtracking along a direction, one trial for each tick."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot
from jaxgd.methods import box
from jaxgd.methods.protocol import Outcome, Point, Proposal
from jaxgd.problem.problem import Problem
from jaxgd.trees import select

_FIRST_STRIDE = 0.25  # in the variables' units
_FIRST_BOLDNESS = 3.0  # times the step that the curvature at the start calls for
_GROWTH = 4.0
_TRUSTED = 0.5  # of the promised decrease
_OTHER_UNITS = 16.0
_PLUNGE = 1e-3


class Search(NamedTuple):
    share: Array  # of the direction to take
    stride: Array  # the longest move allowed, in the variables' units
    units: Array
    probed: Array  # whether the first trial, which only feels for the scales, is over
    learnt: Array  # whether a curvature has been seen, so that the direction has a natural length


class Pair(NamedTuple):
    """A step and the change of the gradient over it. Both are zero unless it is usable."""

    step: Array
    change: Array
    inner: Array  # their product; 1 unless usable
    usable: Array


def begin(problem: Problem) -> Search:
    one, no = jnp.ones((), problem.length.dtype), jnp.zeros((), bool)
    return Search(one, _FIRST_STRIDE * one, problem.units, no, no)


def first_compliance(before: Search, after: Search) -> Array:
    """The diagonal of a first inverse Hessian, once the probe is over. At other ticks, zero."""
    return jnp.where(before.probed, 0, (after.units * (1 / jnp.max(after.units))) ** 2)


def propose(
    problem: Problem, point: Point, direction: Array, compliance: Array, search: Search
) -> Proposal:
    """A step along `direction`. `compliance` estimates the reciprocal of each curvature."""
    allowed = search.stride / jnp.max(jnp.abs(direction) * (1 / search.units))
    share = search.share * jnp.where(search.learnt, jnp.minimum(allowed, 1), allowed)
    step = jnp.where(direction == 0, 0, share * direction)
    if problem.bounds is not None:  # once a clipped step has failed, stop at the first bound
        step *= jnp.where(search.share < 1, box.share_inside(problem, point.x, step), 1)
    x = problem.clip(point.x + step)
    curved = jnp.where(search.learnt, 1 - jnp.minimum(share, 1) / 2, 1)
    stiffness = jnp.where(search.learnt, dot(point.x / compliance, point.x), 0)
    # The probe promises a rise, so that it is not taken for a step.
    probe = problem.clip(point.x - problem.eps ** (2 / 3) * jnp.sign(point.grad) * problem.length)
    decrease = jnp.where(search.probed, -curved * dot(point.grad, x - point.x), -1)
    full = search.learnt & (share >= 1)
    return Proposal(jnp.where(search.probed, x, probe), decrease, stiffness, full)


def _after_probe(problem: Problem, point: Point, trial: Point, search: Search) -> Search:
    """The size of x may be that of its origin, and not of f's features. Slopes tell them apart."""
    grad = jnp.abs(problem.projected(point.x, point.grad))
    change = jnp.where(grad > 0, jnp.abs(trial.grad - point.grad), 0)
    # A small variable with a steep slope is in other units, and then every size is to be believed.
    steepness = jnp.fmax(*(v * (1 / jnp.max(v * problem.length)) for v in (grad, change)))
    differ = jnp.max(steepness * search.units) > _OTHER_UNITS
    own = jnp.fmin(_GROWTH * problem.length, 1 / steepness)
    units = jnp.where(differ, jnp.minimum(search.units, own), search.units)
    stride = jnp.max(jnp.abs(trial.x - point.x) / units)
    stride *= jnp.maximum(_FIRST_BOLDNESS * jnp.max(grad * units) / jnp.max(change * units), 1)
    return search._replace(
        stride=jnp.fmin(stride, search.stride), units=units, probed=~search.probed
    )


def update(
    problem: Problem, point: Point, trial: Point, outcome: Outcome, search: Search
) -> tuple[Search, Pair]:
    step, change = trial.x - point.x, trial.grad - point.grad
    slope, stride = dot(point.grad, step), jnp.max(jnp.abs(step) * (1 / search.units))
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
    # A step that gained little of its promise may have leapt a whole basin, as of an angle.
    is_trusted = usable & (outcome.ratio > _TRUSTED)
    longest = jnp.where(is_trusted, jnp.maximum(search.stride, _GROWTH * stride), search.stride)
    onward = search._replace(share=share, stride=longest, learnt=search.learnt | usable)
    return select(search.probed, onward, _after_probe(problem, point, trial, search)), pair


def fit_ratio(pair: Pair, image: Array) -> Array:
    """The factor that makes an inverse Hessian fit a pair, given its image of the change."""
    return jnp.where(pair.usable, pair.inner / dot(pair.change, image), 1)
