"""One stage of work on a block of starts: a descent, or a part of the verdict."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgd.engine import sprint
from jaxgd.engine.arrangement import arrange, shares_verdicts
from jaxgd.engine.ledger import first_verdict
from jaxgd.engine.pool import Pool, Work
from jaxgd.engine.task import Job, Phase, Record, Task
from jaxgd.engine.verdict.probe import probe
from jaxgd.engine.verdict.screen import screen
from jaxgd.trees import usual_promotion

_SCREENED = (
    "degenerate",
    "singular",
    "reach",
    "value",
    "grad_norm",
    "accuracy",
    "value_accuracy",
    "status",
    "phase",
    "rounds",
)
_PROBED = (*_SCREENED, "x", "steps")
EXAMINERS: dict[Phase, Any] = {
    Phase.SCREEN: (_SCREENED, screen),
    Phase.VALLEY: (_SCREENED, functools.partial(screen, with_valleys=True)),
    Phase.PROBE: (_PROBED, probe),
}


@usual_promotion()
def run_stage(
    job: Job, phase: Phase, platform: str, work: Work, history: Array | None
) -> tuple[dict[str, Array], Array | None]:
    """The fields of the ledger that one stage changes, and the history."""
    ledger, (starts, size) = work.ledger, work.ledger.x.shape
    pool = Pool(job, work, arrange(job, phase, size, ledger.x.dtype.itemsize, starts, platform))
    if phase in EXAMINERS:
        fields, examine = EXAMINERS[phase]
        return pool.visit(fields, lambda own, records: pool.each(examine, own, records)), history

    verdict = jnp.int32(first_verdict(job, size))
    if phase == Phase.SPRINT:
        return pool.visit(sprint.FIELDS, functools.partial(_sprint, pool, verdict)), history
    changes, history = pool.descend(phase, history, shares_verdicts(job, size, platform))
    return changes | {"phase": jnp.where(ledger.phase == phase, verdict, ledger.phase)}, history


def _sprint(pool: Pool, verdict: Array, own: list[Array], records: Record) -> dict[str, Array]:
    steps = pool.job.task(pool.work.arrays).max_steps
    _, last = pool.repeat(
        lambda count, _: count < steps,
        lambda carry: pool.each(sprint.step, own, carry),
        pool.each(sprint.begin, own, records),
    )

    def finish(task: Task, lane: tuple[Record, sprint.Stride]) -> dict[str, Array]:
        return sprint.finish(task, *lane, verdict)

    return pool.each(finish, own, (records, last))
