"""Loops and calls in a graph. A branch is a loop of at most one turn."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxgd.kernel.graph import DEEPEST, Graph, Node, Unsupported, union


class Loop:
    """Build the body between making this and `close`. All lanes take the same turns.

    Args:
        lanes: it runs only if this holds in some lane, so no costly work moves out of it.
    """

    def __init__(self, graph: Graph, lanes: Node | None = None) -> None:
        if graph.depth == DEEPEST:
            raise Unsupported(f"loops that nest over {DEEPEST} deep")
        self.graph, self.bit, self.outer_pin = graph, 1 << graph.depth, graph.pin
        self.firsts: list[Node | None] = []
        self.carried: list[Node] = []
        self.nexts: dict[Node, Node] = {}
        self.enter = graph.const(True, "bool") if lanes is None else lanes.any()
        graph.depth += 1
        graph.pin = graph.pin if lanes is None else self.bit

    def carry(self, first: Node, varies: bool) -> Node:
        """A value that begins as `first`. It stays so unless it is given a next one."""
        assert not first.free & self.bit
        varies |= first.varies
        is_buffer = first.size is not None
        carried = self.blank(first.dtype, first.size, varies)
        self.firsts[-1] = self.graph.spread(first) if is_buffer and varies else first
        return carried

    def blank(self, dtype: str, size: int | None, varies: bool) -> Node:
        """A carried value whose first contents do not matter."""
        data = (self, len(self.carried))
        node = self.graph.buffer("carried", dtype, size, varies, data=data, free=self.bit)
        self.firsts.append(self.graph.const(0, dtype) if size is None else None)
        self.carried.append(node)
        return node

    def counter(self, length: int) -> tuple[Node, Node]:
        """The number of the turn, and whether another follows it in a loop of this length."""
        count = self.carry(self.graph.const(0, "int64"), False)
        count.span = (0, length - 1)
        self.next(count, count + 1)
        return count, count + 1 < length

    def next(self, carried: Node, value: Node) -> None:
        assert carried.varies or not value.varies
        is_spread = carried.size is not None and carried.varies
        self.nexts[carried] = self.graph.spread(value) if is_spread else value

    def close(self, again: Node | None = None) -> dict[Node, Node]:
        """The last value of each carried one. It goes round while `again` holds in some lane."""
        graph, self.again = self.graph, self.enter.like(False) if again is None else again.any()
        graph.depth, graph.pin = graph.depth - 1, self.outer_pin
        firsts = [first for first in self.firsts if first is not None]
        free = (
            union([self.enter, self.again, *firsts, *self.nexts.values()]) & ~self.bit | graph.pin
        )
        loop = graph.new("loop", (), "bool", self, False, free)
        return {node: _result(loop, n, node) for n, node in enumerate(self.carried)}


@dataclasses.dataclass(eq=False)
class Function:
    """Code that is compiled once and called. It takes and returns scalars alone, or buffers."""

    name: str
    inputs: list[Node]
    results: list[Node]
    is_exact: bool = False  # no product may be fused into a sum
    updates: int = 0  # so many of the first results begin as copies of the first inputs
    forms: dict[Any, Any] = dataclasses.field(default_factory=dict)  # made by the target

    def call(self, graph: Graph, buffers: Sequence[Node]) -> list[Node]:
        node = graph.new("call", tuple(buffers), "bool", self, True, union(buffers) | graph.pin)
        return [_result(node, n, result) for n, result in enumerate(self.results)]

    def apply(self, *scalars: Node) -> list[Node]:
        graph = scalars[0].graph
        node = graph.node("apply", scalars, "bool", self)
        return [graph.node("pick", (node,), r.dtype, n) for n, r in enumerate(self.results)]


def _result(source: Node, number: int, like: Node) -> Node:
    parts = {"args": (source,), "data": number, "free": source.free}
    return source.graph.buffer("result", like.dtype, like.size, like.varies, **parts)
