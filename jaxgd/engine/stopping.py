"""Whether to accept a step, and whether a run has gone as far as its dtype allows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal
from jaxgd.problem.problem import Problem

_SUFFICIENT = 1e-4  # Armijo's share of the predicted decrease
_MOST_REJECTIONS = 200
_LONGER = 4
_NOT_YET_MOVED = -(2**30)


class Watch(NamedTuple):
    """What the tests remember. A rule needs only the first two."""

    idle: Array  # ticks without progress
    is_near: Any = None  # a minimum, by the last step that moved; for a rule that may pause
    rejections: Any = None  # in a row
    lowest: Any = None
    last_predicted: Any = None
    least_predicted: Any = None


class Judgement(NamedTuple):
    outcome: Outcome
    watch: Watch
    accurate: Array  # more steps would gain nothing useful
    stuck: Array  # more steps are impossible


def begin(method: Method, x: Array) -> Watch:
    if not method.safeguarded:  # a rule of the user's may warm up from a rate of zero
        return Watch(jnp.int32(_NOT_YET_MOVED), jnp.zeros((), bool) if method.may_pause else None)
    infinite = jnp.full((), jnp.inf, x.dtype)
    return Watch(jnp.int32(0), None, jnp.int32(0), infinite, jnp.zeros((), x.dtype), infinite)


def resolution(problem: Problem, x: Array, travel: Array) -> Array:
    """The least change of each variable that counts. Without the floor, 0 waits for underflow."""
    return problem.eps * jnp.maximum(jnp.abs(x), problem.eps * travel)


def value_noise(problem: Problem, value: Array, free_grad: Array, resolved: Array) -> Array:
    """How much the value changes by rounding alone, to first order."""
    return problem.eps * jnp.abs(value) + dot(jnp.abs(free_grad), resolved) + problem.floor


def judge_rule(
    problem: Problem,
    point: Point,
    trial: Point,
    finite: Array,
    travel: Array,
    watch: Watch,
    patience: int,
) -> Judgement:
    """A rule takes every finite step, and is done when its steps no longer move `x`.

    One that may pause is done only if the gradients say too that little is left.
    """
    step = jnp.abs(trial.x - point.x)
    still = jnp.all(step <= 2 * resolution(problem, point.x, travel))
    idle, is_near = jnp.where(still, watch.idle + 1, 0), None
    if watch.is_near is not None:
        slope = jnp.max(jnp.abs(problem.projected(trial.x, trial.grad)))
        change = jnp.max(jnp.abs(trial.grad - point.grad))
        near = problem.eps**0.5 * jnp.maximum(travel, jnp.abs(trial.x))
        is_near = jnp.where(still, watch.is_near, jnp.all(slope * step <= change * near))
        idle = jnp.where(is_near, idle, 0)
    decrease = point.value - trial.value
    outcome = Outcome(finite, decrease, jnp.ones_like(decrease))
    return Judgement(outcome, Watch(idle, is_near), idle >= patience, ~finite)


def judge_descent(
    problem: Problem,
    point: Point,
    trial: Point,
    finite: Array,
    travel: Array,
    watch: Watch,
    patience: int,
    proposal: Proposal,
) -> Judgement:
    """Accept a step if the value falls. Where values are too coarse to tell, gradients decide."""
    eps, step = problem.eps, trial.x - point.x
    slope, new_slope = dot(point.grad, step), dot(trial.grad, step)
    predicted = -slope if proposal.decrease is None else proposal.decrease
    stiffness = 0.0 if proposal.stiffness is None else proposal.stiffness
    full = True if proposal.full is None else proposal.full
    resolved = resolution(problem, point.x, travel)
    free_grad = problem.projected(point.x, point.grad)
    noise = value_noise(problem, point.value, free_grad, resolved)
    noise = 8 * (noise + eps**2 * stiffness)

    fall = point.value - trial.value
    lowest = jnp.minimum(watch.lowest, point.value)
    blind = ((predicted <= noise) & (trial.value <= lowest + noise) & (fall <= noise)) | (fall == 0)
    # Terms that cancel make a value noisier than its size suggests, by up to eps * stiffness.
    blur = eps * stiffness
    if problem.roughness:
        blur += problem.roughness * jnp.minimum(jnp.abs(point.value), stiffness)
    short = (predicted <= blur) & (jnp.abs(fall) <= 4 * blur + noise)
    unseen = blind | (short & (jnp.abs(new_slope) <= 0.9 * jnp.abs(slope)))
    decrease = jnp.where(finite, jnp.where(unseen, -(slope + new_slope) / 2, fall), jnp.nan)
    ratio = decrease / predicted
    accepted = (predicted > 0) & (ratio >= _SUFFICIENT)

    precision = problem.precision
    relative = jnp.max(jnp.abs(step) / (travel + resolved * (2 / precision) + problem.floor))
    tiny = (predicted <= eps * stiffness) | (blind & (relative <= eps**0.5))
    sharper = accepted & (predicted < watch.least_predicted / 2)
    progress = sharper | (accepted & (trial.value < lowest - noise) & (relative > precision))
    # Gradients can still guide a run whose values show nothing, so it is given longer.
    weight = jnp.where(accepted & (predicted > eps**1.5 * stiffness), 1, _LONGER).astype(jnp.int32)
    idle = watch.idle + weight * (tiny & (unseen | (accepted & short & full)))
    idle = jnp.where(progress, 0, idle)
    rejections = jnp.where(accepted, 0, watch.rejections + 1)
    restart = accepted & ~tiny
    least = jnp.where(restart, jnp.inf, jnp.where(sharper, predicted, watch.least_predicted))
    watch_after = Watch(
        idle, None, rejections, lowest, jnp.where(accepted, predicted, watch.last_predicted), least
    )

    # The next step should be shorter than this one, by as much as this was than the last.
    contraction = jnp.minimum(predicted / watch.last_predicted, 1)
    near = relative * jnp.sqrt(contraction) <= precision
    near &= predicted * contraction <= precision**2 * (stiffness + jnp.abs(point.value))
    accurate = accepted & full & tiny & near

    unmoved = jnp.all(jnp.abs(step) <= 4 * resolved) & (full | ~accepted)
    underflow = (jnp.abs(predicted) <= problem.floor) & (full | ~accepted)
    stuck = unmoved | underflow | (idle >= _LONGER * patience) | (rejections >= _MOST_REJECTIONS)
    return Judgement(Outcome(accepted, decrease, ratio), watch_after, accurate, stuck)
