"""Reading and writing at indices that are data. Each is clamped before it is used."""

import math
from collections.abc import Sequence
from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn

from jaxgd.kernel import arrays, scalars
from jaxgd.kernel.arrays import Array, Point, Stored
from jaxgd.kernel.carrying import repeat
from jaxgd.kernel.graph import Node, Offset, Position, Unsupported
from jaxgd.kernel.rules.movement import Patch, window
from jaxgd.kernel.scalars import Scalar
from jaxgd.kernel.translation import Translator, rule, shape_of

_SCATTERS = {"scatter": None, **{f"scatter-{op}": op for op in ("add", "sub", "mul", "min", "max")}}


def _clamped(index: Node, last: int) -> tuple[Position, Node]:
    """The nearest index from 0 to `last`, and whether that is the index itself."""
    index = (index.min(2**62) if index.dtype == "uint64" else index).to("int64")
    inside = index.max(0).min(last) if last else index.like(0)
    return Offset.of(inside), index.graph.const(True, "bool") if inside is index else inside.eq(
        index
    )


def _corner(x: Array, begins: Sequence[Array], shape: Sequence[int]) -> list[Position]:
    triples = zip(begins, x.shape, shape, strict=True)
    return [_clamped(begin.at(()), whole - part)[0] for begin, whole, part in triples]


@rule("dynamic_slice")
def _dynamic_slice(translator: Translator, equation: JaxprEqn, x: Array, *begins: Array) -> Array:
    shape = shape_of(equation.outvars[0])
    result = window(x, shape, _corner(x, begins, shape))
    if any(begin.varies for begin in begins):
        return arrays.formula(x.graph, shape, x.dtype, result.at)
    # A row that is copied out leaves its matrix free to be updated in place.
    return (
        Stored(result.buffer, shape, x.dtype) if x.varies and 2 * result.size < x.size else result
    )


@rule("dynamic_update_slice")
def _dynamic_update_slice(
    translator: Translator, equation: JaxprEqn, x: Array, update: Array, *begins: Array
) -> Array:
    patch: Any = Patch(update, _corner(x, begins, update.shape), [1] * len(begins))  # type: ignore[arg-type]
    return Stored(arrays.overwrite(x.buffer, x.shape, update, patch.place), x.shape, x.dtype)


def _start(
    x: Array, indices: Array, row: Point, sizes: Sequence[int], numbers: Any, axes: Sequence[int]
) -> tuple[list[Position], Node]:
    """The corner of the window that one row of indices names, and whether it lies inside `x`."""
    corner: list[Position] = [0] * len(x.shape)
    is_inside = x.graph.const(True, "bool")
    for n, axis in enumerate(axes):
        corner[axis], fits = _clamped(indices.at((*row, n)), x.shape[axis] - sizes[axis])
        is_inside &= fits
    for axis, own in zip(numbers[3], numbers[4], strict=True):  # the batching axes of each
        corner[axis] = row[own]
    return corner, is_inside


@rule("gather")
def _gather(translator: Translator, equation: JaxprEqn, x: Array, indices: Array) -> Array:
    params, shape = equation.params, shape_of(equation.outvars[0])
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    gone = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sliced = [axis for axis in range(len(x.shape)) if axis not in gone]

    def element(point: Point) -> Scalar:
        row = tuple(c for axis, c in enumerate(point) if axis not in numbers.offset_dims)
        place, is_inside = _start(x, indices, row, sizes, numbers, numbers.start_index_map)
        for axis, own in zip(sliced, numbers.offset_dims, strict=True):
            place[axis] += point[own]
        if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return x.at(tuple(place))
        filling = scalars.constant(x.graph, params["fill_value"], x.dtype)
        return scalars.choose(is_inside, x.at(tuple(place)), filling)

    return arrays.formula(x.graph, shape, x.dtype, element)


@rule(*_SCATTERS)
def _scatter(
    translator: Translator, equation: JaxprEqn, x: Array, indices: Array, updates: Array
) -> Array:
    """The rows are taken in turn, since they may name the same place."""
    params, op = equation.params, _SCATTERS[equation.primitive.name]
    if op is None and params["update_jaxpr"] is not None:
        raise Unsupported("the operation scatter with a function, as in x.at[i].apply")
    if not updates.size or not x.size:
        return x
    if x.dtype == "bool" and op in ("min", "max"):
        op = "and" if op == "min" else "or"
    numbers, rows = params["dimension_numbers"], indices.shape[:-1]
    gone = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    spanned = [axis for axis in range(len(x.shape)) if axis not in gone]
    own_axis = dict(zip(numbers.update_window_dims, spanned, strict=True))
    sizes = [1] * len(x.shape)
    for axis, meant in own_axis.items():
        sizes[meant] = updates.shape[axis]

    def put(buffer: Node, row: Point) -> Node:
        def source(point: Point) -> Point:
            rest = iter(row)
            axes = range(len(updates.shape))
            return tuple(point[own_axis[k]] if k in own_axis else next(rest) for k in axes)

        def merge(old: Scalar, new: Scalar) -> Scalar:
            merged = new if op is None else scalars.combine(op, old, new)
            is_clipped = params["mode"] == lax.GatherScatterMode.CLIP
            return merged if is_clipped else scalars.choose(is_inside, merged, old)

        axes = numbers.scatter_dims_to_operand_dims
        corner, is_inside = _start(x, indices, row, sizes, numbers, axes)
        patch = arrays.view(updates, tuple(sizes), source)
        place = Patch(patch, corner, [1] * len(sizes)).place  # type: ignore[arg-type]
        return arrays.overwrite(buffer, x.shape, patch, place, merge)

    def put_all(buffer: Node, row: Point) -> Node:
        rest = rows[len(row) :]
        if math.prod(rest) == 1 or math.prod((*rest, *sizes)) <= arrays.WRITTEN_OUT:
            for point in arrays.points(rest, (None,) * len(rest)):
                buffer = put(buffer, row + point)
            return buffer
        return repeat(x.graph, rest[0], buffer, lambda n, b: put_all(b, (*row, Offset.of(n))))

    first = x.graph.spread(x.buffer) if indices.varies or updates.varies else x.buffer
    return Stored(put_all(first, ()), x.shape, x.dtype)
