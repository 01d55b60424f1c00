"""The ledger of a block of starts: how it opens, who waits for which stage, and how it closes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.engine.task import Job, Phase, Record
from jaxgd.linalg.dense import DENSE_LIMIT

_CHEAP_HESSIAN = 64  # variables; beyond, a second Hessian costs more than compiling the valley test


def phases_of(job: Job, size: int) -> list[Phase]:
    """The stages that this job can need, in order."""
    task = job.outline
    untested = (task.grad_tolerance, task.step_tolerance, task.target, task.bounds) == (None,) * 4
    needed = {
        Phase.SPRINT: task.method.is_formula and untested and not task.own_test and not job.history,
        Phase.DESCEND: True,
        Phase.RESCUE: task.rescue is not None,
        Phase.SCREEN: size <= _CHEAP_HESSIAN,
        Phase.VALLEY: 1 < size <= DENSE_LIMIT,
        Phase.PROBE: True,
    }
    return [phase for phase in needed if needed[phase]]


def first_verdict(job: Job, size: int) -> Phase:
    return next(phase for phase in phases_of(job, size) if phase >= Phase.SCREEN)


def open_ledger(
    job: Job, starts: Any, meant: Any, xp: Any, within: "Ends | None" = None
) -> tuple[Record, Any]:
    """The ledger and history of starts that have not begun, in NumPy or `jax.numpy`.

    The fields that it shares with the ends may lie `within` theirs, which saves fresh memory.
    """

    def table(name: str, first: Any) -> Any:
        if (given := getattr(within, name, None)) is None:
            return xp.array(xp.broadcast_to(first, (count, *first.shape[1:])))
        given[...] = first
        return given

    count, size = starts.shape
    real, whole = np.zeros((), starts.dtype), np.int32(0)
    firsts = {
        **dict.fromkeys(("x", "accuracy"), starts),
        **dict.fromkeys(("value", "value_accuracy", "grad_norm"), real),
        **dict.fromkeys(("steps", "evaluations", "status", "rounds"), whole),
        **dict.fromkeys(("degenerate", "singular"), whole > 0),
    }
    phase = xp.where(meant, np.int32(phases_of(job, size)[0]), np.int32(Phase.DONE))
    tables = {name: table(name, first) for name, first in firsts.items()}
    ledger = Record(**tables, origin=starts, reach=abs(starts), phase=phase)
    return ledger, xp.zeros((count, job.history, size + 2), starts.dtype) if job.history else None


def queue_for(phase: Phase, phases: Any, xp: Any) -> tuple[Any, Any]:
    """The rows that wait for a stage, padded, and their number."""
    waiting = phases == int(phase)
    if len(phases) == 1:
        return xp.zeros(1, xp.int32), waiting[0].astype(xp.int32)
    if xp is jnp:
        return jnp.nonzero(waiting, size=len(phases))[0].astype(jnp.int32), jnp.sum(
            waiting, dtype=jnp.int32
        )
    rows = xp.flatnonzero(waiting)
    queue = xp.zeros(len(phases), xp.int32)
    queue[: len(rows)] = rows
    return queue, xp.int32(len(rows))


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
    history: Any  # for each step a row of x, value and grad_norm; or None

    @staticmethod
    def of(ledger: Record, history: Any, xp: Any) -> "Ends":
        if history is not None:
            rows = xp.minimum(
                xp.arange(history.shape[1], dtype=xp.int32)[None], xp.asarray(ledger.steps)[:, None]
            )
            rows += xp.arange(len(rows), dtype=xp.int32)[:, None] * history.shape[1]
            history = xp.asarray(history).reshape(-1, history.shape[2]).take(rows, axis=0)
        return Ends._make(
            [*(xp.asarray(getattr(ledger, name)) for name in Ends._fields[:-1]), history]
        )

    @staticmethod
    def shapes(job: Job, leading: tuple[int, ...], size: int, dtype: Any) -> "Ends":
        def leaf(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*leading, *shape), dtype)

        vector, real, whole, flag = leaf(dtype, size), leaf(dtype), leaf(jnp.int32), leaf(bool)
        history = leaf(dtype, job.history, size + 2) if job.history else None
        return Ends(vector, real, real, whole, whole, whole, vector, real, flag, flag, history)
