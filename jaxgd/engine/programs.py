"""Stages compiled one by one, each when a start first needs it, and run from the host."""

import functools
import threading
from typing import Any

import jax
import numpy as np

from jaxgd.engine.arrangement import compiler_options, shares_verdicts
from jaxgd.engine.ledger import Ends, open_ledger, queue_for
from jaxgd.engine.pool import Work
from jaxgd.engine.stages import run_stage
from jaxgd.engine.task import Job, Phase
from jaxgd.engine.verdict.sharing import share_verdicts


class Programs:
    """The stages of one job, for blocks of one size, on one device. Threads may share it."""

    def __init__(self, job: Job, device: Any) -> None:
        self.job, self.device = job, device
        self.seconds_per_start: float | None = None  # as last measured
        self._lowered: dict[Phase, Any] = {}
        self._compiled: dict[Phase, Any] = {}
        self._tracing = threading.Lock()  # threads that trace at once only delay each other
        self._compiling = {phase: threading.Lock() for phase in Phase}

    def lowered(self, phase: Phase, work: Work, history: Any) -> Any:
        with self._tracing, jax.default_device(self.device):
            if phase not in self._lowered:
                stage = functools.partial(run_stage, self.job, phase, self.device.platform)
                self._lowered[phase] = jax.jit(stage).lower(work, history)
            return self._lowered[phase]

    def compiled(self, phase: Phase, work: Work, history: Any) -> Any:
        with self._compiling[phase]:
            if phase not in self._compiled:
                options = compiler_options(self.job, work.ledger.x.shape[1], self.device.platform)
                self._compiled[phase] = self.lowered(phase, work, history).compile(options)
            return self._compiled[phase]

    def settle(
        self, tables: list[Any], places: Any, starts: Any, count: int, then: Phase | None = None
    ) -> Ends:
        """Take the first `count` of a block of starts through every stage that they need.

        `then` names a later stage to compile first, while another thread compiles this one's.
        """
        ledger, history = open_ledger(self.job, starts, np.arange(len(starts)) < count, np)
        leaders = 1
        shares = shares_verdicts(self.job, starts.shape[1], self.device.platform) and count > 1
        while (phase := Phase((phases := np.asarray(ledger.phase)).min())) != Phase.DONE:
            work = Work(tables, places, ledger, *queue_for(phase, phases, np))
            if then is not None and then not in self._compiled:
                self.lowered(phase, work, history)  # it takes longer to compile, so it goes first
                self.compiled(then, work, None)
            if leads := shares and phase >= Phase.SCREEN:
                work, leaders = (
                    work._replace(length=np.int32(min(leaders, work.length))),
                    2 * leaders,
                )
            if phase < Phase.SCREEN:
                changes, history = self.compiled(phase, work, history)(work, history)
            else:  # a history that went in would be copied out
                changes, _ = self.compiled(phase, work, None)(work, None)
            ledger = ledger._replace(**changes)
            if leads:
                ledger = share_verdicts(work.ledger, ledger, work.queue[: work.length])
        return Ends.of(ledger, history, np)


# A job's kernels take up to 3,500 of the 65,530 memory maps that Linux allows a process.
@functools.lru_cache(maxsize=8)
def programs_for(job: Job, devices: frozenset[Any], signature: Any) -> dict[Any, Programs]:
    """`signature` holds the shapes, dtypes and settings that compiled code depends on."""
    return {device: Programs(job, device) for device in devices}
