"""A job as one XLA program, compiled when a block first needs it."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgd.engine.arrangement import arrange, compiler_options
from jaxgd.engine.lanes import Block
from jaxgd.engine.pool import settle
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job
from jaxgd.engine.threads import Threads
from jaxgd.kernel import Cancellation


class Program:
    """For blocks of one size, on one device. Threads may share it.

    Args:
        threads: the GPU's kernel, which the program launches in place of a pool.
    """

    def __init__(
        self, job: Job, device: Any, platform: str, threads: Threads | None, starts: Any
    ) -> None:
        (capacity, size), self.device, self.platform = starts.shape, device, platform
        self._function: Callable[[Block], Ends]
        if threads is None:
            self.width = arrange(job, size, starts.dtype.itemsize, capacity, platform).width
            self._function = functools.partial(settle, job, platform)
            self._options = compiler_options(job, size, platform)
        else:
            self.width, self._function, self._options = threads.width, threads.settle, {}
        self._compiled: Any = None
        self._compiling = threading.Lock()

    def run(self, block: Block, cancellation: Cancellation) -> Ends:
        """A block's ends, on the device and with padding. Once cancelled, they mean nothing."""
        if self.platform == "cpu":  # the program reads the flags in place, and sees them change
            flags = jax.device_put(cancellation.flags, self.device, may_alias=True)
            block = block._replace(cancelled=flags)
        with self._compiling, jax.default_device(self.device):
            if self._compiled is None:
                self._compiled = jax.jit(self._function).lower(block).compile(self._options)
        return self._compiled(block)

    def settle(self, block: Block, cancellation: Cancellation, into: Ends) -> None:
        ends = self.run(block, cancellation)
        for table, part in zip(*map(jax.tree.leaves, (into, ends)), strict=True):
            table[...] = np.asarray(part)[: block.count]


# A job's program takes up to 3,500 of the 65,530 memory maps that Linux allows a process.
@functools.lru_cache(maxsize=8)
def programs_for(
    job: Job,
    devices: frozenset[Any],
    platform: str,
    threads: Threads | None,
    starts: jax.ShapeDtypeStruct,
    signature: Any,
) -> dict[Any, Program]:
    """`signature` holds the other types and settings that compiled code depends on."""
    return {device: Program(job, device, platform, threads, starts) for device in devices}
