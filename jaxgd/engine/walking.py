"""A start's descent as the back ends see it. A walker's holds all the descents of its hops."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.engine import descent
from jaxgd.engine.record import Phase, Record, first_record
from jaxgd.engine.task import Task
from jaxgd.hopping import hop
from jaxgd.hopping.walker import Find, Hopping, Walker
from jaxgd.methods.protocol import Point
from jaxgd.trees import only_if, select
from jaxgd.verdict.table import Ending


class Walk(NamedTuple):
    walker: Walker
    hop: hop.Hop
    is_on: Array  # or else the verdict has sent its best back, for a plain descent


def begin(task: Task, record: Record) -> descent.Run:
    if (hopping := task.hopping) is None:
        return descent.begin(task, record)
    walker, is_on = hopping.walker, record.rounds == 0
    walker = walker._replace(x=jnp.where(walker.descents == 0, record.origin, walker.x))
    x, first = hop.leave(task.problem(walker.x), hopping, walker)
    record = select(is_on, _record_at(x, walker), record._replace(walker=None))
    return _descending(task, hopping, record, Walk(walker, first, is_on))


def _record_at(x: Array, walker: Walker) -> Record:
    """As if it had come from a spread away: a variable at zero would seem to be in other units."""
    origin = x + jnp.where(x < 0, -walker.spread, walker.spread)
    return first_record(x)._replace(origin=origin, units=walker.spread)


def _descending(task: Task, hopping: Hopping, record: Record, walk: Walk) -> descent.Run:
    run, goes_on = descent.begin(task, record), ~walk.is_on | hop.goes_on(hopping, walk.walker)
    return run._replace(walk=walk, ending=jnp.where(goes_on, run.ending, jnp.int32(Ending.AT_REST)))


def tick(task: Task, before: descent.Run, trial: Point) -> descent.Run:
    run = descent.tick(task, before, trial)
    if (hopping := task.hopping) is None:
        return run
    (walker, now, is_on), (x, value, *_) = run.walk, run.point
    problem, stepped = descent.problem_of(task, run), run.steps > before.steps
    now = select(stepped, hop.after_step(now, before.point.value - value), now)
    # A first step is as long as a guess makes it.
    is_decided = stepped & (run.steps > 1) & hop.is_decided(problem, walker, now, x, value)
    lands = (before.ending == Ending.RUNNING) & (is_decided | (run.ending != Ending.RUNNING))

    def hop_on(run: descent.Run) -> descent.Run:
        (walker, last, _), end = run.walk, _after(task, first_record(run.origin), run)
        end = end._replace(value=descent.last_point(run)[1])
        found = Find(*(getattr(end, name) for name in Find._fields))
        walker = hop.land(problem, hopping, walker, last, found, run.evaluations)
        x, following = hop.leave(problem, hopping, walker)
        return _descending(task, hopping, _record_at(x, walker), Walk(walker, following, is_on))

    return only_if(is_on & lands, hop_on, run._replace(walk=Walk(walker, now, is_on)))


def finish(task: Task, record: Record, run: descent.Run) -> Record:
    after = _after(task, record, run)
    if task.hopping is None:
        return after
    walker, best = run.walk.walker, run.walk.walker.best
    walked = record._replace(
        **best._replace(travel=jnp.maximum(best.travel, jnp.abs(best.x - record.origin)))._asdict(),
        evaluations=walker.evaluations,
        walker=walker,
        phase=jnp.where(task.hopping.is_last, jnp.int32(Phase.EXAMINE), jnp.int32(Phase.DONE)),
    )
    return select(run.walk.is_on, walked, after)


def _after(task: Task, record: Record, run: descent.Run) -> Record:
    kept, x = ("milestones", "falls", "steps", "evaluations", "ending"), descent.last_point(run)[0]
    return record._replace(
        **{name: getattr(run, name) for name in kept},
        x=x,
        # A rule may stray uphill by any distance, which says nothing of f's scale.
        travel=run.travel if task.method.safeguarded else jnp.abs(x - run.origin),
        units=descent.learnt_units(task, run),
        phase=jnp.int32(Phase.EXAMINE),
    )
