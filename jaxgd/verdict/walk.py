"""A walk both ways along a mixture of the open directions, on the floor of its valley.

If it is level, so are they all. If it rises, it becomes firm, and the others are walked again.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot
from jaxgd.problem.problem import Problem
from jaxgd.trees import first_that_holds, select
from jaxgd.verdict import relaxing
from jaxgd.verdict.basis import curvature_of, join, with_model
from jaxgd.verdict.case import (
    Case,
    Stage,
    Told,
    free_part,
    is_finite,
    noting,
    slope_rounding,
    with_lower,
)
from jaxgd.verdict.noise import with_more_noise
from jaxgd.verdict.plan import Plan, plan_walk
from jaxgd.verdict.relaxing import Relaxing, has_matrix
from jaxgd.verdict.rung import read_rung
from jaxgd.verdict.thresholds import (
    AGREEMENT,
    CLEAR,
    COARSE_GROWTH,
    CURVED_POWER,
    FINE_FROM,
    FINE_GROWTH,
    HORIZON,
    LAST_GROWTH,
    MOST_REFUSALS,
    REPEATS,
)
from jaxgd.verdict.ways import Way, outcome_of


class _Side(NamedTuple):
    way: Array
    ray: Array  # the move for a distance of 1, by the last rung
    distance: Array  # in spans
    passed: Array  # the distance of the last rung that showed something
    ceiling: Array  # that of the nearest that showed nothing
    refusals: Array
    bend: Array  # of the last rung
    hum: Array  # what is small beside a jump of the value beyond the ceiling
    first_gain: Array  # of the last rung
    fell: Array  # at the last rung
    was_rough: Array
    is_level: Array
    is_long: Array  # it has been level for far enough to count
    has_risen: Array
    owed: Array  # the distance for which the other side was level


class _Walk(NamedTuple):
    plan: Plan
    side: _Side
    relaxing: Relaxing
    first_way: Array
    move: Array  # between the last points of the two sides
    change: Array  # of the gradient
    bracket: Array
    is_flat: Array  # it rose more slowly than a parabola
    tilt: Array  # the slope along the aim, at the last rung
    repeats: Array  # how many level rungs in a row have had that of the one before


def _wanted(problem: Problem, case: Case) -> Array:
    found = case.found
    is_decided = found.far_lower | found.one_sided | found.unclear
    return jnp.any(case.basis.open) & is_finite(case) & ~is_decided


def _enter(problem: Problem, case: Case) -> tuple[Case, _Walk]:
    plan, zeros = plan_walk(problem, case), jnp.zeros_like(case.grad)
    side = _within_bounds(problem, case, _begin_side(plan.aim, plan.nearest))
    unknown, no = jnp.int32(Way.UNKNOWN), jnp.zeros((), bool)
    case = noting(case._replace(asked=_point(case, side)), walked=~no)
    return case, _Walk(
        plan, side, relaxing.begin(zeros), unknown, zeros, zeros, zeros, no, zeros[0], unknown
    )


def _begin_side(ray: Array, distance: Array) -> _Side:
    zero, whole, no = jnp.zeros_like(distance), jnp.int32(0), jnp.zeros((), bool)
    far = zero + jnp.inf
    return _Side(
        whole, ray, distance, zero, far, whole, zero, zero, zero, no, no, ~no, no, no, zero
    )


def _point(case: Case, side: _Side) -> Array:
    return case.end.x + case.step + side.distance * side.ray


def _in_spans(case: Case, plan: Plan) -> Array:
    return jnp.max(jnp.abs(plan.aim) / case.lengths.span)


def _room(problem: Problem, case: Case, ray: Array) -> Array:
    assert problem.bounds is not None
    room = jnp.where(ray > 0, *problem.bounds[::-1]) - (case.end.x + case.step)
    return jnp.min(jnp.where(ray == 0, jnp.inf, jnp.abs(room / ray)))


def _within_bounds(problem: Problem, case: Case, side: _Side) -> _Side:
    if problem.bounds is None:
        return side
    return side._replace(distance=jnp.minimum(side.distance, _room(problem, case, side.ray)))


def _hear(problem: Problem, case: Case, walk: _Walk, told: Told) -> tuple[Case, _Walk]:
    plan, side, distance = walk.plan, walk.side, walk.side.distance
    told = told._replace(grad=free_part(problem, case, told.grad))
    case = with_more_noise(problem, case, told)
    move, is_second = told.x - case.end.x - case.step, walk.first_way != Way.UNKNOWN
    state, corrected = relaxing.relax(
        case,
        jnp.where(case.found.misled, 0, side.ray),
        walk.relaxing,
        CLEAR * distance,
        told.x,
        problem.projected(told.x, told.grad),
    )
    rung = read_rung(
        problem, case, told, move, state, plan.hum * jnp.maximum(distance, 1) + side.hum
    )
    # Corrections that undo the move end on the floor, but have gone nowhere along it.
    went = CLEAR * jnp.max(jnp.abs(move) / case.lengths.span) >= distance * _in_spans(case, plan)
    # And level ground beyond a rise is another valley.
    went &= ~side.has_risen
    rung = rung._replace(level=rung.level & went, shows=rung.shows & (went | ~rung.level))
    shows = rung.shows
    is_lowest = told.value <= case.lowest.value + case.value_noise
    case = with_lower(
        case, told, rung.settled & (rung.is_lower | (rung.falls & side.fell)) & is_lowest
    )

    # A smooth slope grows all the way. At a kink it jumps, and then stays as it is.
    growth = (rung.bend / distance**2) / (side.bend / side.passed**2)
    bent_twice, is_smooth = (rung.bend > 0) & (side.bend > 0), growth > 1 - AGREEMENT
    is_strained = state.first_gain > rung.bend / CLEAR**2
    is_first_pair = ~side.was_rough
    bends = (state.first_gain > rung.rest) & (side.passed > 0)
    bends &= (
        state.first_gain
        > (rung.rest / CLEAR**2 + side.first_gain)
        * 2
        * jnp.maximum(distance / side.passed, FINE_GROWTH) ** 2
    )
    bends |= is_second & (walk.first_way == Way.CURVED) & (state.tries > 1)
    # A span may be far longer than f's features, and then a sharp bend comes sooner.
    is_sharp = rung.level & (state.first_gain * problem.eps > rung.rest) & bends
    is_long = side.is_long | is_sharp | (rung.level & (distance >= problem.eps**CURVED_POWER))
    is_far = is_long & (distance >= side.owed)
    # What shows nothing so near may further on.
    is_near = ~is_long & (distance < problem.eps**CURVED_POWER)
    refusals = side.refusals + (~shows | bent_twice | (side.ceiling < jnp.inf))
    is_level = jnp.where(shows, rung.level, side.is_level)
    on_bound = problem.bounds is not None and distance >= _room(problem, case, side.ray)
    # Noise does not repeat itself, so a slope that does is real, however small it is.
    leads = jnp.abs(side.ray) > problem.eps**0.5 * case.lengths.span
    tilt = dot(jnp.where(leads, move, 0), told.grad) / jnp.where(is_second, -distance, distance)
    is_steady = rung.level & (jnp.abs(tilt - walk.tilt) < AGREEMENT * jnp.abs(tilt))
    is_steady &= (distance <= FINE_GROWTH * FINE_FROM) | (walk.repeats > 0)
    # But rounding does repeat where f sees nothing of the move.
    is_steady &= ~plan.is_idle & (
        jnp.abs(tilt) * distance > CLEAR * slope_rounding(problem, case, move)
    )
    is_tilted = walk.repeats >= REPEATS
    repeats = jnp.where(is_tilted, walk.repeats, jnp.where(is_steady, walk.repeats + 1, 0))
    is_steady &= repeats < REPEATS
    way = first_that_holds(
        (case.found.far_lower & ~(rung.falls & is_lowest), Way.UNCLEAR),
        (bent_twice & side.is_long & is_strained & (jnp.abs(growth - 1) > AGREEMENT), Way.LOST),
        (bent_twice & is_smooth & (is_first_pair | (growth > 1 + 2 * AGREEMENT)), Way.RISES),
        ((bent_twice & ~case.found.singular) | (told.value == jnp.inf), Way.ROUGH),
        (shows & on_bound & rung.climbs, Way.RISES),
        (shows & on_bound, Way.BOUND),
        (rung.level & bends & (distance >= HORIZON), Way.STRAIGHT),
        (rung.level & bends & is_far & ~is_steady & ~rung.hums, Way.CURVED),
        (rung.climbs & (rung.bend == 0) & bends & ~is_near & ~case.found.singular, Way.UNCLEAR),
        (rung.level & (distance >= plan.horizon), Way.STRAIGHT),
        ((refusals >= MOST_REFUSALS) & is_level & is_long, Way.BLOCKED),
        ((refusals >= MOST_REFUSALS) & (side.bend > 0), Way.ROUGH),
        ((refusals >= MOST_REFUSALS) | ~(distance < plan.horizon), Way.UNCLEAR),
        otherwise=Way.UNKNOWN,
    )

    floor = jnp.where(rung.level, corrected - told.x, 0) + move
    is_mended = shows & jnp.any(floor != 0) & (state.first_gain > rung.rest)
    ray = jnp.where(is_mended, floor / distance, side.ray)
    passed, ceiling = select(shows | is_near, (distance, side.ceiling), (side.passed, distance))
    coarse, fine = jnp.minimum(COARSE_GROWTH * passed, FINE_FROM), jnp.maximum(passed, FINE_FROM)
    further = jnp.where(LAST_GROWTH * passed < FINE_FROM, coarse, FINE_GROWTH * fine)
    further = jnp.where(rung.bend > 0, LAST_GROWTH * passed, further)
    further = jnp.where(rung.is_lower, FINE_GROWTH * passed, further)  # to see how far it falls
    further = jnp.where(is_steady, (1 + 2 * AGREEMENT) * passed, further)
    halfway = jnp.where(passed > 0, (passed + ceiling) / 2, ceiling / COARSE_GROWTH)
    further = jnp.minimum(jnp.where(shows | is_near, further, jnp.inf), halfway)
    bend = jnp.where(shows | is_near, rung.bend, side.bend)
    jump = jnp.abs(told.value - case.value)
    hum = jnp.where(~shows & side.is_long & (jump < jnp.inf), problem.eps**0.5 / CLEAR * jump, 0)
    hum = jnp.maximum(side.hum, hum)
    onward = _Side(
        way,
        ray,
        further,
        passed,
        ceiling,
        refusals,
        bend,
        hum,
        state.first_gain,
        rung.falls,
        side.was_rough | bent_twice,
        is_level,
        is_long,
        side.has_risen | rung.is_higher,
        side.owed,
    )

    ends = rung.settled & (way != Way.UNKNOWN)
    turns = ends & ~is_second & ~case.found.far_lower
    back = _begin_side(-ray, jnp.maximum(jnp.minimum(side.passed, FINE_FROM), plan.nearest))
    mirrored = back._replace(
        distance=jnp.minimum(distance, FINE_GROWTH * FINE_FROM), is_long=is_long, owed=distance
    )
    back = select(way == Way.CURVED, mirrored, back._replace(owed=jnp.minimum(passed, 1)))
    after = _within_bounds(problem, case, select(turns, back, onward))
    side, rose = select(rung.settled, after, side), ends & ((way == Way.RISES) | (way == Way.LOST))
    reach = jnp.maximum(jnp.abs(move), distance * jnp.abs(plan.aim))
    signed = jnp.where(rose, jnp.where(is_second, -1, 1), 0).astype(move.dtype)
    return case._replace(asked=jnp.where(rung.settled, _point(case, side), corrected)), _Walk(
        plan,
        side,
        state._replace(
            tries=jnp.where(rung.settled, 0, state.tries), trust=jnp.where(turns, 1, state.trust)
        ),
        jnp.where(turns, way, walk.first_way),
        walk.move + jnp.where(rose, signed * move, 0),
        walk.change + jnp.where(rose, signed * (told.grad - case.grad), 0),
        jnp.maximum(walk.bracket, jnp.where(rose, reach, 0)),
        walk.is_flat | (rose & bent_twice & (growth > 1 + 2 * AGREEMENT)),
        *select(rung.settled, (tilt, repeats), (walk.tilt, walk.repeats)),
    )


def _leave(problem: Problem, case: Case, walk: _Walk) -> Case:
    def either(way: Way) -> Array:
        return (walk.first_way == way) | (walk.side.way == way)

    firm, continuum, one_sided = outcome_of(walk.first_way, walk.side.way)
    is_tilted = continuum & (walk.repeats >= REPEATS)
    is_curved = either(Way.CURVED)
    # What has no effect here, and yet leads to where f is not finite, lies on a plateau.
    is_tilted |= continuum & walk.plan.is_idle & either(Way.BLOCKED) & ~is_curved
    continuum, one_sided = continuum & ~is_tilted, one_sided | is_tilted
    chosen = settled = walk.plan.weights != 0
    misled = jnp.zeros((), bool)
    if has_matrix(case):
        curvature, shares = curvature_of(case.basis, walk.move, walk.change)
        leading = jnp.argmax(jnp.where(chosen, jnp.abs(walk.plan.weights * shares), -1))
        row = jnp.arange(problem.size) == leading
        # A rise that the firm directions explain says nothing of this one.
        is_new = ~(curvature < dot(walk.move, walk.change) / CLEAR) | case.found.singular
        misled = firm & ~walk.plan.is_cramped & ~is_new
        firm &= ~misled
        joined = join(case, row & firm & (curvature > 0), walk.move, walk.change, curvature, shares)
        # The model must not lean on a direction that a bound cuts short.
        basis = select(walk.plan.is_cramped, case.basis, joined.basis)
        case = with_model(problem, joined._replace(basis=basis))
        settled = jnp.where(firm, row, chosen & ~misled)
    else:  # corrections in every direction can slide along the wall of a plateau
        slid = is_curved & either(Way.STRAIGHT)
        continuum, one_sided = continuum & ~slid, one_sided | slid
    case = case._replace(
        basis=case.basis._replace(open=case.basis.open & ~settled),
        bracket=jnp.maximum(case.bracket, jnp.where(firm, walk.bracket, 0)),
        straight=case.straight | (chosen & continuum & ~is_curved),
        loose=jnp.where(one_sided | case.found.far_lower, walk.plan.aim, case.loose),
    )
    return noting(
        case,
        curved=firm,
        singular=firm & walk.is_flat,
        continuum=continuum,
        bent=continuum & ((walk.first_way != Way.STRAIGHT) | (walk.side.way != Way.STRAIGHT)),
        one_sided=one_sided,
        misled=misled,
        unclear=~(firm | continuum | one_sided | (misled & ~case.found.misled)),
    )


STAGE = Stage(
    _wanted, _enter, _hear, lambda _, __, walk: walk.side.way == Way.UNKNOWN, _leave, repeats=True
)
