"""The engine under `jit` and `vmap`, as one JAX primitive.

Its batching rule adds an axis to the grid, so nested `vmap`s fold into one pool. Its lowering
knows the platform, so the pool suits the device that the work is compiled for.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxgd.engine.devices import Devices, sharded
from jaxgd.engine.grid import Grid, tables_of
from jaxgd.engine.ledger import Ends
from jaxgd.engine.settling import settle
from jaxgd.engine.sweep import sweep
from jaxgd.engine.task import Job
from jaxgd.problem.each import Varying
from jaxgd.trees import usual_promotion

_solve = Primitive("jaxgd_solve")
_solve.multiple_results = True


def solve_traced(
    job: Job, grid: Grid, starts: Varying, arrays: list[Any], devices: Devices | None
) -> Ends:
    """The ends, in the grid's shape. Their derivatives are zero: `implicit` supplies them."""
    if devices is None or len(devices) == 1:
        return _bind(job, grid, starts, arrays)

    def on_one_device(shared: Any, rows: Array) -> Ends:
        return _solve_rows(
            job, grid, Varying(shared[0], starts.axes), shared[1], rows, devices[0].platform
        )

    padded = -(-grid.size // len(devices)) * len(devices)
    inputs = lax.stop_gradient((starts.values, arrays))
    ends = jax.jit(sharded(on_one_device, devices))(inputs, jnp.arange(padded, dtype=jnp.int32))
    return jax.tree.map(lambda rows: grid.fold(rows[: grid.size]), ends)


def _bind(job: Job, grid: Grid, starts: Varying, arrays: list[Any]) -> Ends:
    inputs = lax.stop_gradient([starts.values, *arrays])
    leaves = _solve.bind(*inputs, job=job, grid=grid, start_axes=starts.axes)
    return Ends._make([*leaves, None][: len(Ends._fields)])


@usual_promotion()
def _solve_rows(
    job: Job, grid: Grid, starts: Varying, arrays: list[Any], rows: Array, platform: str
) -> Ends:
    tables = tables_of(arrays, job.axes)
    places, points = grid.block(job, tables, starts, rows, jnp)
    return Ends.of(*settle(job, platform, tables, places, points, rows < grid.size), jnp)


def _lowered(
    starts: Array, *arrays: Array, job: Job, grid: Grid, start_axes: Any, platform: str
) -> list[Array]:
    rows = jnp.arange(grid.size, dtype=jnp.int32)
    ends = _solve_rows(job, grid, Varying(starts, start_axes), list(arrays), rows, platform)
    return [grid.fold(leaf) for leaf in jax.tree.leaves(ends)]


def _eager(starts: Array, *arrays: Array, job: Job, grid: Grid, start_axes: Any) -> list[Array]:
    return jax.device_put(
        jax.tree.leaves(sweep(job, grid, Varying(starts, start_axes), list(arrays)))
    )


def _abstract(starts: Any, *arrays: Any, job: Job, grid: Grid, start_axes: Any) -> Any:
    shapes = jax.tree.leaves(Ends.shapes(job, grid.shape, starts.shape[-1], starts.dtype))
    effects = job.outline.objective.function.code.jaxpr.effects
    return [jax.core.ShapedArray(leaf.shape, leaf.dtype) for leaf in shapes], effects


def _batched(inputs: Any, batch_axes: Any, *, job: Job, grid: Grid, start_axes: Any) -> Any:
    new_axis = -len(grid.shape) - 1
    moved, axes = [], []
    for array, batch_axis, own in zip(inputs, batch_axes, (start_axes, *job.axes), strict=True):
        if batch_axis is not None:
            array, own = jnp.moveaxis(array, batch_axis, 0), (new_axis, *own)
            length = len(array)
        moved.append(array)
        axes.append(own)
    wider = dataclasses.replace(job, axes=tuple(axes[1:]))
    leaves = _solve.bind(*moved, job=wider, grid=Grid((length, *grid.shape)), start_axes=axes[0])
    return leaves, [0] * len(leaves)


_solve.def_impl(_eager)
_solve.def_effectful_abstract_eval(_abstract)
batching.primitive_batchers[_solve] = _batched
mlir.register_lowering(_solve, mlir.lower_fun(functools.partial(_lowered, platform="gpu")))
mlir.register_lowering(_solve, mlir.lower_fun(functools.partial(_lowered, platform="cpu")), "cpu")
