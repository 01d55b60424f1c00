"""The life of one start: it descends, is examined, and then is done or descends again."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.record import Phase, Record
from jaxgd.engine.task import Task
from jaxgd.problem.problem import Problem
from jaxgd.status import Status
from jaxgd.trees import only_if, select
from jaxgd.verdict import stages_for
from jaxgd.verdict.case import Case, End, Stage, Told, hum_of, is_finite, lengths_of, open_case
from jaxgd.verdict.conclusion import began_at_rest, conclude, has_levelled, measured_units, rank_of
from jaxgd.verdict.rung import rest_of
from jaxgd.verdict.table import Ending
from jaxgd.verdict.thresholds import CLEAR, FINE_FROM, FINE_GROWTH

_MOST_ROUNDS = 30
_FEW_ROUNDS = 3  # for a run that has little or nothing to show for them


def _last_stretch(record: Record, x: Array) -> tuple[Array, Array]:
    """Where it began, and the fall since. Of two, it is the one that went further for its fall."""
    half, _, clear = zip(record.milestones, record.falls, strict=True)
    long, short = (jnp.nanmax(jnp.abs(x - mark) / record.travel) for mark, _ in (half, clear))
    is_telling = (short > FINE_GROWTH * FINE_FROM) & (short**2 * half[1] > long**2 * clear[1])
    return select(is_telling, clear, half)


def case_of(task: Task, record: Record) -> Case:
    x = task.problem(record.x).confine(record.x, record.x)
    units = jnp.where(record.units > 0, record.units, task.problem(record.origin).units)
    past = record.origin, record.travel, *_last_stretch(record, x)
    cut_short = (record.ending == Ending.BUDGET) | (record.ending == Ending.TOLERANCE)
    rested_at = jnp.where(record.rounds > 0, record.value, jnp.inf)
    end = End(x, *past, units, record.least_rank, record.earlier, rested_at, cut_short)
    retries = jnp.where(record.status == Status.STALLED, record.rounds, 0)
    return open_case(end, lengths_of(task.problem(x), end, task.is_thorough, retries))


def enter(stage: Stage, problem: Problem, case: Case) -> tuple[Case, Any]:
    return stage.enter(problem, case._replace(answers=jnp.int32(0)))


def question(problem: Problem, case: Case) -> Array:
    return problem.confine(case.asked, case.end.x)


def hear(stage: Stage, problem: Problem, case: Case, own: Any, told: Told) -> tuple[Case, Any]:
    after, own = stage.hear(problem, case, own, told)
    return after._replace(answers=case.answers + 1), own


def after_verdict(task: Task, record: Record, case: Case) -> Record:
    """A method that only goes down goes on from a lower point, or tries again in better units."""
    problem, ending, found = task.problem(case.end.x), record.ending, case.found
    case = case._replace(value=jnp.where(jnp.any(jnp.isnan(record.x)), jnp.nan, case.value))
    is_elsewhere = record.value - case.value > hum_of(problem, case) / problem.eps**0.5
    case = case._replace(
        end=case.end._replace(least_rank=jnp.where(is_elsewhere, 0, record.least_rank))
    )
    is_bounded = task.method.safeguarded and (
        task.objective.is_bounded or has_levelled(problem, case)
    )
    verdict = conclude(problem, case, ending, record.steps > 0, is_bounded)
    done = record._replace(**verdict._asdict(), phase=jnp.int32(Phase.DONE))
    if not task.method.safeguarded:
        return done

    span = case.lengths.span
    has_shrunk = span < record.travel
    status, is_early = verdict.status, record.rounds < _FEW_ROUNDS
    again = (status == Status.SADDLE) | (status == Status.MAX_STEPS)
    # From a point that only a rough value calls lower, the gradients would lead straight back.
    fall = jnp.abs(case.value - case.lowest.value)
    gains = fall >= problem.roughness * jnp.abs(case.value)
    # A clear fall is followed however near it ends: a wall makes a curved valley's floor seem firm.
    is_clear = fall > CLEAR**2 * (case.value_noise + hum_of(problem, case))
    gains &= is_clear | (is_early & ~found.singular)
    again |= (ending != Ending.TOLERANCE) & (found.far_lower | (found.lower & gains))
    again |= (status == Status.STALLED) & (is_early | jnp.any(has_shrunk))
    retraces = found.crept & jnp.isnan(record.earlier) & ~(again | found.ran_off | found.one_sided)
    # Only values can show that a second descent got as far as the first.
    retraces &= (case.end.fall > case.value_noise) | (case.end.fall < CLEAR * rest_of(case))
    restarts = ((status == Status.FLAT) | (status == Status.STALLED)) & began_at_rest(case)
    again |= retraces | restarts
    again &= (record.steps < task.max_steps) & (record.rounds < _MOST_ROUNDS)
    again &= is_finite(case) & (status != Status.DIVERGED)
    is_faint = (
        found.far_lower
        & found.sloped
        & found.walked
        & (case.value - case.lowest.value < CLEAR * case.value_noise)
    )
    ran_on = (status == Status.FLAT) & found.walked & (found.ran_off | found.one_sided)
    # At this value, only a plain minimum can clear a run that was seen to run off.
    least_rank = jnp.where(
        is_faint, jnp.minimum(rank_of(case) + 1, problem.size), case.end.least_rank
    )
    retraces &= again
    onward = done._replace(
        least_rank=jnp.where(ran_on, problem.size + 1, least_rank),
        earlier=jnp.where(retraces, case.value, record.earlier),
        milestones=jnp.where(retraces, case.end.anchor, record.milestones),
        phase=jnp.where(again, jnp.int32(Phase.DESCEND), done.phase),
        rounds=record.rounds + again,
        x=jnp.where(retraces, case.end.anchor, jnp.where(again, case.lowest.x, record.x)),
        steps=record.steps + (again & found.lower),
        falls=jnp.where(retraces, 0, record.falls + (case.value - case.lowest.value)),
        origin=jnp.where(
            has_shrunk, case.end.x + jnp.sign(record.origin - case.end.x) * span, record.origin
        ),
        travel=jnp.minimum(record.travel, span),
        units=measured_units(case),
    )
    fresh = onward._replace(
        least_rank=jnp.zeros_like(least_rank),
        falls=jnp.zeros_like(record.falls),
        travel=jnp.maximum(record.travel, jnp.abs(case.end.x)),
    )
    return select(restarts, fresh, onward)


def examine(task: Task, record: Record) -> Record:
    """The whole verdict in plain loops, for a back end that compiles the objective only once."""
    problem, case = task.problem(record.x), case_of(task, record)
    for stage in stages_for(problem.size, not task.method.safeguarded):
        case = _through(stage, problem, case)
    return after_verdict(task, record, case)


def _through(stage: Stage, problem: Problem, case: Case) -> Case:
    def turn(state: tuple[Case, Any]) -> tuple[Case, Any]:
        x = question(problem, state[0])
        return hear(stage, problem, *state, Told(x, *problem.value_and_grad(x)))

    def once(case: Case) -> Case:
        first = enter(stage, problem, case)
        last = lax.while_loop(lambda state: stage.goes_on(problem, *state), turn, first)
        return stage.leave(problem, *last)

    if stage.repeats:
        return lax.while_loop(lambda case: stage.wanted(problem, case), once, case)
    wanted = stage.wanted(problem, case)
    return once(case) if wanted is True else only_if(wanted, once, case)
