"""One start's descent, a tick at a time. Nothing here knows about lanes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.engine import stopping
from jaxgd.engine.task import Task
from jaxgd.methods.protocol import Method, Point, Proposal
from jaxgd.problem.problem import Problem
from jaxgd.status import Status
from jaxgd.trees import select

RUNNING = -1
_FAR = 1e4


class Run(NamedTuple):
    point: Point
    proposal: Proposal  # what the next tick evaluates
    state: Any
    watch: stopping.Watch
    best: tuple[Array, Array] | None  # x and value
    length: Array
    reach: Array
    steps: Array
    evaluations: Array
    status: Array
    fresh: Array  # the start itself is yet to be evaluated


def begin(
    task: Task, method: Method, x: Array, reach: Array, steps: Array, evaluations: Array
) -> Run:
    problem = task.problem(reach)
    state = jax.tree.map(jnp.asarray, method.init(problem, x))

    def first_tick(x: Array, state: Any) -> tuple[Point, Proposal]:
        point = method.evaluate(problem, x)
        return point, method.propose(problem, point, state)[0]

    shapes = jax.eval_shape(first_tick, x, state)
    point, proposal = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    return Run(
        point._replace(x=x),
        proposal._replace(x=x),
        state,
        stopping.begin(method.safeguarded, x),
        best=(x, jnp.full((), jnp.inf, x.dtype)) if method.keeps_best else None,
        length=problem.length,
        reach=reach,
        steps=steps,
        evaluations=evaluations,
        status=jnp.int32(RUNNING),
        fresh=jnp.ones((), bool),
    )


def tick(task: Task, method: Method, run: Run) -> Run:
    """Evaluate one proposal, judge it, and make the next. A run that has ended keeps its result."""
    problem, point = Problem(task.objective, task.bounds, run.length), run.point
    running = run.status == RUNNING
    stepping = running & ~run.fresh

    trial, finite = _evaluate(problem, method, run.proposal.x, point.x)
    known = (problem, point, trial, finite, run.reach, run.watch, method.patience(problem.size))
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
    settled = stuck | (judgement.accurate & ~run.fresh & task.own_test)
    if task.own_test or method.safeguarded:
        settled |= _is_at_rest(problem, method, run, new)
    status = _first_that_holds(
        (
            _tolerance_met(task, problem, point, new, accepted) & (finite | ~run.fresh),
            Status.STOPPED,
        ),
        (_overflowed(problem, method, trial) & ~run.fresh, Status.DIVERGED),
        (stuck & ~finite, Status.NON_FINITE),
        (settled, Status.STALLED),
        (steps >= _budget(task, method, problem.size), Status.MAX_STEPS),
    )

    proposal, state = method.propose(problem, new._replace(x=problem.confine(new.x, new.x)), state)
    return Run(
        new,
        proposal._replace(x=proposal.x.astype(new.x.dtype)),
        jax.tree.map(lambda now, was: jnp.asarray(now, was.dtype), state, run.state),
        watch,
        best=run.best and select(new.value < run.best[1], (new.x, new.value), run.best),
        length=run.length,
        reach=jnp.maximum(run.reach, jnp.abs(new.x)),
        steps=steps,
        evaluations=run.evaluations + running,
        status=jnp.where(running, status, run.status),
        fresh=jnp.zeros((), bool),
    )


def last_x(run: Run) -> Array:
    if run.best is None:
        return run.point.x
    at_rest = (run.status == Status.STALLED) | (run.status == Status.STOPPED)
    return jnp.where(at_rest, run.point.x, run.best[0])


def history_row(task: Task, run: Run) -> Array:
    x, value, grad, _ = run.point
    grad_norm = jnp.max(jnp.abs(task.problem(x).projected(x, grad)))
    return jnp.concatenate([x, value[None], grad_norm[None]])


def _evaluate(
    problem: Problem, method: Method, proposed: Array, fallback: Array
) -> tuple[Point, Array]:
    x, sane = problem.confine(proposed, fallback), jnp.isfinite(proposed)
    trial = method.evaluate(problem, x)
    if problem.bounds is not None:  # the slope at a bound may be infinite
        steep = float(jnp.finfo(x.dtype).max) ** 0.5
        tamed = jnp.nan_to_num(trial.grad, nan=0, posinf=steep, neginf=-steep)
        trial = trial._replace(grad=jnp.where(problem.pressed(x, trial.grad), tamed, trial.grad))
        trial = trial._replace(x=jnp.where(jnp.isnan(proposed), proposed, x))
    return trial, jnp.isfinite(trial.value) & jnp.all(sane & jnp.isfinite(trial.grad))


def _is_at_rest(problem: Problem, method: Method, run: Run, point: Point) -> Array:
    """Whether the gradient is exactly zero. Momentum may still carry a rule that has moved."""
    level = jnp.all(problem.projected(point.x, point.grad) == 0)
    return level if method.safeguarded or method.patience(problem.size) == 1 else level & run.fresh


def _overflowed(problem: Problem, method: Method, trial: Point) -> Array:
    bottomless = trial.value < -(float(jnp.finfo(trial.value.dtype).max) ** 0.9)
    if method.safeguarded:
        return bottomless
    # Far away, a NaN is two overflows that cancel, and not the edge of a domain.
    far = jnp.max(jnp.abs(trial.x)) > _FAR * jnp.max(problem.length)
    return bottomless | (trial.value == jnp.inf) | (jnp.isnan(trial.value) & far)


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


def _budget(task: Task, method: Method, size: int) -> Array:
    hands_over = task.rescue is not None and method is task.method
    return jnp.minimum(task.max_steps, method.budget(size)) if hands_over else task.max_steps


def _first_that_holds(*cases: tuple[Array, Status]) -> Array:
    status = jnp.int32(RUNNING)
    for holds, named in reversed(cases):
        status = jnp.where(holds, jnp.int32(named), status)
    return status


def _select_changed(keep: Array, old: Any, new: Any) -> Any:
    return jax.tree.map(
        lambda a, b: a if a is b else jnp.where(keep, a, b).astype(a.dtype), old, new
    )
