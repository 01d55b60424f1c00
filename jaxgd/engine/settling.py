"""Taking a block of starts through every stage that they need: from the host, or in a trace."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.engine.kernels import Kernels
from jaxgd.engine.ledger import Ends, first_verdict, open_ledger, phases_of, queue_for
from jaxgd.engine.pool import Work
from jaxgd.engine.programs import Programs
from jaxgd.engine.stages import run_stage
from jaxgd.engine.task import Job, Phase, Record
from jaxgd.engine.verdict.sharing import share_verdicts
from jaxgd.engine.verdict.site import going_on
from jaxgd.kernel import Cancellation


def settle_from_host(
    stages: Kernels | Programs,
    tables: list[Any],
    places: Any,
    starts: Any,
    count: int,
    cancellation: Cancellation,
    then: Phase | None,
    within: Ends | None,
) -> Ends:
    """The ends of the first `count` starts. Once cancelled, they mean nothing.

    `then` names a later stage to compile first. `within` is as for `open_ledger`.
    """
    ledger, history = open_ledger(stages.job, starts, np.arange(len(starts)) < count, np, within)
    leaders, shares = 1, stages.shares_verdicts and count > 1
    while not cancellation:
        if (phase := Phase((phases := np.asarray(ledger.phase)).min())) == Phase.DONE:
            break
        work = Work(tables, places, ledger, *queue_for(phase, phases, np))
        if then is not None:
            stages.prepare(phase, work, history, then)
        if leads := shares and phase >= Phase.SCREEN:
            work, leaders = work._replace(length=np.int32(min(leaders, work.length))), 2 * leaders
        changes, history = stages.run(phase, work, history, cancellation)
        ledger = ledger._replace(**changes)
        if leads:
            ledger = share_verdicts(work.ledger, ledger, work.queue[: work.length])
    return Ends.of(ledger, history, np)


def settle_in_trace(
    job: Job, platform: str, arrays: list[Array], places: Any, starts: Array, meant: Array
) -> tuple[Record, Array | None]:
    phases = phases_of(job, starts.shape[1])

    def run(chosen: list[Phase], carry: Any) -> Any:
        ledger, history = carry
        for phase in chosen:
            work = Work(arrays, places, ledger, *queue_for(phase, ledger.phase, jnp))
            changes, history = run_stage(job, phase, platform, work, history)
            ledger = ledger._replace(**changes)
        return ledger, history

    def rounds(chosen: list[Phase], carry: Any) -> Any:
        def unfinished(carry: Any) -> Array:
            return jnp.any(carry[0].phase != Phase.DONE)

        return lax.while_loop(unfinished, functools.partial(run, chosen), carry)

    first = open_ledger(job, starts, meant, jnp)
    if len(starts) > 1 or platform != "cpu":
        return rounds(phases, first)
    # A lone start is over in microseconds, so it must not so much as enter the rare stages.
    verdict = first_verdict(job, starts.shape[1])
    usual = [phase for phase in phases if phase <= Phase.DESCEND or phase == verdict]
    return rounds([phase for phase in phases if phase >= going_on(job.outline)], run(usual, first))
