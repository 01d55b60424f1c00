"""The stages of a job as XLA's programs, each compiled when a start first needs it."""

import functools
import threading
from typing import Any

import jax

from jaxgd.engine.arrangement import arrange, compiler_options, shares_verdicts
from jaxgd.engine.pool import Work
from jaxgd.engine.stages import run_stage
from jaxgd.engine.task import Job, Phase
from jaxgd.kernel import Cancellation


class Programs:
    """For blocks of one size, on one device. Threads may share it."""

    def __init__(self, job: Job, device: Any, capacity: int, size: int, dtype: Any) -> None:
        self.job, self.device, platform = job, device, device.platform
        self.width = arrange(job, Phase.DESCEND, size, dtype.itemsize, capacity, platform).width
        self.shares_verdicts = shares_verdicts(job, size, platform)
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

    def prepare(self, phase: Phase, work: Work, history: Any, then: Phase) -> None:
        """Compile a later stage, while another thread compiles this one."""
        if then not in self._compiled:
            work = self._cancellable(work, Cancellation())
            self.lowered(phase, work, history)  # it takes longer to compile, so it goes first
            self.compiled(then, work, None)

    def run(
        self, phase: Phase, work: Work, history: Any, cancellation: Cancellation
    ) -> tuple[dict[str, Any], Any]:
        work = self._cancellable(work, cancellation)
        if phase < Phase.SCREEN:
            return self.compiled(phase, work, history)(work, history)
        # A history that went in would be copied out.
        return self.compiled(phase, work, None)(work, None)[0], history

    def _cancellable(self, work: Work, cancellation: Cancellation) -> Work:
        """On a CPU, the program reads the flags where they lie, and so sees them being set."""
        if self.device.platform != "cpu":
            return work
        return work._replace(
            cancelled=jax.device_put(cancellation.flags, self.device, may_alias=True)
        )


# A job's programs take up to 3,500 of the 65,530 memory maps that Linux allows a process.
@functools.lru_cache(maxsize=8)
def programs_for(
    job: Job, devices: frozenset[Any], capacity: int, size: int, dtype: Any, signature: Any
) -> dict[Any, Programs]:
    """`signature` holds the other types and settings that compiled code depends on."""
    return {device: Programs(job, device, capacity, size, dtype) for device in devices}
