"""One start's descent, a tick at a time. Nothing here knows about lanes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.engine import stopping
from jaxgd.engine.record import Record
from jaxgd.engine.task import Task
from jaxgd.methods.protocol import Method, Point, Proposal
from jaxgd.problem.problem import Problem
from jaxgd.trees import first_that_holds, select
from jaxgd.verdict.table import Ending
from jaxgd.verdict.thresholds import OUT_OF_PROPORTION


class Run(NamedTuple):
    point: Point
    proposal: Proposal  # what the next tick evaluates
    state: Any
    watch: stopping.Watch
    best: tuple[Array, Array] | None  # x and value
    length: Array
    units: Array
    origin: Array
    travel: Array
    milestones: Array
    falls: Array
    next_milestone: Array  # a count of steps
    steps: Array
    last_step: Array
    evaluations: Array
    ending: Array
    fresh: Array  # the start itself is yet to be evaluated
    walk: Any = None  # what a walker keeps between its descents


def begin(task: Task, record: Record) -> Run:
    method, x = task.method, record.x
    problem = task.problem(jnp.maximum(jnp.abs(record.origin), jnp.abs(x)))
    units = jnp.where(record.units > 0, record.units, problem.units)
    problem = Problem(task.at_step(0).objective, task.bounds, problem.length, units)
    state = jax.tree.map(jnp.asarray, method.init(problem, x))

    def first_tick(x: Array, state: Any) -> tuple[Point, Proposal]:
        point = method.evaluate(problem, x)
        return point, method.propose(problem, point, state)[0]

    shapes = jax.eval_shape(first_tick, x, state)
    point, proposal = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    left = task.max_steps - record.steps
    return Run(
        point._replace(x=x),
        proposal._replace(x=x),
        state,
        stopping.begin(method, x),
        best=(x, jnp.full((), jnp.inf, x.dtype)) if task.keeps_best else None,
        length=problem.length,
        units=units,
        origin=record.origin,
        travel=record.travel,
        milestones=record.milestones,
        falls=record.falls,
        next_milestone=_milestone_after(record.steps),
        steps=record.steps,
        last_step=record.steps + (jnp.minimum(left, task.lap) if task.lap else left),
        evaluations=record.evaluations,
        ending=jnp.int32(Ending.RUNNING),
        fresh=jnp.ones((), bool),
    )


def problem_of(task: Task, run: Run) -> Problem:
    """As it is at the proposal."""
    return Problem(
        task.at_step(run.steps + ~run.fresh).objective, task.bounds, run.length, run.units
    )


def question(task: Task, run: Run) -> Array:
    return problem_of(task, run).confine(run.proposal.x, run.point.x)


def evaluate(task: Task, run: Run) -> Point:
    return task.method.evaluate(problem_of(task, run), question(task, run))


def tick(task: Task, run: Run, trial: Point) -> Run:
    """Judge the evaluated proposal, and make the next. A run that has ended keeps its result."""
    problem, method, point = problem_of(task, run), task.method, run.point
    running = run.ending == Ending.RUNNING
    stepping = running & ~run.fresh

    trial, finite = _checked(problem, run.proposal.x, trial)
    known = (problem, point, trial, finite, run.travel, run.watch, method.patience(problem.size))
    if method.safeguarded:
        judgement = stopping.judge_descent(*known, run.proposal)
    else:
        judgement = stopping.judge_rule(*known)
    accepted = stepping & judgement.outcome.accepted
    updated = method.update(problem, point, trial, judgement.outcome, run.state)
    state, watch = _select_changed(run.fresh, (run.state, run.watch), (updated, judgement.watch))

    new = select(accepted | (running & run.fresh), trial, point)
    steps = run.steps + accepted
    stuck = jnp.where(run.fresh, ~finite, judgement.stuck)
    at_rest = stuck | (judgement.accurate & ~run.fresh & task.own_test)
    if task.own_test or method.safeguarded:
        at_rest |= _is_level(problem, method, run, new)
    counts = accepted
    if method.may_pause:  # a pause is no short step
        counts &= watch.is_near | jnp.any(new.x != point.x)
    met = _tolerance_met(task, problem, point, new, counts) & (finite | ~run.fresh)
    bottomless = trial.value < -(float(jnp.finfo(trial.value.dtype).max) ** 0.9)
    ending = first_that_holds(
        (met, Ending.TOLERANCE),
        (~run.fresh & (bottomless if method.safeguarded else bottomless | stuck), Ending.BLEW_UP),
        (at_rest, Ending.AT_REST),
        (steps >= run.last_step, Ending.BUDGET),
        otherwise=Ending.RUNNING,
    )
    if method.safeguarded:
        decrease = jnp.where(accepted, judgement.outcome.decrease, 0)
        is_clear = decrease > OUT_OF_PROPORTION * problem.eps * jnp.abs(new.value)
        run = _past_milestones(run, new.x, steps, decrease, is_clear)

    proposal, state = method.propose(problem, new._replace(x=problem.confine(new.x, new.x)), state)
    return run._replace(
        point=new,
        proposal=proposal._replace(x=proposal.x.astype(new.x.dtype)),
        state=jax.tree.map(lambda now, was: jnp.asarray(now, was.dtype), state, run.state),
        watch=watch,
        best=run.best and select(new.value < run.best[1], (new.x, new.value), run.best),
        travel=jnp.maximum(run.travel, jnp.abs(new.x - run.origin)),
        steps=steps,
        evaluations=run.evaluations + running,
        ending=jnp.where(running, ending, run.ending),
        fresh=jnp.zeros((), bool),
    )


def _milestone_after(steps: Array) -> Array:
    return steps + (steps >> 1) + 1


def _past_milestones(run: Run, x: Array, steps: Array, decrease: Array, is_clear: Array) -> Run:
    older, newer, clear = zip(run.milestones, run.falls + decrease, strict=True)
    passes = steps >= run.next_milestone
    marks = select(passes, (newer, (x, jnp.zeros_like(decrease))), (older, newer))
    marks += (select(is_clear, (run.point.x, decrease), clear),)
    milestones, falls = map(jnp.stack, zip(*marks, strict=True))
    following = jnp.where(passes, _milestone_after(steps), run.next_milestone)
    return run._replace(milestones=milestones, falls=falls, next_milestone=following)


def last_point(run: Run) -> tuple[Array, Array]:
    """Its x and value."""
    if run.best is None:
        return run.point[:2]
    at_rest = (run.ending == Ending.AT_REST) | (run.ending == Ending.TOLERANCE)
    return select(at_rest, run.point[:2], run.best)


def learnt_units(task: Task, run: Run) -> Array:
    compliance = task.method.compliance(run.state)
    return run.units if compliance is None else jnp.sqrt(compliance)


def history_row(task: Task, run: Run) -> Array:
    x, value, grad, _ = run.point
    grad_norm = jnp.max(jnp.abs(task.problem(x).projected(x, grad)))
    return jnp.concatenate([x, value[None], grad_norm[None]])


def _checked(problem: Problem, proposed: Array, trial: Point) -> tuple[Point, Array]:
    if problem.bounds is not None:  # the slope at a bound may be infinite
        x, steep = trial.x, float(jnp.finfo(trial.x.dtype).max) ** 0.5
        tamed = jnp.nan_to_num(trial.grad, nan=0, posinf=steep, neginf=-steep)
        trial = trial._replace(grad=jnp.where(problem.pressed(x, trial.grad), tamed, trial.grad))
        trial = trial._replace(x=jnp.where(jnp.isnan(proposed), proposed, x))
    is_sound = jnp.isfinite(proposed) & jnp.isfinite(trial.grad)
    return trial, jnp.isfinite(trial.value) & jnp.all(is_sound)


def _is_level(problem: Problem, method: Method, run: Run, point: Point) -> Array:
    """Whether the gradient is exactly zero. Momentum may still carry a rule that has moved."""
    level = jnp.all(problem.projected(point.x, point.grad) == 0)
    return level if method.safeguarded or method.patience(problem.size) == 1 else level & run.fresh


def _tolerance_met(task: Task, problem: Problem, old: Point, new: Point, accepted: Array) -> Array:
    met = jnp.zeros((), bool)
    if task.grad_tolerance is not None:
        grad_norm = jnp.max(jnp.abs(problem.projected(new.x, new.grad)))
        met |= (task.grad_tolerance > 0) & (grad_norm <= task.grad_tolerance)
    if task.step_tolerance is not None:
        change = jnp.max(jnp.abs(new.x - old.x))
        met |= (task.step_tolerance > 0) & accepted & (change <= task.step_tolerance)
    if task.target is not None:
        met |= new.value <= task.target
    return met


def _select_changed(keep: Array, old: Any, new: Any) -> Any:
    return jax.tree.map(
        lambda a, b: a if a is b else jnp.where(keep, a, b).astype(a.dtype), old, new
    )
