"""The stages that a block of starts passes through, and the loop over them."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine import descent
from jaxgd.engine.arrangement import arrange, shares_verdicts
from jaxgd.engine.batching.one_kernel import as_one_kernel
from jaxgd.engine.pool import Pool, Work
from jaxgd.engine.task import Job, Phase, Record, Task
from jaxgd.engine.verdict.probe import probe
from jaxgd.engine.verdict.screen import screen
from jaxgd.engine.verdict.site import going_on
from jaxgd.linalg.dense import DENSE_LIMIT
from jaxgd.status import Status
from jaxgd.trees import usual_promotion

_CHEAP_HESSIAN = 64  # variables; beyond, a second Hessian costs more than compiling the valley test
_SCREENED = (
    "degenerate",
    "singular",
    "value",
    "grad_norm",
    "accuracy",
    "value_accuracy",
    "status",
    "phase",
    "rounds",
)
_PROBED = (*_SCREENED, "x", "reach", "steps")
_EXAMINERS: dict[Phase, Any] = {
    Phase.SCREEN: (_SCREENED, screen),
    Phase.VALLEY: (_SCREENED, functools.partial(screen, with_valleys=True)),
    Phase.PROBE: (_PROBED, probe),
}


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


def open_ledger(job: Job, starts: Any, meant: Any, xp: Any) -> tuple[Record, Any]:
    """The ledger and history of starts that have not begun, in NumPy or `jax.numpy`."""
    count, size = starts.shape
    real, whole = xp.zeros(count, starts.dtype), xp.zeros(count, xp.int32)
    phase = xp.where(meant, int(phases_of(job, size)[0]), int(Phase.DONE)).astype(xp.int32)
    ledger = Record(
        starts,
        starts,
        abs(starts),
        starts,
        real,
        real,
        real,
        whole,
        whole,
        whole,
        whole > 0,
        whole > 0,
        phase,
        whole,
    )
    return ledger, xp.zeros((count, job.history, size + 2), starts.dtype) if job.history else None


@usual_promotion()
def run_stage(
    job: Job, phase: Phase, platform: str, work: Work, history: Array | None
) -> tuple[dict[str, Array], Array | None]:
    """The fields of the ledger that one stage changes, and the history."""
    starts, size = work.ledger.x.shape
    arrangement = arrange(job, phase, size, work.ledger.x.dtype.itemsize, starts, platform)

    def run(fuses: bool) -> Any:
        return _stage(Pool(job, work, arrangement._replace(fuses=fuses)), phase, platform, history)

    return as_one_kernel(lambda: run(True), lambda: run(False)) if arrangement.fuses else run(False)


def _stage(pool: Pool, phase: Phase, platform: str, history: Array | None) -> Any:
    job, work, ledger = pool.job, pool.work, pool.work.ledger
    size = ledger.x.shape[1]
    if phase in _EXAMINERS:
        fields, examine = _EXAMINERS[phase]
        return pool.visit(fields, lambda own, records: pool.each(examine, own, records)), history

    verdict = jnp.int32(first_verdict(job, size))
    if phase == Phase.SPRINT:
        return _sprint(pool, job.task(work.arrays).max_steps, verdict), history

    def method_of(task: Task) -> Any:
        return task.rescue if phase == Phase.RESCUE else task.method

    changes, history = pool.descend(method_of, history, shares_verdicts(job, size, platform))
    return changes | {"phase": jnp.where(ledger.phase == phase, verdict, ledger.phase)}, history


def _sprint(pool: Pool, steps: Array, verdict: Array) -> dict[str, Array]:
    """A fixed number of steps, untested. Starts that do not end finite are run again with tests."""

    def update(own: list[Array], records: Record) -> dict[str, Array]:
        def step(carry: Any) -> Any:
            return pool.keep_kernels_apart(carry[0]) + 1, pool.each(
                descent.sprint_step, own, carry[1]
            )

        first = jnp.int32(0), pool.each(descent.sprint_begin, own, records)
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


def settle(
    job: Job, platform: str, arrays: list[Array], places: Any, starts: Array, meant: Array
) -> tuple[Record, Array | None]:
    """Every stage in one traceable loop. `sweep` runs the same stages from the host."""

    phases = phases_of(job, starts.shape[1])
    verdict = first_verdict(job, starts.shape[1])
    usual = [phase for phase in phases if phase <= Phase.DESCEND or phase == verdict]

    def run(chosen: list[Phase], carry: Any) -> Any:
        ledger, history = carry
        for phase in chosen:
            work = Work(arrays, places, ledger, *queue_for(phase, ledger.phase, jnp))
            changes, history = run_stage(job, phase, platform, work, history)
            ledger = ledger._replace(**changes)
        return ledger, history

    def unfinished(carry: Any) -> Array:
        return jnp.any(carry[0].phase != Phase.DONE)

    def rounds(carry: Any) -> Any:
        return lax.while_loop(unfinished, functools.partial(run, needed), carry)

    def usual_stages() -> Any:
        carry = run(usual, open_ledger(job, starts, meant, jnp))
        return carry, unfinished(carry)

    if len(starts) > 1 or platform != "cpu":
        needed = phases
        return rounds(open_ledger(job, starts, meant, jnp))
    # A lone start is over in microseconds, so it must not so much as enter the rare stages.
    needed = [phase for phase in phases if phase >= going_on(job.outline)]
    carry, is_doubtful = as_one_kernel(usual_stages)
    return lax.cond(is_doubtful, rounds, lambda carry: carry, carry)
