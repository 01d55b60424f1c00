"""The engine under `jit` and `vmap`, as one JAX primitive.

Its batching rule adds an axis to the grid, so nested `vmap`s fold into one pool. Its lowering
knows the platform and the number of runs, and so chooses the back end and the pool.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import Mesh

from jaxgd.engine.backends import is_kernel_alone, kernels_for
from jaxgd.engine.grid import Grid, tables_of
from jaxgd.engine.kernels import Kernels
from jaxgd.engine.lanes import Block
from jaxgd.engine.pool import settle
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job
from jaxgd.engine.threads import Threads
from jaxgd.meshes import gathered, mesh_around, split_among
from jaxgd.problem.each import Varying
from jaxgd.sweeps.blocks import sweep
from jaxgd.sweeps.devices import Placement, pinned, place
from jaxgd.trees import is_key, usual_promotion

_solve = Primitive("jaxgd_solve")
_solve.multiple_results = True


def solve_traced(
    job: Job,
    grid: Grid,
    starts: Varying,
    arrays: list[Any],
    placement: Placement,
    backend: str | None,
) -> tuple[Ends, Any]:
    """The ends in the grid's shape, and whether the kernel ran each.

    Their derivatives are zero: `implicit` supplies them.
    """
    devices, platform, kernels = placement.devices, placement.platform, None
    if backend == "kernel":  # if it cannot run, say so now
        kernels = kernels_for(job, arrays, starts.values, platform, backend, grid.size)
    # A CPU's kernels have every core already, and the lowering shares out the runs on a mesh.
    has_mesh = mesh_around(map(jax.typeof, (starts.values, *arrays)))
    if len(devices) == 1 or isinstance(kernels, Kernels) or has_mesh:
        inputs = lax.stop_gradient([starts.values, *arrays])
        if placement.home is not None:
            inputs[0] = pinned(inputs[0], placement.home)
        options = {"job": job, "grid": grid, "start_axes": starts.axes, "backend": backend}
        *leaves, on_kernel = _solve.bind(*inputs, **options)
        shapes = Ends.shapes(job, (), starts.values.shape[-1], starts.values.dtype)
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves), on_kernel

    mesh = Mesh(np.array(devices), ("starts",))
    solve = functools.partial(_on_mesh, job, grid, starts.axes, mesh, platform, kernels)
    ends = jax.jit(solve)(*lax.stop_gradient((starts.values, arrays)))
    return ends, np.full(grid.shape, kernels is not None)


def _on_mesh(
    job: Job,
    grid: Grid,
    start_axes: Any,
    mesh: Any,
    platform: str,
    threads: Threads | None,
    starts: Array,
    arrays: list[Any],
) -> Ends:
    """Each device has all the arrays, and an even share of the runs."""

    def on_one_device(shared: Any, rows: Array) -> Ends:
        values = Varying(shared[0], start_axes)
        return _solve_rows(job, grid, values, shared[1], rows, platform, threads)

    rows = jnp.arange(-(-grid.size // mesh.size) * mesh.size, dtype=jnp.int32)
    ends = split_among(mesh, on_one_device, (starts, arrays), rows)
    return jax.tree.map(lambda rows: grid.fold(rows[: grid.size]), ends)


@usual_promotion()
def _solve_rows(
    job: Job,
    grid: Grid,
    starts: Varying,
    arrays: list[Any],
    rows: Array,
    platform: str,
    threads: Threads | None,
) -> Ends:
    tables = tables_of(arrays, job.axes)
    places, points = grid.block(job, tables, starts, rows, jnp)
    count = jnp.sum(rows < grid.size, dtype=jnp.int32)
    block = Block(tables, places, points, count)
    return settle(job, platform, block) if threads is None else threads.settle(block)


def _lowering(platform: str, context: Any, *inputs: Any, **options: Any) -> Any:
    # A call back into Python cannot be exported.
    module = context.module_context
    stands_alone = module.lowering_parameters.for_export or len(module.platforms) > 1
    if stands_alone:
        if options["backend"] == "kernel":
            raise ValueError('backend="kernel" cannot be exported. Leave backend=None for XLA.')
        options["backend"] = "xla"
    lowered = functools.partial(_lowered, platform=platform)
    return mlir.lower_fun(lowered)(context, *inputs, **options)


def _lowered(
    starts: Array,
    *arrays: Array,
    job: Job,
    grid: Grid,
    start_axes: Any,
    backend: Any,
    platform: str,
) -> list[Array]:
    kernels = kernels_for(job, list(arrays), starts, platform, backend, grid.size, is_compiled=True)
    if not isinstance(kernels, Kernels):
        if mesh := mesh_around(map(jax.typeof, (starts, *arrays))):
            ends = _on_mesh(job, grid, start_axes, mesh, platform, kernels, starts, list(arrays))
        else:
            rows, values = jnp.arange(grid.size, dtype=jnp.int32), Varying(starts, start_axes)
            ends = _solve_rows(job, grid, values, list(arrays), rows, platform, kernels)
            ends = jax.tree.map(grid.fold, ends)
        return [*jax.tree.leaves(ends), jnp.full(grid.shape, kernels is not None)]

    def on_host(_: Any, outputs: list[Any], *buffers: Any) -> None:
        # Copies, since a thread may outlive this call if it fails.
        starts, *arrays = (np.asarray(buffer).copy() for buffer in buffers)
        with jax.enable_x64(kernels.x64):
            ends = sweep(job, grid, Varying(starts, start_axes), arrays, cpu, kernels)
        for output, leaf in zip(outputs, jax.tree.leaves(ends), strict=True):
            np.asarray(output)[...] = leaf

    cpu = place((jax.local_devices(backend="cpu")[0],), [])
    shapes = jax.tree.leaves(Ends.shapes(job, grid.shape, starts.shape[-1], starts.dtype))
    plain = [jax.random.key_data(array) if is_key(array) else array for array in arrays]
    return [*buffer_callback(on_host, shapes)(starts, *plain), jnp.ones(grid.shape, bool)]


def _eager(
    starts: Array, *arrays: Array, job: Job, grid: Grid, start_axes: Any, backend: Any
) -> list[Array]:
    starts, *inputs = map(gathered, (starts, *arrays))
    placement = place(None, [starts, *inputs])
    kernels = kernels_for(job, inputs, starts, placement.platform, backend, grid.size)
    ends = sweep(job, grid, Varying(starts, start_axes), inputs, placement, kernels)
    on_kernel = np.full(grid.shape, is_kernel_alone(kernels))
    return jax.device_put([*jax.tree.leaves(ends), on_kernel], placement.home)


def _abstract(starts: Any, *arrays: Any, job: Job, grid: Grid, **_: Any) -> Any:
    shapes = jax.tree.leaves(Ends.shapes(job, grid.shape, starts.shape[-1], starts.dtype))
    shapes.append(jax.ShapeDtypeStruct(grid.shape, bool))
    effects = job.outline.objective.function.code.jaxpr.effects
    return [jax.core.ShapedArray(leaf.shape, leaf.dtype) for leaf in shapes], effects


def _batched(
    inputs: Any, batch_axes: Any, *, job: Job, grid: Grid, start_axes: Any, backend: Any
) -> Any:
    new_axis = -len(grid.shape) - 1
    moved, axes = [], []
    for array, batch_axis, own in zip(inputs, batch_axes, (start_axes, *job.axes), strict=True):
        if batch_axis is not None:
            array, own = jnp.moveaxis(array, batch_axis, 0), (new_axis, *own)
            length = len(array)
        moved.append(array)
        axes.append(own)
    job, grid = dataclasses.replace(job, axes=tuple(axes[1:])), Grid((length, *grid.shape))
    leaves = _solve.bind(*moved, job=job, grid=grid, start_axes=axes[0], backend=backend)
    return leaves, [0] * len(leaves)


_solve.def_impl(_eager)
_solve.def_effectful_abstract_eval(_abstract)
batching.primitive_batchers[_solve] = _batched
mlir.register_lowering(_solve, functools.partial(_lowering, "other"))
mlir.register_lowering(_solve, functools.partial(_lowering, "gpu"), "cuda")
mlir.register_lowering(_solve, functools.partial(_lowering, "cpu"), "cpu")
