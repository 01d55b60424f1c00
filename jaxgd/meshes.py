"""Arrays on a mesh. A run needs all of its data, so the engine knows nothing of meshes."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jaxgd.trees import PyTree, as_numpy, is_key, is_traced


def _first_mesh(meshes: Iterable[Any]) -> Any:
    """Inside a `shard_map` each device has its own arrays, so its mesh does not count."""
    return next((m for m in meshes if m.axis_types and AxisType.Manual not in m.axis_types), None)


def mesh_around(types: Iterable[Any] = ()) -> Any:
    """The mesh that is set, or that arrays of these types lie on, or None."""
    own = (each.sharding.mesh for each in types if hasattr(each, "sharding"))
    return _first_mesh([jax.sharding.get_abstract_mesh(), *own])


def off_mesh() -> contextlib.AbstractContextManager[None]:
    if mesh_around():
        return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))
    return contextlib.nullcontext()


def gathered(leaf: Any) -> Any:
    """The whole of an array: in NumPy, or under a trace on every device of its mesh."""
    mesh = isinstance(leaf, jax.Array) and _first_mesh([jax.typeof(leaf).sharding.mesh])
    if not mesh or (is_traced(leaf) and not mesh.explicit_axes):
        return leaf
    if is_traced(leaf):
        return jax.sharding.reshard(leaf, NamedSharding(mesh, PartitionSpec()))
    numbers: Any = as_numpy(leaf)
    if is_key(leaf):
        return jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(leaf))
    return numbers


def split_among(mesh: Any, function: Callable[..., PyTree], shared: PyTree, rows: Any) -> PyTree:
    """`function(shared, rows)` under a trace, with the rows split evenly among the devices."""
    whole, split = PartitionSpec(), PartitionSpec(mesh.axis_names)
    if mesh.explicit_axes:
        rows = jax.sharding.reshard(rows, NamedSharding(mesh, PartitionSpec(mesh.explicit_axes)))
    specs: Any = {"in_specs": (whole, split), "out_specs": split, "check_vma": False}
    return jax.tree.map(gathered, jax.shard_map(function, mesh=mesh, **specs)(shared, rows))
