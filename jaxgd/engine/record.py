"""The one state of a start between its stages, and what is returned of it at the end."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.engine.task import Job
from jaxgd.hopping.walker import Walker, first_walker


class Phase(IntEnum):
    """What a start waits for."""

    SPRINT = 0
    DESCEND = 1
    EXAMINE = 2
    DONE = 3


class Record(NamedTuple):
    """A ledger is a record with a leading axis of starts. See `End` and `Verdict` for fields."""

    phase: Any
    rounds: Any  # how often the verdict has sent it back
    ending: Any
    origin: Any
    travel: Any
    milestones: Any  # iterates: about halfway, later, and before the last clear fall
    falls: Any  # of the value since each
    units: Any  # zero until they are known
    least_rank: Any
    earlier: Any
    x: Any
    value: Any
    grad_norm: Any
    status: Any
    steps: Any
    evaluations: Any
    accuracy: Any
    value_accuracy: Any
    degenerate: Any
    singular: Any
    walker: Walker | None


def first_phase(job: Job) -> Phase:
    task = job.outline
    untested = (task.grad_tolerance, task.step_tolerance, task.target, task.bounds) == (None,) * 4
    sprints = task.method.is_formula and untested and not task.own_test and not job.history
    return Phase.SPRINT if sprints and task.hopping is None else Phase.DESCEND


def first_record(start: Any) -> Record:
    """Of a start that waits to descend. The leading axes of `start` go to its points alone."""
    real, whole, size = np.zeros((), start.dtype), np.int32(0), start.shape[-1]
    return Record(
        phase=np.int32(Phase.DESCEND),
        origin=start,
        x=start,
        earlier=real + np.nan,
        milestones=start[..., None, :].repeat(3, -2),
        falls=np.zeros(3, start.dtype),
        walker=None,
        **dict.fromkeys(("travel", "units", "accuracy"), np.zeros(size, start.dtype)),
        **dict.fromkeys(("value", "value_accuracy", "grad_norm"), real),
        **dict.fromkeys(
            ("steps", "evaluations", "status", "rounds", "ending", "least_rank"), whole
        ),
        **dict.fromkeys(("degenerate", "singular"), whole > 0),
    )


def open_ledger(job: Job, starts: Any, xp: Any, within: "Ends | None" = None) -> tuple[Record, Any]:
    """The ledger and history of starts that have not begun, in NumPy or `jax.numpy`.

    The fields that it shares with the ends may lie `within` theirs, which saves fresh memory.
    """

    def table(first: Any, given: Any = None) -> Any:
        if given is None:
            return xp.broadcast_to(xp.asarray(first), (count, *first.shape)).copy()
        given[...] = first
        return given

    (count, size), tables = starts.shape, {"origin": starts}
    firsts = first_record(starts)._replace(
        phase=np.int32(first_phase(job)), walker=_walker_of(job, size, starts.dtype)
    )
    for name, first in firsts._asdict().items():
        if (given := getattr(within, name, None)) is not None:
            tables[name] = jax.tree.map(table, first, given)
        elif name in ("x", "milestones"):
            tables[name] = xp.array(first)
        elif name != "origin":
            tables[name] = jax.tree.map(table, first)
    history = xp.zeros((count, job.history, size + 2), starts.dtype) if job.history else None
    return Record(**tables), history


def _walker_of(job: Job, size: int, dtype: Any) -> Walker | None:
    return job.outline.hopping and first_walker(size, dtype)


class Ends(NamedTuple):
    """What the engine returns for each run. The value is that of the function minimised."""

    x: Any
    value: Any
    grad_norm: Any
    status: Any
    steps: Any
    evaluations: Any
    accuracy: Any
    value_accuracy: Any
    degenerate: Any
    singular: Any
    walker: Any  # or None
    history: Any  # for each step a row of x, value and grad_norm; or None

    @staticmethod
    def of(record: Record, history: Any) -> "Ends":
        return Ends._make([*(getattr(record, name) for name in Ends._fields[:-1]), history])

    def filled(self, xp: Any) -> "Ends":
        """With each run's last row of the history repeated to its end."""
        if self.history is None:
            return self
        count, length, width = self.history.shape
        rows = xp.minimum(xp.arange(length, dtype=xp.int32)[None], self.steps[:, None])
        rows += xp.arange(count, dtype=xp.int32)[:, None] * length
        return self._replace(history=self.history.reshape(-1, width).take(rows, axis=0))

    @staticmethod
    def shapes(job: Job, leading: tuple[int, ...], size: int, dtype: Any) -> "Ends":
        def leaf(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*leading, *shape), dtype)

        vector, real, whole, flag = leaf(dtype, size), leaf(dtype), leaf(jnp.int32), leaf(bool)
        history = leaf(dtype, job.history, size + 2) if job.history else None
        walker = jax.tree.map(lambda a: leaf(a.dtype, *a.shape), _walker_of(job, size, dtype))
        plain = vector, real, real, whole, whole, whole, vector, real, flag, flag
        return Ends(*plain, walker, history)
