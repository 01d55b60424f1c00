"""The lane pool: a queue of starts worked through a fixed number at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine import descent
from jaxgd.engine.arrangement import Arrangement
from jaxgd.engine.batching.rows import Stored, store, with_rows_last
from jaxgd.engine.task import Job, Phase, Record, Task
from jaxgd.trees import PyTree


class Work(NamedTuple):
    """A block of starts, and which of them a stage is to take."""

    arrays: list[Array]  # the job's; one that varies has a single leading axis
    places: dict[tuple[int, ...], Array]  # for each way of varying, each start's place on that axis
    ledger: Record
    queue: Any  # rows of the ledger
    length: Any  # how many of them are meant
    cancelled: Any = None  # flags that the host may set while the stage runs


class Pool:
    """Lanes over one block of work. A width of 1 is a plain loop, with no lane axis."""

    def __init__(self, job: Job, work: Work, arrangement: Arrangement) -> None:
        self.job, self.work, self.arrangement = job, work, arrangement
        self.width = width = arrangement.width
        self.lanes_last = width > 1 and not arrangement.rows_last
        self.stored = [
            store(array) if arrangement.rows_last and not axes else Stored.plain(array)
            for array, axes in zip(work.arrays, job.axes, strict=True)
        ]
        self.nowhere = len(work.queue)  # writes to this row are dropped
        self.offsets = jnp.int32(0) if width == 1 else jnp.arange(width, dtype=jnp.int32)

    def rows(self, positions: Array) -> tuple[Array, Array]:
        """The rows to read and to write. Lanes beyond the queue's end repeat its last start."""
        meant = positions < self.work.length
        rows = self.take(self.work.queue, jnp.clip(positions, 0, self.work.length - 1))
        return rows, jnp.where(meant, rows, self.nowhere)

    def take(self, table: Array, rows: Array) -> Array:
        taken = table.at[rows].get(mode="clip", wrap_negative_indices=False)
        return jnp.moveaxis(taken, 0, -1) if self.lanes_last else taken

    def put(self, table: Array, rows: Any, values: Array) -> Array:
        if self.width == 1:
            return _overwrite(table, rows, values)
        values = jnp.moveaxis(values, -1, 0) if self.lanes_last else values
        return table.at[rows].set(values, mode="drop", wrap_negative_indices=False)

    def records(self, rows: Array) -> Record:
        return Record(*(self.take(table, rows) for table in self.work.ledger))

    def own_arrays(self, rows: Array) -> list[Array]:
        """Each lane's part of the arrays that vary."""
        return [
            self.take(array, self.take(self.work.places[axes], rows))
            for array, axes in zip(self.work.arrays, self.job.axes, strict=True)
            if axes
        ]

    def each(
        self, function: Callable[[Task, Any], PyTree], own: list[Array], lanes: PyTree
    ) -> PyTree:
        """`function(task, lane)` for every lane."""

        def one(shared: list[Array], inputs: Any) -> PyTree:
            arrays = self.job.together(self.job.apart(shared)[0], inputs[0])
            return function(self.job.task(arrays), inputs[1])

        run = functools.partial(one, self.work.arrays)
        if self.arrangement.on_cpu:
            run = functools.partial(with_rows_last, one, self.stored, self.work.length >= 0)
        axis = -1 if self.lanes_last else 0
        return (run if self.width == 1 else jax.vmap(run, axis, axis))((own, lanes))

    def where(self, chosen: Array, new: PyTree, old: PyTree) -> PyTree:
        if self.width == 1:  # a plain loop always takes the next start
            return new

        def pick(a: Array, b: Array) -> Array:
            lane_axis = b.ndim - 1 if self.lanes_last else 0
            return lax.select(lax.broadcast_in_dim(chosen, b.shape, (lane_axis,)), a, b)

        return jax.tree.map(pick, new, old)

    def repeat(
        self, goes_on: Callable[[Array, Any], Array], turn: Callable[[Any], Any], first: Any
    ) -> tuple[Array, Any]:
        """A `while_loop` that counts its turns, and ends early if the stage is cancelled."""

        def is_wanted(carry: tuple[Array, Any]) -> Array:
            if (flags := self.work.cancelled) is None:
                return goes_on(*carry)
            # Another flag each time, or XLA would read one once and for all.
            flag = lax.dynamic_index_in_dim(flags, carry[0] & (len(flags) - 1), keepdims=False)
            return goes_on(*carry) & (flag == 0)

        def counted(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            return carry[0] + 1, turn(carry[1])

        return lax.while_loop(is_wanted, counted, (jnp.int32(0), first))

    def visit(
        self, fields: tuple[str, ...], update: Callable[[list[Array], Record], dict[str, Array]]
    ) -> dict[str, Array]:
        """Update some fields of each queued record, a pool's width at a time."""

        def turn(number: Array, tables: dict[str, Array]) -> dict[str, Array]:
            rows, targets = self.rows(number * self.width + self.offsets)
            values = update(self.own_arrays(rows), self.records(rows))
            return {name: self.put(tables[name], targets, values[name]) for name in tables}

        tables = {name: getattr(self.work.ledger, name) for name in fields}
        turns = (self.work.length + self.width - 1) // self.width
        return lax.fori_loop(jnp.int32(0), turns, turn, tables)

    def descend(
        self, phase: Phase, history: Array | None, with_values: bool
    ) -> tuple[dict[str, Array], Array | None]:
        """Run each queued start to its end. Every few ticks, ended lanes take new starts."""

        ledger, size = self.work.ledger, self.work.ledger.x.shape[1]
        # Packed, since every table costs a gather and a scatter at each refill.
        packed = (
            jnp.column_stack(
                [ledger.x, ledger.reach, *(ledger.value, ledger.grad_norm) * with_values]
            ),
            jnp.stack([ledger.steps, ledger.evaluations, ledger.status], axis=1),
        )

        def begin(task: Task, row: tuple[Array, Array]) -> descent.Run:
            (x, reach), (steps, evaluations, _) = jnp.split(row[0][: 2 * size], 2), row[1]
            return descent.begin(task, task.method_for(phase), x, reach, steps, evaluations)

        def end(task: Task, run: descent.Run) -> tuple[Array, Array]:
            counts = jnp.stack([run.steps, run.evaluations, run.status])
            values = [descent.history_row(task, run)[size:]] if with_values else []
            return jnp.concatenate([descent.last_x(run), run.reach, *values]), counts

        @jax.jit  # traced once, for its shapes and for the loop
        def load(rows: Array) -> tuple[list[Array], descent.Run]:
            own = self.own_arrays(rows)
            return own, self.each(begin, own, tuple(self.take(table, rows) for table in packed))

        def refill_and_advance(carry: Any) -> Any:
            free, targets, issued, lanes, tables, history = carry
            order = jnp.int32(1) if self.width == 1 else jnp.cumsum(free, dtype=jnp.int32)
            rows, new_targets = self.rows(issued + order - 1)
            issued += order if self.width == 1 else order[-1]
            targets, (own, runs) = self.where(free, (new_targets, load(rows)), (targets, lanes))
            runs, history = self._advance(phase, own, runs, targets, history)
            free = (runs.status != descent.RUNNING) | (targets == self.nowhere)
            written = jnp.where(free, targets, self.nowhere)
            tables = tuple(map(self.put, tables, (written,) * 2, self.each(end, own, runs)))
            return (
                free,
                targets,
                jnp.minimum(issued, self.work.length),
                (own, runs),
                tables,
                history,
            )

        def unfinished(_: Array, carry: Any) -> Array:
            return (carry[2] < self.work.length) | ~jnp.all(carry[0])

        shapes = jax.eval_shape(load, self.offsets)
        lanes = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        carry = (self.offsets >= 0, self.offsets, jnp.int32(0), lanes, packed, history)
        (reals, counts), history = self.repeat(unfinished, refill_and_advance, carry)[1][-2:]
        changes = {"x": reals[:, :size], "reach": reals[:, size : 2 * size]}
        changes |= dict(zip(("value", "grad_norm"), reals[:, 2 * size :].T, strict=False))
        return changes | dict(
            zip(("steps", "evaluations", "status"), counts.T, strict=True)
        ), history

    def _advance(
        self,
        phase: Phase,
        own: list[Array],
        runs: descent.Run,
        targets: Array,
        history: Array | None,
    ) -> tuple[descent.Run, Array | None]:
        def tick(carry: Any) -> Any:
            runs, history = carry
            runs = self.each(lambda t, run: descent.tick(t, t.method_for(phase), run), own, runs)
            if history is not None:
                row = self.each(descent.history_row, own, runs)
                history = self.put(history, (targets, runs.steps), row)
            return runs, history

        def unfinished(count: Array, carry: Any) -> Array:
            if self.width == 1:
                return carry[0].status == descent.RUNNING
            return count < self.arrangement.ticks

        return self.repeat(unfinished, tick, (runs, history))[1]


def _overwrite(table: Array, row: Any, value: Array) -> Array:
    """`table.at[row].set(value, mode="drop")`. A row may be a tuple of indices."""
    indices = jax.tree.leaves(row)
    begins = [*indices, *[jnp.int32(0)] * value.ndim]
    shape = (*[1] * len(indices), *value.shape)
    old = lax.dynamic_slice(table, begins, shape, allow_negative_indices=False)
    new = jnp.where(indices[0] < len(table), value.astype(table.dtype).reshape(shape), old)
    return lax.dynamic_update_slice(table, new, begins, allow_negative_indices=False)
