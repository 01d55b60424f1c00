"""A fixed number of steps of a formula, with no test between them."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.pool import Pool
from jaxgd.engine.task import Phase, Record, Task
from jaxgd.status import Status


def sprint(pool: Pool, steps: Array, verdict: Array) -> dict[str, Array]:
    """Starts that do not end finite are run again with tests."""

    def update(own: list[Array], records: Record) -> dict[str, Array]:
        def step(carry: Any) -> Any:
            return pool.keep_kernels_apart(carry[0]) + 1, pool.each(_step, own, carry[1])

        first = jnp.int32(0), pool.each(_begin, own, records)
        _, (x, _) = lax.while_loop(lambda carry: carry[0] < steps, step, first)
        return pool.each(finish, own, (records, x))

    def finish(task: Task, lane: tuple[Record, Array]) -> dict[str, Array]:
        record, x = lane
        values = lax.map(task.objective.value, jnp.stack([record.x, x]))
        finite = jnp.all(jnp.isfinite(values)) & jnp.all(jnp.isfinite(x))
        x = jnp.where(finite, x, record.x)
        return {
            "x": x,
            "reach": jnp.maximum(record.reach, jnp.abs(x)),
            "steps": jnp.where(finite, steps, 0),
            "evaluations": jnp.where(finite, steps + 1, 0),
            "status": jnp.int32(Status.MAX_STEPS),
            "phase": jnp.where(finite, verdict, jnp.int32(Phase.DESCEND)),
        }

    return pool.visit(("x", "reach", "steps", "evaluations", "status", "phase"), update)


def _begin(task: Task, record: Record) -> tuple[Array, Any]:
    return record.x, task.method.init(task.problem(record.x), record.x)


def _step(task: Task, carry: tuple[Array, Any]) -> tuple[Array, Any]:
    """The value is never used, so it is never computed."""
    (x, state), problem = carry, task.problem(carry[0])
    proposal, state = task.method.propose(problem, task.method.evaluate(problem, x), state)
    return proposal.x, state
