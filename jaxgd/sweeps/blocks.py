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
from jaxgd.engine.backends import Compiled, is_kernel_alone
from jaxgd.engine.grid import Grid, tables_of
from jaxgd.engine.kernels import Kernels
from jaxgd.engine.programs import programs_for
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job
from jaxgd.kernel import Cancellation
from jaxgd.meshes import mesh_around
from jaxgd.problem.each import Varying
from jaxgd.problem.problem import traits
from jaxgd.sweeps.devices import Placement, connect, exchange, serial_blas, share_of, workers_on
from jaxgd.sweeps.stores import DeviceStore, HostStore
from jaxgd.trees import usual_promotion

_BLOCK_SECONDS = 0.25  # short enough for a lively progress bar and frequent checkpoints
_THREAD_SECONDS = 0.002  # less work than this is over before a second core could help
_USUAL_TICKS = 50


class Observer(Protocol):
    """Follows a sweep, on the caller's thread."""

    stores: bool  # it reads or writes whole ends, which must then lie in the host's memory

    def begin(self, ends: Ends, finished: np.ndarray) -> None:
        """One that `stores` may fill in rows of `ends`, and mark them in `finished`."""

    def add(self, rows: range, ends: Ends) -> None:
        """These rows have ended. `ends` begins with theirs."""

    def close(self) -> None: ...


def sweep(
    job: Job,
    grid: Grid,
    starts: Varying,
    arrays: list[Any],
    placement: Placement,
    kernels: Compiled,
    observers: Sequence[Observer] = (),
) -> Ends:
    """The ends of all runs in the grid's shape, in NumPy or on an accelerator. With no kernels, XLA
    runs them."""
    uses_xla, devices = not is_kernel_alone(kernels), placement.devices
    connect(devices)
    workers = workers_on(placement, uses_xla and traits(job.outline.objective).fans_out)
    blocks = _Blocks(job, grid, starts, arrays, placement, workers, kernels, observers)
    finished = np.zeros(grid.size, bool)
    with contextlib.ExitStack() as stack:
        for observer in observers:
            observer.begin(blocks.store.ends, finished)
            stack.callback(observer.close)
        if uses_xla and len(blocks.workers) > 1 and placement.platform == "cpu":
            stack.enter_context(serial_blas())
        share = share_of(jax.process_index(), devices, grid.size)
        for ended in stack.enter_context(contextlib.closing(blocks.run(_gaps(finished, share)))):
            for observer in observers:
                observer.add(*ended)
    exchange(blocks.store.ends, devices)
    return blocks.store.folded()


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
        placement: Placement,
        workers: list[Any],
        kernels: Compiled,
        observers: Sequence[Observer],
    ) -> None:
        self.job, self.grid, self.workers = job, grid, workers[: grid.size]
        self.x64, self.cancellation = jax.config.jax_enable_x64, Cancellation()  # type: ignore[attr-defined]
        size, dtype = starts.values.shape[-1], jax.dtypes.canonicalize_dtype(starts.values.dtype)
        share, platform = math.ceil(grid.size / len(workers)), placement.platform
        self.capacity = block_capacity(job, size, share, platform)
        self._guess_pace(size, arrays, platform, kernels, is_followed=bool(observers))

        shapes, tables = Ends.shapes(job, (grid.size,), size, dtype), tables_of(arrays, job.axes)
        self.store: HostStore | DeviceStore
        self.stages: dict[Any, Any]
        if isinstance(kernels, Kernels):
            self.store = HostStore(job, grid, starts, shapes, capacity=0)
            self.tables = dict.fromkeys(self.workers, kernels.readable(tables))
            self.stages = dict.fromkeys(self.workers, kernels)
            return
        if placement.keeps(shapes) and not any(observer.stores for observer in observers):
            values, *tables = _placed([starts.values, *tables], placement.home)
            self.store = DeviceStore(job, grid, Varying(values, starts.axes), self.capacity)
            self.tables = {workers[0]: tables}
        else:
            self.store = HostStore(job, grid, starts, shapes, self.capacity)
            self.tables = {device: _placed(tables, device) for device in set(self.workers)}
        types = [(a.shape, a.dtype, a.weak_type) for a in map(jax.typeof, self.tables[workers[0]])]
        is_free = isinstance(self.store, DeviceStore) and placement.home is None
        block = jax.ShapeDtypeStruct((self.capacity, size), dtype)
        self.stages = programs_for(
            job, frozenset(self.tables), platform, kernels, block, (*types, self.x64, is_free)
        )

    def _guess_pace(
        self, size: int, arrays: list[Any], platform: str, kernels: Compiled, is_followed: bool
    ) -> None:
        job, runs = self.job, self.grid.size
        tick = seconds_per_tick(job, size, platform)
        longest = tick * int(job.task(arrays).max_steps)
        usual = min(longest, tick * _USUAL_TICKS)
        self.pace = longest if is_followed else usual
        # Only a thread can be interrupted, but work that is surely brief is not worth one.
        is_little = runs == 1 or (is_kernel_alone(kernels) and runs * usual < _THREAD_SECONDS)
        is_bounded = not traits(job.outline.objective).iterates
        self.is_brief = is_little and is_bounded and runs * longest < _BLOCK_SECONDS
        self.is_brief &= isinstance(kernels, Kernels) or runs <= self.capacity

    def run(self, gaps: list[range]) -> Generator[tuple[range, Ends], None, None]:
        """Work through the gaps, and yield each block's rows and ends once the store has them."""
        self.pending, self.dealing = collections.deque(gaps), threading.Lock()
        self.round: list[int] = []
        if self.is_brief and not mesh_around():  # a thread has none
            yield from (self.work(0, gap) for gap in gaps)
            return
        done: queue.SimpleQueue[tuple[range, Ends] | Exception] = queue.SimpleQueue()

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
                    if isinstance(ended := done.get(timeout=0.2), Exception):
                        raise ended
                    left -= len(ended[0])
                    yield ended
        finally:
            self.cancellation.set()

    def deal(self, worker: int) -> range:
        """The next block, or none. Its length changes no result, so it may follow the clock.

        Blocks go in rounds of one length, so that the last round is shared evenly.
        """
        width, workers = self.stages[self.workers[worker]].width, len(self.workers)
        with self.dealing:
            if self.cancellation or not self.pending:
                return range(0)
            if not self.round:
                timely = int(max(_BLOCK_SECONDS / (self.pace or 1e-9), width))
                even = math.ceil(sum(map(len, self.pending)) / workers)
                self.round = [min(self.capacity, timely, even)] * workers
            gap, count = self.pending.popleft(), self.round.pop()
            if len(gap) > count:
                self.pending.appendleft(gap[count:])
        return gap[:count]

    def work(self, worker: int, rows: range) -> tuple[range, Ends]:
        device, began = self.workers[worker], time.perf_counter()
        # A thread does not inherit the caller's context.
        with jax.enable_x64(self.x64), jax.default_device(device), usual_promotion():
            stage, tables = self.stages[device], self.tables[device]
            ends = self.store.settle(stage, tables, rows, self.cancellation)
        self.pace = (time.perf_counter() - began) / len(rows)
        return rows, ends


def _placed(arrays: list[Any], device: Any) -> list[Any]:
    return [a if isinstance(a, float | np.generic) else jax.device_put(a, device) for a in arrays]
