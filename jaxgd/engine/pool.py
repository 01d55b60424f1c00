"""The lane pool: a queue of starts worked through a fixed number at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine import descent
from jaxgd.engine.lanes import across_lanes
from jaxgd.engine.task import Job, Record, Task
from jaxgd.methods.protocol import Method
from jaxgd.trees import PyTree


class Work(NamedTuple):
    """A block of starts, and which of them a stage is to take."""

    arrays: list[Array]  # the job's; one that varies has a single leading axis
    places: dict[tuple[int, ...], Array]  # for each way of varying, each start's place on that axis
    ledger: Record
    queue: Array  # rows of the ledger
    count: Array  # how many of them are meant


class Pool:
    """Lanes over one block of work. A width of 1 is a plain loop, with no lane axis."""

    def __init__(self, job: Job, work: Work, width: int, on_cpu: bool) -> None:
        self.job, self.work, self.width, self.on_cpu = job, work, width, on_cpu
        self.nowhere = len(work.queue)  # writes to this row are dropped
        self.offsets = jnp.int32(0) if width == 1 else jnp.arange(width, dtype=jnp.int32)

    def rows(self, positions: Array) -> tuple[Array, Array]:
        """The rows to read and to write. Lanes beyond the queue's end repeat its last start."""
        meant = positions < self.work.count
        rows = self.take(self.work.queue, jnp.clip(positions, 0, self.work.count - 1))
        return rows, jnp.where(meant, rows, self.nowhere)

    def take(self, table: Array, rows: Array) -> Array:
        taken = table.at[rows].get(mode="clip", wrap_negative_indices=False)
        return taken if self.width == 1 else jnp.moveaxis(taken, 0, -1)

    def put(self, table: Array, rows: Any, values: Array) -> Array:
        values = values if self.width == 1 else jnp.moveaxis(values, -1, 0)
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
            varying = iter(inputs[0])
            arrays = [
                next(varying) if axes else array
                for array, axes in zip(shared, self.job.axes, strict=True)
            ]
            return function(self.job.task(arrays), inputs[1])

        if self.width == 1:
            return one(self.work.arrays, (own, lanes))
        return across_lanes(one, self.work.arrays, (own, lanes), self.on_cpu)

    def visit(
        self, fields: tuple[str, ...], update: Callable[[list[Array], Record], dict[str, Array]]
    ) -> dict[str, Array]:
        """Update some fields of each queued record, a pool's width at a time."""

        def turn(number: Array, tables: dict[str, Array]) -> dict[str, Array]:
            rows, targets = self.rows(number * self.width + self.offsets)
            values = update(self.own_arrays(rows), self.records(rows))
            return {name: self.put(tables[name], targets, values[name]) for name in tables}

        tables = {name: getattr(self.work.ledger, name) for name in fields}
        turns = (self.work.count + self.width - 1) // self.width
        return lax.fori_loop(jnp.int32(0), turns, turn, tables)

    def descend(
        self, method_of: Callable[[Task], Method], ticks: int, history: Array | None
    ) -> tuple[dict[str, Array], Array | None]:
        """Run each queued start to its end. After every `ticks`, ended lanes take new starts."""

        def load(positions: Array) -> tuple[list[Array], descent.Run]:
            rows = self.rows(positions)[0]
            own = self.own_arrays(rows)
            begin = lambda task, record: descent.begin(task, method_of(task), record)  # noqa: E731
            return own, self.each(begin, own, self.records(rows))

        def advance(carry: Any) -> Any:
            positions, issued, own, runs, tables, history = carry
            targets = self.rows(positions)[1]

            def tick(carry: Any) -> Any:
                count, runs, history = carry
                runs = self.each(
                    lambda task, run: descent.tick(task, method_of(task), run), own, runs
                )
                if history is not None:
                    history = self.put(
                        history, (targets, runs.steps), self.each(descent.history_row, own, runs)
                    )
                return count + 1, runs, history

            def unfinished(carry: Any) -> Array:
                return carry[1].status == descent.RUNNING if self.width == 1 else carry[0] < ticks

            _, runs, history = lax.while_loop(unfinished, tick, (jnp.int32(0), runs, history))
            ended = runs.status != descent.RUNNING
            targets = jnp.where(ended, targets, self.nowhere)
            values = self.each(lambda _, run: descent.end(run), own, runs)
            tables = {name: self.put(tables[name], targets, values[name]) for name in tables}
            if self.width == 1:
                return issued, issued + 1, *load(issued), tables, history
            order = jnp.cumsum(ended, dtype=jnp.int32)
            positions = jnp.where(ended, issued + order - 1, positions)
            own, runs = jax.tree.map(
                lambda new, old: lax.select(jnp.broadcast_to(ended, old.shape), new, old),
                load(positions),
                (own, runs),
            )
            issued = jnp.minimum(issued + order[-1], self.work.count)
            return positions, issued, own, runs, tables, history

        fields = ("x", "reach", "steps", "evaluations", "status")
        tables = {name: getattr(self.work.ledger, name) for name in fields}
        carry = (self.offsets, jnp.int32(self.width), *load(self.offsets), tables, history)
        return lax.while_loop(lambda c: jnp.any(c[0] < self.work.count), advance, carry)[-2:]
