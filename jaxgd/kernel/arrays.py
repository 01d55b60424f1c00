"""Arrays as formulas. Short axes are written out, and a long one becomes the index of a loop.

So a small array is a handful of scalars, whose constants fold, and the code for a large one does
not grow with its size. An array goes to memory only when it is read in another order.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxgd.kernel import folding, scalars
from jaxgd.kernel.graph import DEEPEST, Graph, Node, Offset, Position, Unsupported, flatten, union
from jaxgd.kernel.scalars import Scalar, joined, part_count, part_dtype, parts

WRITTEN_OUT = 16
"""The most elements of an array that get code of their own."""

SHORT = 4
"""The longest axis that is written out. A longer one is as fast in a loop."""

_LONGEST_CHAIN = 4  # of a sum; beyond, a tree is more accurate and does not wait on itself
_DEEPEST_VIEW = 16

type Shape = tuple[int, ...]
type Point = tuple[Position, ...]
type Indices = tuple[Node | None, ...]  # for each axis, its index, or None where it is written out


def indices_for(
    graph: Graph,
    shape: Shape,
    most: int = WRITTEN_OUT,
    longest: int = SHORT,
    taken: Iterable[Node | None] = (),
) -> Indices:
    """Write out the shortest axes, up to `most` elements. The others get indices not `taken`."""
    indices: list[Node | None] = [None] * len(shape)
    if is_small(shape, most, longest):
        return tuple(indices)
    count, looped = 1, []
    for axis in sorted(range(len(shape)), key=lambda axis: (shape[axis], -axis)):
        if shape[axis] == 1 or (shape[axis] <= longest and count * shape[axis] <= most):
            count *= shape[axis]
        else:
            looped.append(axis)
    for axis in sorted(looped):
        candidates = (graph.index(shape[axis], rank) for rank in itertools.count())
        indices[axis] = next(c for c in candidates if c not in (*taken, *indices))
    return tuple(indices)


def points(shape: Shape, indices: Indices) -> list[Point]:
    ranges: list[Any] = [
        range(length) if index is None else [Offset.of(index)]
        for length, index in zip(shape, indices, strict=True)
    ]
    return list(itertools.product(*ranges))


def is_small(shape: Shape, most: int = WRITTEN_OUT, longest: int = SHORT) -> bool:
    """Whether it is written out whole."""
    return 0 in shape or (math.prod(shape) <= most and max(shape, default=1) <= longest)


class Array:
    depth = 0  # of the views that a read passes through

    def __init__(self, graph: Graph, shape: Sequence[int], dtype: str, varies: bool) -> None:
        self.graph, self.shape, self.dtype, self.varies = graph, tuple(shape), dtype, varies
        self.size = math.prod(self.shape)

    def at(self, point: Point) -> Scalar:
        return self.at_offset(flatten(point, self.shape))

    def at_offset(self, offset: Position) -> Scalar:
        count = part_count(self.dtype)
        return joined([self.graph.load(self.buffer, offset * count + n) for n in range(count)])

    def broadcast_at(self, point: Point) -> Scalar:
        """The element that meets `point` of an array whose axes are these, or longer."""
        return self.at(tuple(c if n != 1 else 0 for c, n in zip(point, self.shape, strict=False)))

    @functools.cached_property
    def buffer(self) -> Node:
        """The elements in row-major order."""
        return self._store()

    def _store(self) -> Node:
        if not self.size:
            return self.graph.table(np.zeros(0, part_dtype(self.dtype)))
        return overwrite(None, self.shape, self)


class Stored(Array):
    def __init__(self, buffer: Node, shape: Sequence[int], dtype: str) -> None:
        super().__init__(buffer.graph, shape, dtype, buffer.varies)
        self.buffer = buffer


class Formula(Array):
    def __init__(
        self, graph: Graph, shape: Shape, dtype: str, indices: Indices, elements: dict[Point, Any]
    ) -> None:
        nodes = [node for element in elements.values() for node in parts(element)]
        super().__init__(graph, shape, dtype, any(node.varies for node in nodes))
        self.indices, self.elements, self.free = indices, elements, union(nodes)

    def at(self, point: Point) -> Scalar:
        if point not in self.elements and self.free >> DEEPEST == 0:  # the same at every index
            pairs = zip(point, self.indices, strict=True)
            own = tuple(c if index is None else Offset.of(index) for c, index in pairs)
            point = own if own in self.elements else point
        return self.elements[point] if point in self.elements else super().at(point)

    def _store(self) -> Node:
        if not self.size:
            return super()._store()
        return overwrite(None, self.shape, self, indices=self.indices)


class View(Array):
    def __init__(self, source: Array, shape: Shape, read: Callable[[Point], Scalar]) -> None:
        super().__init__(source.graph, shape, source.dtype, source.varies)
        self.at, self.depth = read, source.depth + 1  # type: ignore[method-assign, assignment]


class _Reshaped(Array):
    def __init__(self, source: Array, shape: Shape) -> None:
        super().__init__(source.graph, shape, source.dtype, source.varies)
        self.source, self.depth = source, source.depth + 1

    def at(self, point: Point) -> Scalar:
        own, old = self.shape, self.source.shape
        if [n for n in own if n != 1] == [n for n in old if n != 1]:
            kept = (c for c, n in zip(point, own, strict=True) if n != 1)
            return self.source.at(tuple(0 if n == 1 else next(kept) for n in old))
        offset = flatten(point, own)
        if isinstance(offset, Offset):
            return self.at_offset(offset)
        return self.source.at(tuple(map(int, np.unravel_index(offset, old))))

    def _store(self) -> Node:
        return self.source.buffer


def formula(graph: Graph, shape: Shape, dtype: str, element: Callable[[Point], Scalar]) -> Array:
    indices = indices_for(graph, shape)
    return Formula(graph, shape, dtype, indices, {p: element(p) for p in points(shape, indices)})


def lazily(array: Array) -> Array:
    """A view, unless reading it now costs little and saves reading through many."""
    if is_small(array.shape) or array.depth > _DEEPEST_VIEW:
        return formula(array.graph, array.shape, array.dtype, array.at)
    return array


def view(source: Array, shape: Shape, place: Callable[[Point], Iterable[Position]]) -> Array:
    """The array whose element at each point is that of `source` at `place(point)`."""
    return lazily(View(source, shape, lambda point: source.at(tuple(place(point)))))


def reshape(source: Array, shape: Shape) -> Array:
    return source if shape == source.shape else lazily(_Reshaped(source, shape))


def full(graph: Graph, shape: Shape, dtype: str, element: Scalar) -> Array:
    return formula(graph, shape, dtype, lambda _: element)


def constant(graph: Graph, value: Any, dtype: str) -> Array:
    values = np.asarray(value, dtype)
    if values.size == 1:
        return full(graph, values.shape, dtype, scalars.constant(graph, values.item(), dtype))
    numbers = np.ascontiguousarray(values).reshape(-1).view(part_dtype(dtype))
    return Stored(graph.table(numbers), values.shape, dtype)


def overwrite(
    base: Node | None,
    shape: Shape,
    patch: Array,
    place: Callable[[Point], Iterable[Position]] = lambda point: point,
    merge: Callable[[Scalar, Scalar], Scalar] | None = None,
    indices: Indices | None = None,
    varies: bool = False,
) -> Node:
    """The buffer of an array of this shape, with each element of `patch` put in its `place`.

    Args:
        merge: gives what is put there, from the old element and the new.
        varies: give each lane its own buffer, even if this patch is the same in all.
    """
    graph, count = patch.graph, part_count(patch.dtype)
    indices = indices_for(graph, patch.shape) if indices is None else indices
    values: dict[Position, Node] = {}
    for point in points(patch.shape, indices):
        offset, element = flatten(tuple(place(point)), shape), patch.at(point)
        if merge is not None and base is not None:
            element = merge(Stored(base, shape, patch.dtype).at_offset(offset), element)
        values.update((offset * count + n, node) for n, node in enumerate(parts(element)))
    if not values:
        assert base is not None
        return base
    looped = [index for index in indices if index is not None]
    return graph.write(count * math.prod(shape) if base is None else base, values, looped, varies)


def reduce(
    graph: Graph,
    op: str,
    dtype: str,
    shape: Shape,
    indices: Indices,
    kept: int,
    term: Callable[[Point], Scalar],
) -> Array:
    """`op` of the terms over all but the first `kept` axes."""
    inner = points(shape[kept:], indices[kept:])
    looped = [index for index in reversed(indices[kept:]) if index is not None]
    if looped and op != "add" and part_count(dtype) > 1:
        raise Unsupported(f"the operation reduce_{op} over many complex numbers")

    def element(point: Point) -> Scalar:
        if not inner:
            return scalars.constant(graph, folding.neutral(op, part_dtype(dtype)), dtype)
        total = _total(op, [term(point + rest) for rest in inner])
        for index in looped:
            total = joined([graph.reduce(op, node, index) for node in parts(total)])
        return total

    elements = {point: element(point) for point in points(shape[:kept], indices[:kept])}
    return Formula(graph, shape[:kept], dtype, indices[:kept], elements)


def _total(op: str, terms: list[Scalar]) -> Scalar:
    if len(terms) <= _LONGEST_CHAIN:
        return functools.reduce(functools.partial(scalars.combine, op), terms)
    half = len(terms) // 2
    return scalars.combine(op, _total(op, terms[:half]), _total(op, terms[half:]))
