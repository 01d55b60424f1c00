"""Operations that only rearrange elements, in a way that is known now. Most cost nothing."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn

from jaxgd.kernel import arrays, scalars
from jaxgd.kernel.arrays import Array, Point, Shape, Stored, view
from jaxgd.kernel.graph import Graph, Node, Offset, Unsupported
from jaxgd.kernel.scalars import Scalar
from jaxgd.kernel.translation import Translator, dtype_of, rule, shape_of


class Patch(NamedTuple):
    array: Array
    corner: Sequence[int]
    strides: Sequence[int]

    def place(self, point: Point) -> Point:
        return tuple(c * s + n for c, s, n in zip(point, self.strides, self.corner, strict=True))


class Patchwork(Array):
    """Arrays laid side by side, on a background if they leave gaps."""

    def __init__(self, shape: Shape, patches: list[Patch], background: Scalar = None) -> None:
        pieces = [patch.array for patch in patches]
        behind = () if background is None else scalars.parts(background)
        varies = any(piece.varies for piece in pieces) or any(node.varies for node in behind)
        super().__init__(pieces[0].graph, shape, pieces[0].dtype, varies)
        self.patches, self.background = [p for p in patches if p.array.size], background
        self.cut = [k for k, n in enumerate(shape) if any(p.shape[k] != n for p in pieces)]
        self.depth = 1 + max(piece.depth for piece in pieces)

    @property
    def needs_memory(self) -> bool:
        """Whether a loop over this would cross from one patch to the next."""
        indices = arrays.indices_for(self.graph, self.shape)
        return any(indices[axis] is not None for axis in self.cut)

    def at(self, point: Point) -> Scalar:
        if any(isinstance(point[axis], Offset) for axis in self.cut):
            return super().at(point)
        for array, corner, strides in self.patches:
            inner: list[Any] = list(point)
            for axis in self.cut:
                inner[axis], gap = divmod(inner[axis] - corner[axis], strides[axis])
                if gap or not 0 <= inner[axis] < array.shape[axis]:
                    break
            else:
                return array.at(tuple(inner))
        return self.background

    def _store(self) -> Node:
        if not self.needs_memory:
            return super()._store()
        buffer = None
        if self.background is not None:
            buffer = arrays.full(self.graph, self.shape, self.dtype, self.background).buffer
        for patch in self.patches:
            buffer = arrays.overwrite(
                buffer, self.shape, patch.array, patch.place, varies=self.varies
            )
        assert buffer is not None
        return buffer

    def added_to(self, other: Array) -> Array | None:
        """The derivative of a slice is a patch on zeros. Adding it need touch only the patch."""
        is_zero = self.background is not None and all(
            part.is_constant(0) for part in scalars.parts(self.background)
        )
        if not (is_zero and self.needs_memory and other.shape == self.shape and self.patches):
            return None
        (patch,) = self.patches
        total = arrays.overwrite(
            other.buffer, self.shape, patch.array, patch.place, lambda old, new: old + new
        )
        return Stored(total, self.shape, self.dtype)


def _shape(equation: JaxprEqn) -> Shape:
    return shape_of(equation.outvars[0])


@rule("copy", "stop_gradient", "optimization_barrier", "name", "pvary", "sharding_constraint")
@rule("device_put")
def _identity(translator: Translator, equation: JaxprEqn, *inputs: Array) -> list[Array]:
    return list(inputs)


@rule("reduce_precision")
def _reduce_precision(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    bits = equation.params["exponent_bits"], equation.params["mantissa_bits"]
    if bits != {"float32": (8, 23), "float64": (11, 52)}.get(x.dtype):
        raise Unsupported("the operation reduce_precision")
    return x


@rule("empty", "empty2")
def _empty(translator: Translator, equation: JaxprEqn) -> Array:
    graph, dtype = translator.graph, dtype_of(equation.outvars[0])
    return arrays.full(graph, _shape(equation), dtype, scalars.constant(graph, 0, dtype))


@rule("iota")
def _iota(translator: Translator, equation: JaxprEqn) -> Array:
    graph, dtype = translator.graph, dtype_of(equation.outvars[0])
    return iota(graph, _shape(equation), dtype, equation.params["dimension"])


def iota(graph: Graph, shape: Shape, dtype: str, axis: int) -> Array:
    def count(point: Point) -> Scalar:
        offset: Any = Offset(()) + point[axis]
        terms = (node * stride for node, stride in offset.terms)
        return scalars.convert(sum(terms, graph.const(offset.base, "int64")), dtype)

    return arrays.lazily(arrays.View(Array(graph, shape, dtype, False), shape, count))


@rule("reshape", "squeeze")
def _reshape(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    if equation.primitive.name == "reshape" and equation.params["dimensions"] is not None:
        x = transposed(x, equation.params["dimensions"])
    return arrays.reshape(x, _shape(equation))


@rule("transpose")
def _transpose(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    return transposed(x, equation.params["permutation"])


def transposed(x: Array, order: Sequence[int]) -> Array:
    back = [list(order).index(axis) for axis in range(len(order))]
    shape = tuple(x.shape[axis] for axis in order)
    return view(x, shape, lambda point: (point[axis] for axis in back))


@rule("broadcast_in_dim")
def _broadcast(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    axes = list(zip(equation.params["broadcast_dimensions"], x.shape, strict=True))
    if math.prod(_shape(equation)) == x.size and axes == sorted(axes):
        return arrays.reshape(x, _shape(equation))
    return view(x, _shape(equation), lambda point: (0 if n == 1 else point[k] for k, n in axes))


@rule("tile")
def _tile(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    apart = tuple(n for pair in zip(equation.params["reps"], x.shape, strict=True) for n in pair)
    return arrays.reshape(view(x, apart, lambda point: point[1::2]), _shape(equation))


@rule("rev")
def _reverse(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    flips = [axis in equation.params["dimensions"] for axis in range(len(x.shape))]
    corner = [(length - 1) * flip for length, flip in zip(x.shape, flips, strict=True)]
    return view(x, x.shape, Patch(x, corner, [-1 if flip else 1 for flip in flips]).place)


@rule("slice")
def _slice(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    corner, strides = equation.params["start_indices"], equation.params["strides"]
    return window(x, _shape(equation), list(map(int, corner)), strides)


def window(x: Array, shape: Shape, corner: Sequence[Any], strides: Any = None) -> Array:
    strides = list(map(int, strides or [1] * len(shape)))
    return x if shape == x.shape else view(x, shape, Patch(x, corner, strides).place)


@rule("split", "unstack")
def _split(translator: Translator, equation: JaxprEqn, x: Array) -> list[Array]:
    axis = equation.params["axis"]
    sizes = list(map(int, equation.params.get("sizes", [1] * x.shape[axis])))
    corners = _corners(sizes, axis, len(x.shape))
    return [
        arrays.reshape(window(x, _with(x.shape, axis, size), corner), shape_of(var))
        for var, size, corner in zip(equation.outvars, sizes, corners, strict=True)
    ]


@rule("concatenate")
def _concatenate(translator: Translator, equation: JaxprEqn, *pieces: Array) -> Array:
    return _joined(_shape(equation), pieces, equation.params["dimension"])


@rule("stack")
def _stack(translator: Translator, equation: JaxprEqn, *pieces: Array) -> Array:
    return stacked(translator.graph, equation.outvars[0], pieces, equation.params["axis"])


def stacked(graph: Graph, output: Any, pieces: Sequence[Array], axis: int) -> Array:
    shape = shape_of(output)
    if not pieces:
        return arrays.full(graph, shape, dtype_of(output), None)
    return _joined(shape, [arrays.reshape(piece, _with(shape, axis, 1)) for piece in pieces], axis)


def _joined(shape: Shape, pieces: Sequence[Array], axis: int) -> Array:
    corners = _corners([piece.shape[axis] for piece in pieces], axis, len(shape))
    patches = [
        Patch(p, corner, [1] * len(shape)) for p, corner in zip(pieces, corners, strict=True)
    ]
    return arrays.lazily(Patchwork(shape, patches))


@rule("pad")
def _pad(translator: Translator, equation: JaxprEqn, x: Array, padding: Array) -> Array:
    """Negative padding is a slice of the result."""
    config, shape = (
        [tuple(map(int, c)) for c in equation.params["padding_config"]],
        _shape(equation),
    )
    cuts = [(max(-low, 0), max(-high, 0)) for low, high, _ in config]
    whole = tuple(length + sum(cut) for length, cut in zip(shape, cuts, strict=True))
    patch = Patch(x, [max(low, 0) for low, _, _ in config], [gap + 1 for _, _, gap in config])
    padded = arrays.lazily(Patchwork(whole, [patch], padding.at(())))
    return window(padded, shape, [before for before, _ in cuts])


def _with(shape: Sequence[int], axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _corners(sizes: Sequence[int], axis: int, rank: int) -> list[Shape]:
    begins = itertools.accumulate(sizes[:-1], initial=0)
    return [_with([0] * rank, axis, begin) for begin in begins]
