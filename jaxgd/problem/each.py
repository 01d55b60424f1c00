"""Inputs that differ from one problem to the next."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.trees import PyTree, is_array, is_traced, map_nodes

PROBLEMS, STARTS = -2, -1
"""The last two axes of the grid of runs. Each enclosing `vmap` adds one in front."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Each:
    """Marks an input whose leading axis runs over problems.

    Use it in `args`, `bounds`, the starts or a method's numbers. All marked inputs share the
    axis, and the results of `multistart` then have shape `(problems, starts)`.

    >>> import jaxgd
    >>> runs = jaxgd.multistart(lambda x, c: (x - c) ** 2, [0.0, 9.0], args=(Each([1.0, 2.0]),))
    >>> runs.best.x.round(3).tolist()
    [1.0, 2.0]
    """

    values: PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class Varying:
    """One array whose leading axes run along the given axes of the grid."""

    values: Any
    axes: tuple[int, ...]


def is_each(node: Any) -> bool:
    return isinstance(node, Each)


def is_number_list(node: Any) -> bool:
    """Whether this is a list, nested or not, of plain numbers: it counts as one array."""

    def numeric(item: Any) -> bool:
        if isinstance(item, list | tuple):
            return all(map(numeric, item))
        scalar = isinstance(item, int | float) or (is_array(item) and item.ndim == 0)
        return scalar and not isinstance(item, bool)

    return isinstance(node, list) and len(node) > 0 and numeric(node)


def lists_as_arrays(tree: PyTree) -> PyTree:
    def convert(node: Any) -> Any:
        if is_number_list(node):
            return (jnp if is_traced(node) else np).asarray(node)
        return np.asarray(node) if hasattr(node, "__array__") and not is_array(node) else node

    return jax.tree.map(convert, tree, is_leaf=is_number_list)


def spread(tree: PyTree) -> PyTree:
    """Replace every `Each` by its contents, with each array in it marked as `Varying`."""

    def mark(leaf: Any) -> Any:
        if isinstance(leaf, float) or (is_array(leaf) and leaf.ndim == 0):
            raise ValueError("Each(...) needs a leading axis of problems, but holds a scalar.")
        return Varying(leaf, (PROBLEMS,)) if is_array(leaf) else leaf

    def open_up(each: Each) -> Any:
        contents = lists_as_arrays(each.values)
        if not any(map(is_array, jax.tree.leaves(contents))):
            raise ValueError("Each(...) needs an array with a leading axis of problems.")
        return jax.tree.map(mark, contents)

    return map_nodes(Each, open_up, tree)


def axes_of(leaf: Any) -> tuple[int, ...]:
    return leaf.axes if isinstance(leaf, Varying) else ()


def values_of(leaf: Any) -> Any:
    return leaf.values if isinstance(leaf, Varying) else leaf


def first_of(leaf: Any) -> Any:
    """What the first run sees of a leaf."""
    return leaf.values[(0,) * len(leaf.axes)] if isinstance(leaf, Varying) else leaf


def one_of(leaf: Any) -> Any:
    """What one run sees of a leaf, as a shape and dtype where it varies."""
    if not isinstance(leaf, Varying):
        return leaf
    dtype = jax.dtypes.canonicalize_dtype(leaf.values.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(leaf.values.shape[len(leaf.axes) :], dtype)


def count_problems(tree: PyTree) -> int | None:
    """The length of the axis that all marked inputs share, or None if nothing is marked."""
    marked = [leaf for leaf in jax.tree.leaves(tree) if PROBLEMS in axes_of(leaf)]
    lengths = sorted({len(leaf.values) for leaf in marked})
    if len(lengths) > 1:
        raise ValueError(f"All Each(...) inputs must have one leading length, but got {lengths}.")
    if lengths == [0]:
        raise ValueError("Each(...) holds no problems: its leading axis has length 0.")
    return lengths[0] if lengths else None
