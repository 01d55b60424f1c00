"""A fixed number of steps of a formula from one start, with no test between them."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.task import Phase, Record, Task
from jaxgd.status import Status

FIELDS = ("x", "reach", "steps", "evaluations", "status", "phase")


def begin(task: Task, record: Record) -> tuple[Array, Any]:
    return record.x, task.method.init(task.problem(record.x), record.x)


def step(task: Task, carry: tuple[Array, Any]) -> tuple[Array, Any]:
    """The value is never used, so it is never computed."""
    (x, state), problem = carry, task.problem(carry[0])
    proposal, state = task.method.propose(problem, task.method.evaluate(problem, x), state)
    return proposal.x, state


def finish(task: Task, record: Record, last: tuple[Array, Any], verdict: Any) -> dict[str, Array]:
    """A start that does not end finite is run again with tests."""
    values = lax.map(task.problem(record.x).value, jnp.stack([record.x, last[0]]))
    finite = jnp.all(jnp.isfinite(values)) & jnp.all(jnp.isfinite(last[0]))
    x = jnp.where(finite, last[0], record.x)
    return {
        "x": x,
        "reach": jnp.maximum(record.reach, jnp.abs(x)),
        "steps": jnp.where(finite, task.max_steps, 0),
        "evaluations": jnp.where(finite, task.max_steps + 1, 0),
        "status": jnp.int32(Status.MAX_STEPS),
        "phase": jnp.where(finite, verdict, jnp.int32(Phase.DESCEND)),
    }
