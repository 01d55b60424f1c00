"""An eager run: blocks of starts dealt to a thread for each core or device.

Only a few blocks are in flight, so working memory does not grow with the number of starts.
"""

import collections
import contextlib
import math
import queue
import threading
import time
from collections.abc import Generator, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from jaxgd.engine.arrangement import block_capacity, seconds_per_tick
from jaxgd.engine.backends import is_kernel_alone
from jaxgd.engine.grid import Grid, tables_of
from jaxgd.engine.kernels import Kernels
from jaxgd.engine.lanes import Block
from jaxgd.engine.programs import programs_for
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job
from jaxgd.kernel import Cancellation
from jaxgd.problem.each import Varying
from jaxgd.problem.problem import traits
from jaxgd.sweeps.devices import Devices, exchange, serial_blas, share_of, workers_on
from jaxgd.trees import aligned_empty

_BLOCK_SECONDS = 0.25  # short enough for a lively progress bar and frequent checkpoints
_THREAD_SECONDS = 0.002  # less work than this is over before a second core could help
_USUAL_TICKS = 50


class Observer(Protocol):
    """Follows a sweep, on the caller's thread."""

    def begin(self, ends: Ends, finished: np.ndarray) -> None:
        """May fill in rows of `ends`, and mark them in `finished`."""

    def add(self, rows: range) -> None: ...

    def close(self) -> None: ...


def sweep(
    job: Job,
    grid: Grid,
    starts: Varying,
    arrays: list[Any],
    devices: Devices,
    kernels: Kernels | None,
    observers: Sequence[Observer] = (),
) -> Ends:
    """The ends of all runs, as NumPy arrays in the grid's shape. With no kernels, XLA runs them."""
    uses_xla = not is_kernel_alone(kernels)
    workers = workers_on(devices, uses_xla and traits(job.outline.objective).fans_out)
    blocks = _Blocks(job, grid, starts, arrays, workers, kernels, is_followed=bool(observers))
    finished = np.zeros(grid.size, bool)
    with contextlib.ExitStack() as stack:
        for observer in observers:
            observer.begin(blocks.ends, finished)
            stack.callback(observer.close)
        if uses_xla and len(blocks.workers) > 1 and devices[0].platform == "cpu":
            stack.enter_context(serial_blas())
        share = share_of(jax.process_index(), devices, grid.size)
        for rows in stack.enter_context(contextlib.closing(blocks.run(_gaps(finished, share)))):
            for observer in observers:
                observer.add(rows)
    exchange(blocks.ends, devices)
    return jax.tree.map(grid.fold, blocks.ends)


def _gaps(finished: np.ndarray, share: range) -> list[range]:
    """The stretches of a share that are not finished."""
    own = finished[share.start : share.stop]
    if not own.any():
        return [share] if share else []
    edges = share.start + np.flatnonzero(np.diff(own, prepend=True, append=True))
    return [range(begin, end) for begin, end in edges.reshape(-1, 2).tolist()]


class _Blocks:
    def __init__(
        self,
        job: Job,
        grid: Grid,
        starts: Varying,
        arrays: list[Any],
        workers: list[Any],
        kernels: Kernels | None,
        is_followed: bool,
    ) -> None:
        self.job, self.grid, self.workers = job, grid, workers[: grid.size]
        size = starts.values.shape[-1]
        self.starts = Varying(np.asarray(starts.values).reshape(-1, size), starts.axes)
        dtype = jax.dtypes.canonicalize_dtype(self.starts.values.dtype)
        platform, self.x64 = workers[0].platform, jax.config.jax_enable_x64  # type: ignore[attr-defined]
        self.capacity = block_capacity(job, size, math.ceil(grid.size / len(workers)), platform)
        self.cancellation = Cancellation()
        self.ends = aligned_empty(Ends.shapes(job, (grid.size,), size, dtype))

        tick = seconds_per_tick(job, size, platform)
        longest = tick * int(job.task(arrays).max_steps)
        usual = min(longest, tick * _USUAL_TICKS)
        self.pace = longest if is_followed else usual
        # Only a thread can be interrupted, but work that is surely brief is not worth one.
        is_little = grid.size == 1 or (
            is_kernel_alone(kernels) and grid.size * usual < _THREAD_SECONDS
        )
        is_bounded = not traits(job.outline.objective).iterates
        self.is_brief = is_little and is_bounded and grid.size * longest < _BLOCK_SECONDS

        self.tables, self.is_padded = tables_of(arrays, job.axes), kernels is None
        self.stages: dict[Any, Any]
        if kernels is not None:
            self.tables = kernels.readable(self.tables)
            self.placed = dict.fromkeys(self.workers, self.tables)
            self.stages = dict.fromkeys(self.workers, kernels)
            return
        self.placed = {
            device: [
                t if isinstance(t, float | np.generic) else jax.device_put(t, device)
                for t in self.tables
            ]
            for device in set(self.workers)
        }
        types = tuple(
            (a.shape, a.dtype, a.weak_type) for a in map(jax.typeof, self.placed[workers[0]])
        )
        sizes = self.capacity, size, dtype
        self.stages = programs_for(job, frozenset(self.placed), *sizes, (types, self.x64))

    def run(self, gaps: list[range]) -> Generator[range, None, None]:
        """Work through the gaps, and yield each block's rows once `ends` holds them."""
        self.pending, self.dealing = collections.deque(gaps), threading.Lock()
        if self.is_brief:
            yield from (self.work(0, gap) for gap in gaps)
            return
        done: queue.SimpleQueue[range | Exception] = queue.SimpleQueue()

        def keep_working(worker: int) -> None:
            try:
                while rows := self.deal(worker):
                    done.put(self.work(worker, rows))
            except Exception as error:
                done.put(error)

        threads = [
            threading.Thread(target=keep_working, args=(worker,), name="jaxgd")
            for worker in range(len(self.workers))
        ]
        try:
            left = sum(map(len, gaps))
            for thread in threads:
                thread.start()
            while left:
                # With a timeout, the wait can be interrupted on every system.
                with contextlib.suppress(queue.Empty):
                    if isinstance(rows := done.get(timeout=0.2), Exception):
                        raise rows
                    left -= len(rows)
                    yield rows
        finally:
            self.cancellation.set()

    def deal(self, worker: int) -> range:
        """The next block, or none. Its length changes no result, so it may follow the clock."""
        timely = max(_BLOCK_SECONDS / (self.pace or 1e-9), self.stages[self.workers[worker]].width)
        count = min(self.capacity, int(timely), math.ceil(self.grid.size / len(self.workers)))
        with self.dealing:
            if self.cancellation or not self.pending:
                return range(0)
            gap = self.pending.popleft()
            if len(gap) > count:
                self.pending.appendleft(gap[count:])
        return gap[:count]

    def work(self, worker: int, rows: range) -> range:
        device, began = self.workers[worker], time.perf_counter()
        stop = rows.start + self.capacity if self.is_padded else rows.stop
        numbers = rows.start + np.arange(stop - rows.start, dtype=np.int32).clip(max=len(rows) - 1)
        own = jax.tree.map(lambda table: table[rows.start : rows.stop], self.ends)
        # A thread does not inherit the caller's context.
        with jax.enable_x64(self.x64), np.errstate(over="ignore", invalid="ignore"):
            places, starts = self.grid.block(self.job, self.tables, self.starts, numbers, np)
            block = Block(self.placed[device], places, starts, np.int32(len(rows)))
            self.stages[device].settle(block, self.cancellation, own)
        self.pace = (time.perf_counter() - began) / len(rows)
        return rows
