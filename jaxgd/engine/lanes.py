"""Lanes over a block of starts, for XLA: reading and writing rows, and running code on each."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.arrangement import Arrangement
from jaxgd.engine.batching.rows import Stored, store, with_rows_last
from jaxgd.engine.task import Job
from jaxgd.trees import PyTree, only_if


class Block(NamedTuple):
    arrays: list[Any]  # the job's; one that varies has a single leading axis
    places: dict[tuple[int, ...], Any]  # for each way of varying, each start's place on that axis
    starts: Any
    count: Any  # how many of them are meant
    cancelled: Any = None  # flags that the host may set while the block runs

    def apart(self, job: Job) -> tuple[list[Any], list[tuple[Any, Any]]]:
        """The arrays that all starts share, and each other one with the starts' places in it."""
        shared, own = job.apart(self.arrays)
        return shared, list(zip(own, (self.places[axes] for axes in job.axes if axes), strict=True))


class Lanes:
    """A width of 1 is a plain loop, with no lane axis."""

    def __init__(self, job: Job, block: Block, arrangement: Arrangement) -> None:
        self.job, self.block, self.arrangement = job, block, arrangement
        self.width = width = arrangement.width
        self.lanes_last = width > 1 and not arrangement.rows_last
        self.stored = [
            store(array) if arrangement.rows_last and not axes else Stored.plain(array)
            for array, axes in zip(block.arrays, job.axes, strict=True)
        ]
        self.nowhere = len(block.starts)  # writes to this row are dropped
        self.offsets = jnp.int32(0) if width == 1 else jnp.arange(width, dtype=jnp.int32)

    def rows(self, positions: Array) -> tuple[Array, Array]:
        """The rows to read and to write. Lanes beyond the block's end repeat its last start."""
        meant = positions < self.block.count
        return jnp.minimum(positions, self.block.count - 1), jnp.where(
            meant, positions, self.nowhere
        )

    def take(self, tables: PyTree, rows: Array) -> PyTree:
        def take(table: Array) -> Array:
            taken = table.at[rows].get(mode="clip", wrap_negative_indices=False)
            return jnp.moveaxis(taken, 0, -1) if self.lanes_last else taken

        return jax.tree.map(take, tables)

    def put(self, tables: PyTree, rows: Any, values: PyTree) -> PyTree:
        def put(table: Array, values: Array) -> Array:
            if self.width == 1:
                return _overwrite(table, rows, values)
            values = jnp.moveaxis(values, -1, 0) if self.lanes_last else values
            # Only rows that are dropped repeat. Unless told so, a deterministic GPU writes in turn.
            options: Any = {"unique_indices": True, "wrap_negative_indices": False}
            return table.at[rows].set(values, mode="drop", **options)

        return jax.tree.map(put, tables, values)

    def own_arrays(self, rows: Array) -> list[Array]:
        """Each lane's part of the arrays that vary."""
        own = self.block.apart(self.job)[1]
        return [self.take(array, self.take(places, rows)) for array, places in own]

    def each(
        self,
        function: Callable[..., PyTree],
        own: list[Array],
        *lanes: PyTree,
        reads_f: bool = False,
    ) -> PyTree:
        """`function(task, *lanes)` for every lane. If it `reads_f`, its rows go last."""

        def one(shared: list[Array], inputs: Any) -> PyTree:
            arrays = self.job.together(self.job.apart(shared)[0], inputs[0])
            return function(self.job.task(arrays), *inputs[1])

        run = functools.partial(one, self.block.arrays)
        if self.arrangement.on_cpu and reads_f:
            run = functools.partial(with_rows_last, one, self.stored, self.block.count >= 0)
        axis = -1 if self.lanes_last else 0
        return (run if self.width == 1 else jax.vmap(run, axis, axis))((own, lanes))

    def where(self, chosen: Array, new: PyTree, old: PyTree) -> PyTree:
        def pick(a: Array, b: Array) -> Array:
            if a is b:
                return a
            axes = () if self.width == 1 else (b.ndim - 1 if self.lanes_last else 0,)
            return lax.select(lax.broadcast_in_dim(chosen, b.shape, axes), a.astype(b.dtype), b)

        return jax.tree.map(pick, new, old)

    def update(self, chosen: Array, change: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
        """`change(state)` in the chosen lanes. If there are none, it does not run."""
        if self.width == 1:
            return only_if(chosen, change, state)
        return only_if(jnp.any(chosen), lambda old: self.where(chosen, change(old), old), state)

    def repeat(
        self, goes_on: Callable[[Array, Any], Array], turn: Callable[..., Any], first: Any
    ) -> Any:
        """A `while_loop` whose test and turn get the count of turns. It ends if cancelled."""

        def is_wanted(carry: tuple[Array, Any]) -> Array:
            if (flags := self.block.cancelled) is None:
                return goes_on(*carry)
            # Another flag each time, or XLA would read one once and for all.
            flag = lax.dynamic_index_in_dim(flags, carry[0] & (len(flags) - 1), keepdims=False)
            return goes_on(*carry) & (flag == 0)

        def counted(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            return carry[0] + 1, turn(*carry)

        return lax.while_loop(is_wanted, counted, (jnp.int32(0), first))[1]


def _overwrite(table: Array, row: Any, value: Array) -> Array:
    """`table.at[row].set(value, mode="drop")`. A row may be a tuple of indices."""
    indices = jax.tree.leaves(row)
    begins = [*indices, *[jnp.int32(0)] * value.ndim]
    shape = (*[1] * len(indices), *value.shape)
    old = lax.dynamic_slice(table, begins, shape, allow_negative_indices=False)
    new = jnp.where(indices[0] < len(table), value.astype(table.dtype).reshape(shape), old)
    return lax.dynamic_update_slice(table, new, begins, allow_negative_indices=False)
