"""Every stage in one traceable loop. `programs.py` runs the same stages from the host."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.batching.one_kernel import as_one_kernel
from jaxgd.engine.ledger import first_verdict, open_ledger, phases_of, queue_for
from jaxgd.engine.pool import Work
from jaxgd.engine.stages import run_stage
from jaxgd.engine.task import Job, Phase, Record
from jaxgd.engine.verdict.site import going_on


def settle(
    job: Job, platform: str, arrays: list[Array], places: Any, starts: Array, meant: Array
) -> tuple[Record, Array | None]:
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

    def rounds(chosen: list[Phase], carry: Any) -> Any:
        return lax.while_loop(unfinished, functools.partial(run, chosen), carry)

    def usual_stages() -> Any:
        carry = run(usual, open_ledger(job, starts, meant, jnp))
        return carry, unfinished(carry)

    if len(starts) > 1 or platform != "cpu":
        return rounds(phases, open_ledger(job, starts, meant, jnp))
    # A lone start is over in microseconds, so it must not so much as enter the rare stages.
    rare = [phase for phase in phases if phase >= going_on(job.outline)]
    carry, is_doubtful = as_one_kernel(usual_stages)
    return lax.cond(is_doubtful, functools.partial(rounds, rare), lambda carry: carry, carry)
