"""Whole arrays in loops and branches."""

from collections.abc import Callable, Sequence

from jaxgd.kernel import arrays
from jaxgd.kernel.arrays import Array, Point, Shape, Stored, formula, is_small
from jaxgd.kernel.flow import Loop
from jaxgd.kernel.graph import Graph, Node
from jaxgd.kernel.scalars import choose, joined, part_count, part_dtype, parts


class Carried:
    """Arrays that a loop carries: small ones in registers, and the others in memory."""

    def __init__(self, loop: Loop, firsts: Sequence[Array], varies: Sequence[bool]) -> None:
        self.loop, self.like = loop, firsts
        self.nodes = [
            _blank(loop, first, flag)
            if isinstance(first, Blank)
            else [loop.carry(node, flag) for node in _nodes(first)]
            for first, flag in zip(firsts, varies, strict=True)
        ]
        self.arrays = list(map(_array, firsts, self.nodes))

    def next(self, values: Sequence[Array]) -> None:
        for nodes, value in zip(self.nodes, values, strict=True):
            for carried, node in zip(nodes, _nodes(value), strict=True):
                self.loop.next(carried, node)

    def last(self, results: dict[Node, Node]) -> list[Array]:
        return [
            _array(like, [results[node] for node in nodes])
            for like, nodes in zip(self.like, self.nodes, strict=True)
        ]


class Blank(Array):
    """A first value that does not matter, and so costs nothing."""

    def __init__(self, graph: Graph, shape: Shape, dtype: str) -> None:
        super().__init__(graph, shape, dtype, False)


def _blank(loop: Loop, like: Array, varies: bool) -> list[Node]:
    dtype, size = part_dtype(like.dtype), like.size * part_count(like.dtype)
    if is_small(like.shape):
        return [loop.blank(dtype, None, varies) for _ in range(size)]
    return [loop.blank(dtype, size, varies)]


def _nodes(array: Array) -> list[Node]:
    if not is_small(array.shape):
        return [array.buffer]
    everywhere = arrays.points(array.shape, (None,) * len(array.shape))
    return [node for point in everywhere for node in parts(array.at(point))]


def _array(like: Array, nodes: list[Node]) -> Array:
    if not is_small(like.shape):
        return Stored(nodes[0], like.shape, like.dtype)
    supply, count = iter(nodes), part_count(like.dtype)
    return formula(
        like.graph, like.shape, like.dtype, lambda _: joined([next(supply) for _ in range(count)])
    )


def blend(test: Node | Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    """`new` in the lanes where the test holds. An array of tests goes with the leading axes."""

    def at(point: Point) -> Node:
        return test.broadcast_at(point) if isinstance(test, Array) else test

    def one(a: Array, b: Array) -> Array:
        if a is b:
            return a
        return formula(a.graph, a.shape, a.dtype, lambda p: choose(at(p), a.at(p), b.at(p)))

    return [one(a, b) for a, b in zip(new, old, strict=True)]


def repeat(graph: Graph, count: int, first: Node, turn: Callable[[Node, Node], Node]) -> Node:
    """A buffer after `count` turns of `turn(number, buffer)`."""
    loop = Loop(graph)
    (number, again), carried = loop.counter(count), loop.carry(first, first.varies)
    loop.next(carried, turn(number, carried))
    return loop.close(again)[carried]
