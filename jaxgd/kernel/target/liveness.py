"""Which nodes a function's results need, and what each of them needs first."""

import collections
from collections.abc import Callable, Iterable, Sequence

from jaxgd.kernel.flow import Function, Loop
from jaxgd.kernel.graph import Node


class Liveness:
    def __init__(self, function: Function) -> None:
        self.uses: collections.Counter[Node] = collections.Counter()
        self.parts: dict[Node, list[Node]] = collections.defaultdict(list)  # of a call or a loop
        self.carried: dict[Loop, set[int]] = collections.defaultdict(set)
        self._captures: dict[Node, list[Node]] = {}
        pending = list(function.results)
        while pending:
            node = pending.pop()
            self.uses[node] += 1
            if self.uses[node] == 1:
                pending += self._discover(node)
        if not function.is_exact:
            for node in self.uses:
                self._fuse_product(node)

    def _discover(self, node: Node) -> Iterable[Node]:
        if node.op == "loop":
            return node.data.enter, node.data.again
        if node.op == "carried":
            return self._carry(*node.data)
        if node.op in ("result", "pick"):
            source = node.args[0]
            self.parts[source].append(node)
            if source.op == "loop":
                return source, *self._carry(source.data, node.data)
        return node.args

    def _carry(self, loop: Loop, number: int) -> list[Node]:
        if number in self.carried[loop]:
            return []
        self.carried[loop].add(number)
        ends = loop.firsts[number], loop.nexts.get(loop.carried[number])
        return [node for node in ends if node is not None]

    def _fuse_product(self, node: Node) -> None:
        """Done here and not by LLVM, so that rounding depends on neither the lane nor the width."""
        if node.op not in ("add", "sub") or not node.is_real:
            return
        for side in (1, 0):
            product, other = node.args[side], node.args[1 - side]
            is_alike = (product.free, product.varies) == (node.free, node.varies)
            if product.op == "mul" and is_alike and self.uses[product] == 1:
                node.data = [node.op == "sub" and side == n for n in (1, 0)]  # which are negated
                node.op, node.args = "fused", (*product.args, other)
                return

    def nexts(self, loop: Loop) -> list[Node]:
        """The next value of each carried one that is needed."""
        carried = (loop.carried[number] for number in sorted(self.carried[loop]))
        return [loop.nexts.get(node, node) for node in carried]

    def needs(self, node: Node) -> Sequence[Node]:
        """A loop needs all that its body takes from outside."""
        if node.op != "loop":
            return node.args
        if node not in self._captures:
            loop = node.data
            firsts = (loop.firsts[number] for number in sorted(self.carried[loop]))
            reached = in_order(
                [loop.again, *self.nexts(loop)],
                lambda other: self.needs(other) if other.free >= loop.bit else (),
            )
            outside = [other for other in reached if other.free < loop.bit]
            self._captures[node] = [loop.enter, *outside, *(n for n in firsts if n is not None)]
        return self._captures[node]


def in_order(roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Each node after those that it needs. Graphs are too deep for recursion."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    stack = [iter(roots)]
    while stack:
        for node in stack[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                stack.append(iter(needs(node)))
                break
        else:
            stack.pop()
            if path:
                order.append(path.pop())
    return order
