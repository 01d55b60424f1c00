"""A fixed number of steps of a formula from one start, with no test between them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.engine.record import Phase, Record
from jaxgd.engine.task import Task
from jaxgd.verdict.table import Ending

_LAP = np.int32(60)  # steps; it has many divisors


class Stride(NamedTuple):
    x: Array
    state: Any
    best: tuple[Array, Array] | None  # x and value; the value is NaN once any was not finite


def begin(task: Task, record: Record) -> Stride:
    x, state = record.x, task.method.init(task.problem(record.x), record.x)
    return Stride(x, state, (x, jnp.full((), jnp.inf, x.dtype)) if task.keeps_best else None)


def step(number: Any, task: Task, stride: Stride) -> Stride:
    """A value that is never used is never computed."""
    problem = task.at_step(number).problem(stride.x)
    point = task.method.evaluate(problem, stride.x)
    proposal, state = task.method.propose(problem, point, stride.state)
    return Stride(proposal.x, state, stride.best and _better(stride.best, stride.x, point.value))


def all_steps(task: Task, record: Record) -> Stride:
    """A lap that ends exactly as it began would only be repeated, so the rest are skipped."""

    def run(steps: Any, first: Stride) -> Stride:
        return lax.fori_loop(np.int32(0), steps, lambda n, stride: step(n, task, stride), first)

    def lap(carry: tuple[Stride, Array]) -> tuple[Stride, Array]:
        before, left = carry
        after = run(_LAP, before)
        same = jax.tree.leaves(jax.tree.map(jnp.array_equal, before, after))
        return after, jnp.where(jnp.all(jnp.stack(same)), 0, left - 1)

    first = begin(task, record)
    counts = not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(first))
    if counts or task.minibatch:  # neither repeats
        return run(task.max_steps, first)
    laps, rest = jnp.divmod(task.max_steps, _LAP)
    return lax.while_loop(lambda carry: carry[1] > 0, lap, (run(rest, first), laps))[0]


def finish(task: Task, record: Record, last: Stride) -> Record:
    """A start that does not end finite is run again with tests."""
    values = lax.map(task.problem(record.x).value, jnp.stack([record.x, last.x]))
    x, value = _better(last.best, last.x, values[1]) if last.best else (last.x, values[1])
    finite = jnp.isfinite(values[0]) & jnp.isfinite(value) & jnp.all(jnp.isfinite(last.x))
    x = jnp.where(finite, x, record.x)
    return record._replace(
        x=x,
        travel=jnp.abs(x - record.origin),
        steps=jnp.where(finite, task.max_steps, 0),
        evaluations=jnp.where(finite, task.max_steps + 1, 0),
        ending=jnp.int32(Ending.BUDGET),
        phase=jnp.where(finite, jnp.int32(Phase.EXAMINE), jnp.int32(Phase.DESCEND)),
    )


def _better(best: tuple[Array, Array], x: Array, value: Array) -> tuple[Array, Array]:
    value = jnp.where(jnp.isfinite(value), value, jnp.nan)
    return jnp.where(value < best[1], x, best[0]), jnp.minimum(value, best[1])
