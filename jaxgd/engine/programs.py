"""A job as one XLA program, compiled when a block first needs it."""

import functools
import threading
from typing import Any

import jax
import numpy as np

from jaxgd.engine.arrangement import arrange, compiler_options
from jaxgd.engine.lanes import Block
from jaxgd.engine.pool import settle
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job
from jaxgd.kernel import Cancellation


class Program:
    """For blocks of one size, on one device. Threads may share it."""

    def __init__(self, job: Job, device: Any, capacity: int, size: int, dtype: Any) -> None:
        self.job, self.device = job, device
        self.width = arrange(job, size, dtype.itemsize, capacity, device.platform).width
        self._compiled: Any = None
        self._compiling = threading.Lock()

    def settle(self, block: Block, cancellation: Cancellation, into: Ends) -> None:
        """Fill in the ends of a block. Once cancelled, they mean nothing."""
        platform = self.device.platform
        if platform == "cpu":  # the program reads the flags where they lie, and sees them change
            flags = jax.device_put(cancellation.flags, self.device, may_alias=True)
            block = block._replace(cancelled=flags)
        with self._compiling, jax.default_device(self.device):
            if self._compiled is None:
                lowered = jax.jit(functools.partial(settle, self.job, platform)).lower(block)
                options = compiler_options(self.job, block.starts.shape[1], platform)
                self._compiled = lowered.compile(options)
        for table, part in zip(*map(jax.tree.leaves, (into, self._compiled(block))), strict=True):
            table[...] = np.asarray(part)[: block.count]


# A job's program takes up to 3,500 of the 65,530 memory maps that Linux allows a process.
@functools.lru_cache(maxsize=8)
def programs_for(
    job: Job, devices: frozenset[Any], capacity: int, size: int, dtype: Any, signature: Any
) -> dict[Any, Program]:
    """`signature` holds the other types and settings that compiled code depends on."""
    return {device: Program(job, device, capacity, size, dtype) for device in devices}
