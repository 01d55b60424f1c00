"""One stage of work on a block of starts: a descent, or a part of the verdict."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgd.engine.arrangement import Arrangement, arrange, shares_verdicts
from jaxgd.engine.batching.one_kernel import as_one_kernel
from jaxgd.engine.ledger import first_verdict
from jaxgd.engine.pool import Pool, Work
from jaxgd.engine.sprint import sprint
from jaxgd.engine.task import Job, Phase, Task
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
_EXAMINERS: dict[Phase, Any] = {
    Phase.SCREEN: (_SCREENED, screen),
    Phase.VALLEY: (_SCREENED, functools.partial(screen, with_valleys=True)),
    Phase.PROBE: (_PROBED, probe),
}


@usual_promotion()
def run_stage(
    job: Job, phase: Phase, platform: str, work: Work, history: Array | None
) -> tuple[dict[str, Array], Array | None]:
    """The fields of the ledger that one stage changes, and the history."""
    starts, size = work.ledger.x.shape
    arrangement = arrange(job, phase, size, work.ledger.x.dtype.itemsize, starts, platform)

    def run(chosen: Arrangement) -> Any:
        return _stage(Pool(job, work, chosen), phase, platform, history)

    if not arrangement.fuses:
        return run(arrangement)
    return as_one_kernel(
        lambda: run(arrangement.as_one_kernel()), lambda: run(arrangement.as_many_kernels())
    )


def _stage(pool: Pool, phase: Phase, platform: str, history: Array | None) -> Any:
    job, work, ledger = pool.job, pool.work, pool.work.ledger
    size = ledger.x.shape[1]
    if phase in _EXAMINERS:
        fields, examine = _EXAMINERS[phase]
        return pool.visit(fields, lambda own, records: pool.each(examine, own, records)), history

    verdict = jnp.int32(first_verdict(job, size))
    if phase == Phase.SPRINT:
        return sprint(pool, job.task(work.arrays).max_steps, verdict), history

    def method_of(task: Task) -> Any:
        return task.rescue if phase == Phase.RESCUE else task.method

    changes, history = pool.descend(method_of, history, shares_verdicts(job, size, platform))
    return changes | {"phase": jnp.where(ledger.phase == phase, verdict, ledger.phase)}, history
