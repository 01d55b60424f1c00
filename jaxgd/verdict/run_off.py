"""The one test for running off: does the way that a run came look like the way into a minimum?

Into a minimum, f is lower halfway along the last stretch, and rises again beyond it. A run that
came along the floor of a valley has the wall halfway, or more floor ahead. And a variable that
has lost its effect ran off if, put back where it started, it has one again.
"""

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, length, matmul, unit
from jaxgd.problem.problem import Problem
from jaxgd.verdict.basis import newton_step
from jaxgd.verdict.case import (
    Case,
    Stage,
    Told,
    free_part,
    gain,
    hum_of,
    noting,
    slope_noise,
    with_lower,
)
from jaxgd.verdict.relaxing import has_matrix
from jaxgd.verdict.rung import rest_of
from jaxgd.verdict.thresholds import AGREEMENT, CLEAR, FINE_FROM, FINE_GROWTH, OUT_OF_PROPORTION

_HALFWAY, _BEYOND, _PUT_BACK, _DONE = range(4)


def _enter(problem: Problem, case: Case) -> tuple[Case, Array]:
    """The stage's own state is the end, with the variables that have no effect put back."""
    end, responses = case.end, case.grad_noise * case.lengths.span
    usual = jnp.maximum(jnp.max(responses), hum_of(problem, case))
    is_idle = (responses <= problem.eps**0.5 * usual) & ~case.held
    is_faint = ~case.basis.firm & ((case.scales * case.lengths.span) ** 2 < case.value_noise)
    is_idle &= case.straight | (is_faint & has_matrix(case))
    return case._replace(asked=(end.x + end.anchor) / 2), jnp.where(is_idle, end.origin, end.x)


def _hear(problem: Problem, case: Case, back: Array, told: Told) -> tuple[Case, Array]:
    end, move, grad = case.end, told.x - case.end.x, free_part(problem, case, told.grad)
    # Values may be too coarse to show a rise, and then slopes must.
    rise, slope = told.value - case.value - CLEAR * case.value_noise, dot(move, grad)
    height = -dot(grad, newton_step(case.basis, grad)) if has_matrix(case) else 0
    height = jnp.where(
        case.found.singular | (end.fall > CLEAR * case.value_noise), 0, height - rest_of(case)
    )
    stretch, blur = end.x - end.anchor, rest_of(case) + gain(case)
    around = case.lengths.close + jnp.minimum(case.bracket, FINE_FROM * case.lengths.span)
    is_long = (end.fall > 0) & jnp.any(jnp.abs(stretch) > around)
    # A run that has seemed to rest where it did not is in doubt, until it has clearly gone on,
    # and come to where nothing is left to gain.
    is_stuck = end.rested_at - case.value < case.value_noise / problem.eps**0.5
    is_stuck |= (end.rested_at < jnp.inf) & (case.found.lower | (gain(case) > case.value_noise))
    is_long &= case.found.bent | case.found.singular | case.found.far_lower | is_stuck
    is_first, is_last = case.answers == _HALFWAY, case.answers == _PUT_BACK
    most = (
        (end.fall + blur) * OUT_OF_PROPORTION * jnp.where(is_first, 1, 2 * CLEAR).astype(rise.dtype)
    )
    wall = ~(jnp.maximum(rise, height / CLEAR) < most) & (is_first | jnp.isfinite(rise))
    # A soft but firm direction lets a run come far for a small fall.
    ease = jnp.maximum(OUT_OF_PROPORTION, (CLEAR * jnp.max(case.scales * case.softness)) ** 2)
    wall &= (
        end.fall * jnp.maximum(ease, OUT_OF_PROPORTION * CLEAR) < length(case.scales * stretch) ** 2
    )
    slope_blur = jnp.minimum(slope_noise(problem, case, move), end.fall / CLEAR**2)
    floor = jnp.maximum(rise, slope - slope_blur) < (end.fall - blur) / (
        OUT_OF_PROPORTION * 2 * CLEAR
    )
    floor &= jnp.all(told.x == case.asked) & ~is_first
    pushed = jnp.abs(slope) > jnp.abs(rise) / OUT_OF_PROPORTION + CLEAR * case.value_noise * (
        rise <= 0
    )
    pushed &= jnp.abs(slope) > CLEAR * jnp.sum(jnp.abs(case.scales * move)) ** 2
    ran_off = jnp.where(is_last, pushed, is_long & (wall | floor))
    # But so much of a level direction may lie in the firm ones that they only seem soft.
    ease = jnp.where(_is_along_level(case, stretch), jnp.minimum(ease, problem.eps**-0.5), ease)
    crept = (end.fall + case.value_noise) * ease < length(case.scales * stretch) ** 2
    crept &= jnp.max(jnp.abs(stretch) / case.lengths.span) > FINE_GROWTH * FINE_FROM
    crept &= (case.found.continuum | case.found.singular) & (end.fall > 0)
    case = noting(case, crept=crept)
    loose = jnp.where(
        ran_off | (crept & is_first), end.x - jnp.where(is_last, back, end.anchor), case.loose
    )
    asked = jnp.where(is_first, 2 * end.x - end.anchor, back)
    case = with_lower(case, told, told.value < case.lowest.value - CLEAR * case.value_noise)
    return noting(case._replace(asked=asked, loose=loose), ran_off=ran_off), back


def _is_along_level(case: Case, move: Array) -> Array:
    rows, way = case.basis.rows * (1 / case.lengths.span)[None], unit(move / case.lengths.span)
    shares = matmul(rows, way) ** 2 / jnp.sum(rows**2, axis=1)
    return case.found.continuum & (jnp.nansum(jnp.where(case.basis.firm, 0, shares)) > AGREEMENT)


def _goes_on(problem: Problem, case: Case, back: Array) -> Array:
    return case.answers < jnp.where(jnp.any(back != case.end.x), _DONE, _PUT_BACK)


STAGE = Stage(lambda _, case: case.found.walked, _enter, _hear, _goes_on, lambda _, case, __: case)
