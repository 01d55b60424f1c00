"""The user's pytree `x` as one flat vector, and back."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.problem.each import (
    PROBLEMS,
    STARTS,
    Varying,
    axes_of,
    lists_as_arrays,
    spread,
    values_of,
)
from jaxgd.trees import (
    PyTree,
    Skeleton,
    is_array,
    is_narrowed,
    is_on_accelerator,
    namespace,
    partition,
)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each variable of `x` lies in the flat vector."""

    skeleton: Skeleton
    is_variable: tuple[bool, ...]  # for each hole in the skeleton; the others are carried arrays
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype, ...]
    narrowed: bool = dataclasses.field(compare=False)  # float64 was given while x64 is off

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def dtype(self) -> np.dtype:
        """The widest dtype among the variables. Half precision cannot hold a step's sums."""
        return np.dtype(np.float64 if np.float64 in self.dtypes else np.float32)

    def split(self, flat: Any) -> list[Any]:
        """The variables in `flat`, which may have leading axes."""
        variables, end = [], 0
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            begin, end = end, end + math.prod(shape)
            piece = flat if end - begin == self.size else flat[..., begin:end]
            if piece.shape[flat.ndim - 1 :] != shape:
                piece = piece.reshape(flat.shape[:-1] + shape)
            variables.append(piece if piece.dtype == dtype else piece.astype(dtype))
        return variables

    def join(self, variables: list[Any], leading: tuple[int, ...] = (), xp: Any = None) -> Any:
        xp = xp or namespace(variables)
        pieces = [
            xp.asarray(variable).reshape(*leading, math.prod(shape))
            for variable, shape in zip(variables, self.shapes, strict=True)
        ]
        if len(pieces) == 1 and jax.dtypes.canonicalize_dtype(pieces[0].dtype) == self.dtype:
            return pieces[0]  # not copied, since it may be a memory map
        return xp.concatenate([piece.astype(self.dtype) for piece in pieces], axis=-1)

    def assemble(self, variables: list[Any], carried: list[Any] | None = None) -> PyTree:
        """The pytree. Without `carried`, every leaf that is not a variable becomes None."""
        skeleton = self.skeleton
        if carried is None:
            blank = tuple(leaf if leaf is ... else None for leaf in skeleton.rest)
            skeleton, carried = Skeleton(skeleton.structure, blank), [None] * len(self.is_variable)
        moving, fixed = iter(variables), iter(carried)
        return skeleton.fill(next(moving if flag else fixed) for flag in self.is_variable)

    def name_of(self, place: int) -> str:
        """How the user would write one entry of the flat vector, such as `x['rate'][2]`."""
        whole = dataclasses.replace(self, dtypes=(np.dtype(int),) * len(self.dtypes))
        numbered = self.assemble(whole.split(np.arange(self.size)))
        path, places = next(
            pair for pair in jax.tree.leaves_with_path(numbered) if place in pair[1]
        )
        index = ", ".join(map(str, np.argwhere(places == place)[0]))
        return f"x{jax.tree_util.keystr(path)}" + f"[{index}]" * bool(index)

    def variables(self, tree: PyTree) -> list[Any]:
        """The variables of a pytree that has this layout."""
        leaves = self.skeleton.structure.flatten_up_to(tree)
        holes = [leaf for leaf, rest in zip(leaves, self.skeleton.rest, strict=True) if rest is ...]
        return [leaf for leaf, flag in zip(holes, self.is_variable, strict=True) if flag]


def read_starts(tree: PyTree, many: bool) -> tuple[Layout, Varying, list[Any]]:
    """The layout of one start, all starts as flat vectors, and the arrays that pass through."""
    # Lists have no dtype of their own to lose.
    given = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray)]
    tree = lists_as_arrays(spread(tree))
    paths, leaves = zip(*jax.tree.leaves_with_path(tree) or [((), None)], strict=True)
    has_floats = any(_is_float_array(values_of(leaf)) for leaf in leaves)
    flags = [
        _is_variable(values_of(leaf), has_floats and _is_in_a_model(tree, path), many)
        for path, leaf in zip(paths, leaves, strict=True)
    ]
    if not any(flags):
        raise ValueError("The start has nothing to optimise. Give numbers or floating arrays.")
    holes = [flag or is_array(values_of(leaf)) for flag, leaf in zip(flags, leaves, strict=True)]
    pending = iter(holes)
    taken, skeleton = partition(tree, lambda _: next(pending))
    is_variable = tuple(flag for flag, hole in zip(flags, holes, strict=True) if hole)

    chosen = [leaf for leaf, flag in zip(taken, is_variable, strict=True) if flag]
    if len({axes_of(leaf) for leaf in chosen}) > 1:
        raise ValueError("Each(...) marks only a part of the starts. Put it around all of them.")
    axes = (PROBLEMS,) * bool(axes_of(chosen[0])) + (STARTS,) * many
    variables = [values_of(leaf) for leaf in chosen]
    leading = _leading_shape(variables, len(axes))
    layout = Layout(
        skeleton,
        is_variable,
        shapes=tuple(np.shape(variable)[len(axes) :] for variable in variables),
        dtypes=tuple(map(_float_dtype, variables)),
        narrowed=any(is_narrowed(leaf) for leaf in given),
    )
    if layout.size == 0:
        raise ValueError("The start has nothing to optimise: its arrays are empty.")

    def carry(leaf: Any) -> Any:
        values = values_of(leaf)
        return Varying(values, axes) if axes and values.shape[: len(axes)] == leading else leaf

    carried = [carry(leaf) for leaf, flag in zip(taken, is_variable, strict=True) if not flag]
    xp = jnp if any(map(is_on_accelerator, variables)) else None
    return layout, Varying(layout.join(variables, leading, xp), axes), carried


def _is_float_array(leaf: Any) -> bool:
    return is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _float_dtype(variable: Any) -> np.dtype:
    return np.dtype(
        jax.dtypes.canonicalize_dtype(variable.dtype if _is_float_array(variable) else float)
    )


def _is_in_a_model(tree: PyTree, path: tuple[Any, ...]) -> bool:
    """Whether a leaf sits in a class of the user's, such as an equinox module."""
    for key in path:
        if not isinstance(tree, dict | list | tuple):
            return True
        name = getattr(key, "name", None)
        tree = getattr(tree, name) if name else tree[key.key if hasattr(key, "key") else key.idx]
    return False


def _is_variable(leaf: Any, in_model: bool, many: bool) -> bool:
    """In a model, integers are sizes or counters, and a lone float among many starts a setting."""
    if isinstance(leaf, complex) or (
        is_array(leaf) and jnp.issubdtype(leaf.dtype, np.complexfloating)
    ):
        raise TypeError(
            "The start is complex. Optimise its real and imaginary parts as two arrays."
        )
    if not is_array(leaf):
        if isinstance(leaf, float):
            return not (in_model and many)
        return isinstance(leaf, int) and not isinstance(leaf, bool) and not in_model
    is_raw_key = leaf.dtype == np.uint32 and leaf.shape[-1:] == (2,)
    is_integer = jnp.issubdtype(leaf.dtype, jnp.integer) and not is_raw_key
    return _is_float_array(leaf) or (is_integer and not in_model)


def _leading_shape(variables: list[Any], rank: int) -> tuple[int, ...]:
    shapes = [np.shape(variable) for variable in variables]
    if any(len(shape) < rank for shape in shapes):
        raise ValueError(
            f"Every leaf of the starts needs {rank} leading axis or axes (one of starts, and one "
            f"of problems under Each), but the shapes are {shapes}. For one start use minimize."
        )
    if len({shape[:rank] for shape in shapes}) > 1:
        raise ValueError(
            f"The leaves of the starts differ in their leading axis: the shapes are {shapes}. "
            "Give every leaf one row for each start."
        )
    if 0 in shapes[0][:rank]:
        raise ValueError("There are no starts: the leading axis has length 0.")
    return shapes[0][:rank]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Points:
    """Values of `x` with any leading axes. Only its arrays are leaves, so it can leave a `jit`."""

    layout: Layout = dataclasses.field(metadata={"static": True})
    variables: list[Any]
    carried: list[Any]

    @property
    def tree(self) -> PyTree:
        return self.layout.assemble(self.variables, self.carried)

    def flat(self) -> Any:
        first = self.variables[0]
        return self.layout.join(
            self.variables, first.shape[: first.ndim - len(self.layout.shapes[0])]
        )
