"""The one measure of noise: what a parabola fails to explain, a few resolutions from the end."""

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.problem import Problem
from jaxgd.trees import select
from jaxgd.verdict.case import Case, Stage, Told, hum_of, is_cramped, noting
from jaxgd.verdict.thresholds import CLEAR, FINE_FROM, JITTER

_POINTS = 5  # the end itself, and two pairs on either side of it


def _enter(problem: Problem, case: Case) -> tuple[Case, Array]:
    return case._replace(asked=case.end.x), jnp.zeros_like(case.grad)


def _hear(problem: Problem, case: Case, last: Array, told: Told) -> tuple[Case, Array]:
    x, count = case.end.x, case.answers
    is_end, closes_pair = count == 0, count % 2 == 0
    value, grad = select(is_end, (told.value, told.grad), (case.value, case.grad))
    move, change = told.x - x, told.grad - grad
    work = jnp.where(move == 0, 0, move * (told.grad + grad))
    value_noise = jnp.abs(told.value - value - jnp.sum(work) / 2)
    # Near zero, x is resolved far more finely than the terms that it is added to. So the second
    # pair goes further, for a variable that is small beside its span.
    is_small = CLEAR**2 * jnp.abs(x) < case.lengths.span
    further = jnp.where(is_small, problem.eps**-0.5, JITTER).astype(x.dtype)
    # Rounding x is noise too, even if all the arithmetic happens to be exact.
    reach = jnp.where(count > 2, jnp.max(further), JITTER)
    grad_noise = jnp.maximum(jnp.abs(change) / reach, jnp.abs(change + last) * closes_pair)
    value_noise = jnp.maximum(value_noise, jnp.abs(dot(move, _finite(change))) / reach**2)

    patterns = scatter((2, problem.size), x.dtype)
    jitter = jnp.where(is_end, JITTER, further) * case.lengths.resolution
    jitter = jnp.where(is_cramped(problem, x, 2 * jitter), 0, jitter)
    asked = jnp.where(
        closes_pair, x + jitter * jnp.where(is_end, patterns[0], patterns[1]), x - move
    )
    return case._replace(
        asked=asked,
        value=value,
        grad=grad,
        samples=select(closes_pair, (case.samples[1], _finite(change + last)), case.samples),
        value_noise=jnp.maximum(case.value_noise, _finite(value_noise)),
        grad_noise=jnp.maximum(case.grad_noise, _finite(grad_noise)),
    ), change


def _leave(problem: Problem, case: Case, _: Array) -> Case:
    x, grad = case.end.x, case.grad
    if problem.bounds is not None:  # a slope of rounding size says nothing about the inside
        firmly = ~(jnp.abs(grad) <= CLEAR * case.grad_noise)
        held = (problem.pressed(x, grad) & firmly) | (problem.bounds[0] == problem.bounds[1])
        case = noting(case._replace(held=held, grad=jnp.where(held, 0, grad)), curved=held.any())
    return case._replace(
        grad_norm=jnp.max(jnp.abs(problem.projected(x, grad))),
        value_noise=case.value_noise + problem.eps * jnp.abs(case.value) + problem.floor,
        lowest=case.lowest._replace(value=case.value),
    )


def with_more_noise(problem: Problem, case: Case, told: Told) -> Case:
    """Where large terms cancel, the value moves in steps that may be too wide for the jitter.

    A change near the end that the slopes cannot explain is such a step, if it is as small as hum.
    """
    move, change = told.x - case.end.x, jnp.abs(told.value - case.value)
    slopes = jnp.abs(dot(move, case.grad)) + jnp.abs(dot(move, told.grad))
    is_step = (CLEAR * slopes < change) & (change < CLEAR * hum_of(problem, case))
    # A span may be far longer than f's features, and a move past zero may reach a plateau.
    near = jnp.minimum(FINE_FROM * case.lengths.span, jnp.abs(case.end.x))
    is_step &= jnp.all(jnp.abs(move) <= near)
    return case._replace(value_noise=jnp.maximum(case.value_noise, jnp.where(is_step, change, 0)))


def _finite(array: Array) -> Array:
    return jnp.where(jnp.isfinite(array), array, 0)


STAGE = Stage(lambda *_: True, _enter, _hear, lambda _, case, __: case.answers < _POINTS, _leave)
