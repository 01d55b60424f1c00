"""The grid of runs (enclosing vmaps, problems, starts), numbered as rows."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgd.engine.task import Job
from jaxgd.problem.each import Varying
from jaxgd.trees import PyTree

_ELEMENTS_AT_ONCE = 2**22

type Axes = tuple[tuple[int, ...], ...]  # for each array, the axes of the grid that it varies along
type Places = dict[tuple[int, ...], Any]  # for each way of varying, each run's place in its table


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
            if self.shape[axis] == self.size:  # the usual case, and division is slow
                return rows
            stride = others if axis == -1 else math.prod(self.shape[axis + 1 : -1])
            place = place * self.shape[axis] + rows // stride % self.shape[axis]
        return place

    def places(self, rows: Any, axes: Axes) -> Places:
        return {own: self.place(rows, own) for own in sorted(set(axes)) if own}

    def block(
        self, job: Job, tables: list[Any], starts: Varying, rows: Any, xp: Any
    ) -> tuple[Places, Any]:
        """The places of some rows, and their clipped starts. Crossed bounds give NaN."""
        places = self.places(rows, job.axes)
        table = starts.values.reshape(-1, starts.values.shape[-1])
        points = table.take(self.place(rows, starts.axes), 0, mode="clip")
        points = xp.asarray(points, jax.dtypes.canonicalize_dtype(points.dtype))
        numbers: Any = job.task(list(range(len(tables)))).bounds
        if numbers is None:
            return places, points
        sides = [xp.asarray(tables[n]) for n in numbers]
        lower, upper = pick(sides, tuple(job.axes[n] for n in numbers), places)
        clipped = xp.where(lower <= upper, xp.clip(points, lower, upper), xp.nan)
        return places, clipped.astype(points.dtype)

    def fold(self, rows: Any) -> Any:
        """An array with one row for each run, in the grid's shape."""
        rank = len(self.shape)
        folded = rows.reshape(self.shape[-1], *self.shape[:-1], *rows.shape[1:])
        return folded.transpose(*range(1, rank), 0, *range(rank, folded.ndim))

    def map(
        self,
        function: Callable[..., PyTree],
        arrays: list[Any],
        axes: Axes,
        elements: int,
    ) -> PyTree:
        """`function(arrays of one run)` over the grid, in batches that fit when each run takes
        so many `elements`. It can be differentiated."""
        tables = tables_of(arrays, axes)

        def one(row: jax.Array) -> PyTree:
            return function(pick(tables, axes, self.places(row, axes)))

        rows = jnp.arange(self.size, dtype=jnp.int32)
        at_once = _ELEMENTS_AT_ONCE // max(elements, 1)
        if self.size == 1:
            return jax.tree.map(lambda leaf: self.fold(jnp.asarray(leaf)[None]), one(rows[0]))
        batch = min(at_once, self.size) if at_once > 1 else None
        return jax.tree.map(self.fold, lax.map(one, rows, batch_size=batch))


def tables_of(arrays: list[Any], axes: Axes) -> list[Any]:
    """The arrays, with the axes that each varies along merged into one."""
    return [
        array.reshape(math.prod(array.shape[:rank]), *array.shape[rank:]) if rank > 1 else array
        for array, rank in zip(arrays, map(len, axes), strict=True)
    ]


def pick(tables: list[Any], axes: Axes, places: Places) -> list[Any]:
    """The arrays of the runs at these places."""
    return [table[places[own]] if own else table for table, own in zip(tables, axes, strict=True)]
