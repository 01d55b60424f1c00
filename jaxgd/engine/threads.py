"""A job as one launch on a GPU, in which a thread takes a start from its beginning to its end."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd import kernel
from jaxgd.engine import descent, sprint, transitions, walking
from jaxgd.engine.lanes import Block
from jaxgd.engine.record import Ends, Phase, Record, first_phase, open_ledger
from jaxgd.engine.task import Job, Task
from jaxgd.trees import only_if, usual_promotion
from jaxgd.verdict.table import Ending


class Threads:
    """Making this may raise `kernel.Unsupported`.

    Args:
        types: of one start's view of each of the job's arrays.
    """

    width = 2**17  # starts that keep a large card busy

    def __init__(self, job: Job, types: tuple[Any, ...], size: int, dtype: Any, x64: bool) -> None:
        def on_row(shared: list[Array], row: tuple[list[Array], Array]) -> Ends:
            task = job.task(job.together(shared, row[0]))
            objective = dataclasses.replace(task.objective, by_columns=True)
            return _solve(job, task._replace(objective=objective), row[1])

        self.job, (shared, own) = job, job.apart(list(types))
        with jax.enable_x64(x64), usual_promotion():
            self.kernel = kernel.Threads(
                on_row, shared, (own, jax.ShapeDtypeStruct((size,), dtype))
            )
        self.scratch_bytes = self.kernel.scratch_bytes

    def settle(self, block: Block) -> Ends:
        """Under a trace. The ends of rows beyond the block's count mean nothing."""
        (shared, own), length = block.apart(self.job), len(block.starts)
        inputs = [*own, (block.starts, jnp.arange(length, dtype=jnp.int32))]
        return self.kernel(shared, inputs, block.count, length).filled(jnp)


def _solve(job: Job, task: Task, start: Array) -> Ends:
    record, history = jax.tree.map(lambda rows: rows[0], open_ledger(job, start[None], jnp))
    if first_phase(job) == Phase.SPRINT:
        record = sprint.finish(task, record, sprint.all_steps(task, record))

    def tick(carry: tuple[descent.Run, Any]) -> tuple[descent.Run, Any]:
        run, history = walking.tick(task, carry[0], descent.evaluate(task, carry[0])), carry[1]
        if history is not None:
            history = lax.dynamic_update_index_in_dim(
                history, descent.history_row(task, run), run.steps, 0
            )
        return run, history

    def descend(carry: tuple[Record, Any]) -> tuple[Record, Any]:
        first = walking.begin(task, carry[0]), carry[1]
        run, history = lax.while_loop(lambda c: c[0].ending == Ending.RUNNING, tick, first)
        return walking.finish(task, carry[0], run), history

    def turn(carry: tuple[Record, Any]) -> tuple[Record, Any]:
        record, history = only_if(carry[0].phase == Phase.DESCEND, descend, carry)
        examine = functools.partial(transitions.examine, task)
        if task.hopping is None:
            return examine(record), history
        return only_if(record.phase == Phase.EXAMINE, examine, record), history

    last = lax.while_loop(lambda carry: carry[0].phase != Phase.DONE, turn, (record, history))
    return Ends.of(*last)
