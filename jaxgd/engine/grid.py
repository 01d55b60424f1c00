"""The grid of runs (enclosing vmaps, problems, starts), numbered as rows."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxgd.engine.task import Job, Record
from jaxgd.trees import PyTree

_ELEMENTS_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True)
class Grid:
    """Rows count with the starts slowest, so that appending starts appends rows."""

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def place(self, rows: Any, axes: tuple[int, ...]) -> Any:
        """Where each row's entry lies in an array whose leading `axes` were merged into one."""
        others = math.prod(self.shape[:-1])
        place = rows * 0
        for axis in axes:
            stride = others if axis == -1 else math.prod(self.shape[axis + 1 : -1])
            place = place * self.shape[axis] + rows // stride % self.shape[axis]
        return place

    def places(self, rows: Any, job: Job) -> dict[tuple[int, ...], Any]:
        return {axes: self.place(rows, axes) for axes in sorted(set(job.axes)) if axes}

    def fold(self, rows: Any) -> Any:
        """An array with one row for each run, in the grid's shape."""
        rank = len(self.shape)
        folded = rows.reshape(self.shape[-1], *self.shape[:-1], *rows.shape[1:])
        return folded.transpose(*range(1, rank), 0, *range(rank, folded.ndim))

    def map(
        self,
        function: Callable[..., PyTree],
        arrays: list[Any],
        axes: tuple[tuple[int, ...], ...],
        elements: int,
    ) -> PyTree:
        """`function(arrays of one run)` over the grid, in batches that fit when each run takes
        so many `elements`. It can be differentiated."""
        tables = [merge_axes(array, own) for array, own in zip(arrays, axes, strict=True)]

        def one(row: jax.Array) -> PyTree:
            pairs = zip(tables, axes, strict=True)
            return function([table[self.place(row, own)] if own else table for table, own in pairs])

        rows = jnp.arange(self.size, dtype=jnp.int32)
        at_once = _ELEMENTS_AT_ONCE // max(elements, 1)
        if self.size == 1:
            return jax.tree.map(lambda leaf: self.fold(jnp.asarray(leaf)[None]), one(rows[0]))
        batch = min(at_once, self.size) if at_once > 1 else None
        return jax.tree.map(self.fold, lax.map(one, rows, batch_size=batch))


def merge_axes(array: Any, axes: tuple[int, ...]) -> Any:
    rank = len(axes)
    return array.reshape(math.prod(array.shape[:rank]), *array.shape[rank:]) if rank > 1 else array


def clipped_starts(
    job: Job, tables: list[Any], places: dict[Any, Any], starts: Any, xp: Any
) -> Any:
    """The starts within their bounds. Bounds that are crossed under a trace give NaN."""
    numbers: Any = job.task(list(range(len(tables)))).bounds
    if numbers is None:
        return starts
    lower, upper = (
        xp.asarray(tables[n])[places[job.axes[n]] if job.axes[n] else ...] for n in numbers
    )
    return xp.where(lower <= upper, xp.clip(starts, lower, upper), xp.nan).astype(starts.dtype)


class Ends(NamedTuple):
    """What the engine returns for each run. The value is that of the function minimised."""

    x: Any
    value: Any
    grad_norm: Any
    status: Any
    steps: Any
    evaluations: Any
    accuracy: Any
    value_accuracy: Any
    degenerate: Any
    singular: Any
    history: Any  # for each step a row of x, value and grad_norm; or None

    @staticmethod
    def of(ledger: Record, history: Any, xp: Any) -> "Ends":
        if history is not None:
            rows = xp.minimum(
                xp.arange(history.shape[1], dtype=xp.int32)[None], xp.asarray(ledger.steps)[:, None]
            )
            rows += xp.arange(len(rows), dtype=xp.int32)[:, None] * history.shape[1]
            history = xp.asarray(history).reshape(-1, history.shape[2]).take(rows, axis=0)
        return Ends._make(
            [*(xp.asarray(getattr(ledger, name)) for name in Ends._fields[:-1]), history]
        )

    @staticmethod
    def shapes(job: Job, leading: tuple[int, ...], size: int, dtype: Any) -> "Ends":
        def leaf(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*leading, *shape), dtype)

        vector, real, whole, flag = leaf(dtype, size), leaf(dtype), leaf(jnp.int32), leaf(bool)
        history = leaf(dtype, job.history, size + 2) if job.history else None
        return Ends(vector, real, real, whole, whole, whole, vector, real, flag, flag, history)
