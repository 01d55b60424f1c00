"""Where the starts and ends of an eager run lie: in the host's memory, or on one accelerator."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.compiling import bounded_jit
from jaxgd.engine.grid import Grid
from jaxgd.engine.lanes import Block
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job
from jaxgd.kernel import Cancellation
from jaxgd.problem.each import Varying
from jaxgd.trees import aligned_empty


class HostStore:
    """Threads may share it.

    Args:
        capacity: the length that blocks are padded to, if they are.
    """

    def __init__(self, job: Job, grid: Grid, starts: Varying, shapes: Ends, capacity: int) -> None:
        self.job, self.grid, self.capacity = job, grid, capacity
        self.starts = Varying(np.asarray(starts.values).reshape(-1, shapes.x.shape[1]), starts.axes)
        self.ends = aligned_empty(shapes)

    def settle(
        self, stage: Any, tables: list[Any], rows: range, cancellation: Cancellation
    ) -> Ends:
        """Run a block and keep its ends. They are returned too, perhaps with padding."""
        length = self.capacity or len(rows)
        numbers = rows.start + np.arange(length, dtype=np.int32).clip(max=len(rows) - 1)
        own = jax.tree.map(lambda table: table[rows.start : rows.stop], self.ends)
        with np.errstate(over="ignore", invalid="ignore"):
            places, starts = self.grid.block(self.job, tables, self.starts, numbers, np)
            stage.settle(Block(tables, places, starts, np.int32(len(rows))), cancellation, own)
        return own

    def folded(self) -> Ends:
        return jax.tree.map(self.grid.fold, self.ends)


class DeviceStore:
    """The same for one thread and a `Program`, with nothing copied to the host."""

    def __init__(self, job: Job, grid: Grid, starts: Varying, capacity: int) -> None:
        self.job, self.grid, self.starts, self.capacity = job, grid, starts, capacity
        self.ends: Any = None

    def settle(
        self, stage: Any, tables: list[Any], rows: range, cancellation: Cancellation
    ) -> Ends:
        span = np.array([rows.start, len(rows)], np.int32)
        static = self.job, self.grid, self.starts.axes, self.capacity
        cut = _cut(*static, tables, self.starts.values, span)
        part = stage.run(Block(tables, *cut), cancellation)
        if len(rows) == self.grid.size:
            self.ends = part
        else:
            self.ends = _put(self.ends or _blank(self.grid.size, part), part, span)
        return jax.block_until_ready(part)  # so that the caller knows the pace

    def folded(self) -> Ends:
        return _folded(self.grid, self.ends)


@bounded_jit(static=4)
def _cut(
    job: Job, grid: Grid, axes: Any, capacity: int, tables: list[Any], starts: Array, span: Array
) -> tuple[Any, Array, Array]:
    numbers = span[0] + jnp.minimum(jnp.arange(capacity, dtype=jnp.int32), span[1] - 1)
    return *grid.block(job, tables, Varying(starts, axes), numbers, jnp), span[1]


@bounded_jit(static=1)
def _blank(length: int, part: Ends) -> Ends:
    return jax.tree.map(lambda rows: jnp.broadcast_to(rows[0], (length, *rows.shape[1:])), part)


@functools.partial(jax.jit, donate_argnums=0)
def _put(ends: Ends, part: Ends, span: Array) -> Ends:
    offsets = jnp.arange(len(part.x), dtype=jnp.int32)
    places = offsets + jnp.where(offsets < span[1], span[0], len(ends.x))
    options: Any = {"mode": "drop", "unique_indices": True, "indices_are_sorted": True}
    return jax.tree.map(lambda table, rows: table.at[places].set(rows, **options), ends, part)


@bounded_jit(static=1)
def _folded(grid: Grid, ends: Ends) -> Ends:
    return jax.tree.map(lambda table: grid.fold(table[: grid.size]), ends)
