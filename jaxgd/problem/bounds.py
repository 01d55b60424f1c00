"""Reading `bounds=(lower, upper)` as two flat vectors."""

from typing import Any

import jax
import numpy as np

from jaxgd.problem.each import PROBLEMS, Varying, count_problems, lists_as_arrays, spread, values_of
from jaxgd.problem.layout import Layout
from jaxgd.trees import PyTree, is_traced, namespace


def read_bounds(bounds: PyTree, layout: Layout) -> tuple[Any, Any] | None:
    """The lower and upper side, each a flat vector or a `Varying` of them."""
    if bounds is None:
        return None
    x_is_tuple = issubclass((layout.skeleton.structure.node_data() or (object,))[0], tuple)
    lower, upper = sides_of(spread(bounds), x_is_tuple)
    count_problems((lower, upper))
    sides = flatten_side(lower, -np.inf, layout), flatten_side(upper, np.inf, layout)
    low, high = map(values_of, sides)
    if not is_traced((low, high)):
        if np.isnan(low).any() or np.isnan(high).any():
            raise ValueError("The bounds hold NaN. Use None or an infinity for an open side.")
        crossed = (low > high) | (low == np.inf) | (high == -np.inf)
        if crossed.any():
            place = tuple(np.argwhere(crossed)[0])
            low, high = (np.broadcast_to(side, crossed.shape)[place] for side in (low, high))
            raise ValueError(
                f"The bounds are crossed at variable {place[-1]}: nothing lies from lower = {low} "
                f"to upper = {high}. Write bounds=(lower, upper)."
            )
    return sides


def sides_of(bounds: Any, x_is_tuple: bool) -> tuple[PyTree, PyTree]:
    """Refuse SciPy's pairs: in two dimensions they look just like two sides."""
    is_pairs = isinstance(bounds, list | tuple) and all(
        isinstance(pair, tuple if isinstance(bounds, tuple) else list | tuple) and len(pair) == 2
        for pair in bounds
    )
    if is_pairs and bounds and (isinstance(bounds, list) or not x_is_tuple):
        lower = [-np.inf if low is None else low for low, _ in bounds]
        upper = [np.inf if high is None else high for _, high in bounds]
        line = f"bounds=({lower}, {upper})".replace("inf", "jnp.inf")
        raise ValueError(f"These bounds look like SciPy's (min, max) pairs. Write {line} instead.")
    if not isinstance(bounds, tuple) or len(bounds) != 2:
        raise TypeError(f"Write bounds=(lower, upper), a tuple of two. Got {bounds!r}.")
    return bounds


def flatten_side(
    side: PyTree, open_end: float, layout: Layout, name: str = "A side of the bounds"
) -> Any:
    """One number for each variable. None, or a key that is left out, gives `open_end`."""
    x = layout.skeleton.structure.unflatten([0] * len(layout.skeleton.rest))
    side = _with_all_keys(side, x, name)
    side = lists_as_arrays(none_as(open_end, side))
    if isinstance(side, tuple) and jax.tree_util.all_leaves([x]):
        side = lists_as_arrays(list(side))
    try:
        leaves = layout.variables(jax.tree.broadcast(side, x))
        problems = count_problems(leaves)
        leading = () if problems is None else (problems,)
        parts = [
            _broadcast(leaf, leading, shape, dtype)
            for leaf, shape, dtype in zip(leaves, layout.shapes, layout.dtypes, strict=True)
        ]
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{name} must be a number, None, or a pytree (or prefix) like x, whose "
            f"variables have shapes {list(layout.shapes)}. This one does not fit: {error}"
        ) from None
    flat = layout.join(parts, leading).astype(layout.dtype)
    return Varying(flat, (PROBLEMS,)) if leading else flat


def none_as(number: float, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda a: number if a is None else a, tree, is_leaf=lambda a: a is None)


def _with_all_keys(side: PyTree, x: PyTree, name: str) -> PyTree:
    if not (isinstance(side, dict) and isinstance(x, dict)):
        return side
    if unknown := [key for key in side if key not in x]:
        raise ValueError(f"{name} names {unknown[0]!r}, which x lacks. Its keys are {list(x)}.")
    return {key: _with_all_keys(side.get(key), x[key], name) for key in x}


def _broadcast(leaf: Any, leading: tuple[int, ...], shape: tuple[int, ...], dtype: np.dtype) -> Any:
    xp = namespace(values_of(leaf))
    with np.errstate(over="ignore"):
        values = xp.asarray(values_of(leaf)).astype(dtype)
    if isinstance(leaf, Varying):
        values = xp.expand_dims(values, tuple(range(1, len(shape) + 2 - values.ndim)))
    return xp.broadcast_to(values, leading + shape)
