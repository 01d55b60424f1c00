"""Putting a graph in order.

A node stands in the outermost loop that gives it all that it depends on. Sums and writes over
one index share a loop wherever they can. A formula that two such loops need is kept in memory
by the first, unless it is cheap.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxgd.kernel.flow import Function
from jaxgd.kernel.graph import CHEAP, Node, Offset, union
from jaxgd.kernel.target.liveness import Liveness, in_order
from jaxgd.kernel.target.steps import Cycle, Plan, Repeat, Step, Sweep


def schedule(function: Function) -> Plan:
    scheduler = _Scheduler(function)
    is_scalar = all(node.size is None for node in function.inputs)
    inputs = [Step.like(node, "input" if is_scalar else "space") for node in function.inputs]
    scheduler.made.update(zip(function.inputs, inputs, strict=True))
    results = scheduler.compute(function.results)
    if not is_scalar:
        results = list(map(scheduler.copy_of, results))
    return Plan(inputs, results, scheduler.body)


class _Kept(NamedTuple):
    """A formula that an earlier loop computed, and where it is or could be stored."""

    step: Step
    space: Step
    offset: Offset
    store: Step | None  # to be added, if it is ever read


class _Scheduler:
    def __init__(self, function: Function) -> None:
        self.live = Liveness(function)
        self.made: dict[Node, Step] = {}  # what the code in hand can see
        self.kept: dict[Node, _Kept] = {}
        self.targets: dict[Node, Step] = {}  # the spaces of the writes that are under way
        self.body: list[Step] = []
        self.bound = 0  # the bits of the loops that are open

    def add(self, step: Step) -> Step:
        self.body.append(step)
        return step

    def copy_of(self, source: Step) -> Step:
        """`storage.py` removes the copies that prove needless."""
        space = Step("space", (), source.dtype, source.varies, None, source.size)
        self.add(Step("copy", (space, source)))
        return space

    def offset(self, offset: Offset) -> Offset:
        return Offset(tuple((self.made[node], n) for node, n in offset.terms), offset.base)

    def _missing(self, roots: Sequence[Node]) -> list[Node]:
        made, kept, needs = self.made, self.kept, self.live.needs
        order = in_order(roots, lambda node: () if node in made or node in kept else needs(node))
        return [node for node in order if node not in made]

    def compute(self, roots: Sequence[Node]) -> list[Step]:
        for index, group in self._groups(roots):
            self._emit_all([arg for node in group for arg in node.args])
            self._sweep(index, group)
        self._emit_all(roots)
        return [self.made[node] for node in roots]

    def _groups(self, roots: Sequence[Node]) -> list[tuple[Node, list[Node]]]:
        """Each sum or write joins the latest loop over its index, unless it must wait for it."""
        groups: list[tuple[Node, list[Node]]] = []
        latest: dict[Node, int] = {}
        waits: dict[Node, int] = {}  # for so many of the groups
        for node in self._missing(roots):
            wait = max([waits.get(other, 0) for other in self.live.needs(node)], default=0)
            index = _index_of(node)
            if index is not None and not node.free & ~self.bound and node not in self.kept:
                if latest.get(index, 0) <= wait:
                    groups.append((index, []))
                    latest[index] = len(groups)
                wait = latest[index]
                groups[wait - 1][1].append(node)
            waits[node] = wait
        return groups

    def _emit_all(self, roots: Sequence[Node]) -> None:
        for node in self._missing(roots):
            if not node.free & ~self.bound and node not in self.made:
                self.made[node] = self._emit(node)

    def _emit(self, node: Node) -> Step:
        if node in self.kept:
            step, space, offset, store = self.kept[node]
            step.then = step.then or store
            return self.add(Step.like(node, "load", space, data=self.offset(offset)))
        if node.op in ("const", "table"):
            return Step.like(node, node.op, data=node.data)
        if node.op == "write":
            return self._store(node, self._target(node))
        if node.op == "loop":
            return self._loop(node)
        args = [self.made[arg] for arg in node.args]
        if node.op == "load":
            return self.add(Step.like(node, "load", args[0], data=self.offset(node.data)))
        if node.op == "call":
            return self._call(node, args)
        step = self.add(Step.like(node, node.op, *args, data=node.data))
        for part in self.live.parts.get(node, ()):
            self.made[part] = self.add(Step.like(part, "pick", step, data=part.data))
        return step

    def _target(self, write: Node) -> Step:
        if write in self.targets:
            return self.targets.pop(write)
        base = write.data.base
        return Step.like(write, "space") if base is None else self.copy_of(self.made[base])

    def _store(self, write: Node, space: Step) -> Step:
        for offset, value in write.data.values.items():
            self.add(Step("store", (space, self.made[value]), data=self.offset(offset)))
        return space

    def _call(self, node: Node, args: list[Step]) -> Step:
        function = node.data
        results = list(map(self.copy_of, args[: function.updates]))
        results += [Step.like(result, "space") for result in function.results[function.updates :]]
        self.made.update((part, results[part.data]) for part in self.live.parts[node])
        return self.add(Step("call", (*args[function.updates :], *results), data=function))

    @contextlib.contextmanager
    def _inside(self, bit: int) -> Iterator[list[Step]]:
        assert not self.bound & bit
        outer, seen = self.body, len(self.made)
        self.body, self.bound = [], self.bound | bit
        yield self.body
        self.body, self.bound = outer, self.bound & ~bit
        while len(self.made) > seen:
            self.made.popitem()

    def _sweep(self, index: Node, group: list[Node]) -> None:
        sums = [node for node in group if node.op == "reduce"]
        writes = [node for node in group if node.op == "write"]
        spaces = [self._target(node) for node in writes]
        seen = len(self.made)
        with self._inside(index.free) as body:
            counter = self.made[index] = Step.like(index, "index")
            self.made.update((node.data[1], Step.like(node, "total")) for node in sums)
            roots = [node.args[1] for node in sums]
            for write, space in zip(writes, spaces, strict=True):
                roots += self._rest_of(write, space)
            self.compute(roots)
            cycles = list(map(self._cycle_of, sums))
            self._offer(list(self.made)[seen:])
            for write, space in zip(writes, spaces, strict=True):
                if len(write.data.indices) == 1:
                    self._offer_written(write, self._store(write, space))
        self.add(Step("sweep", data=Sweep(counter, index.data, cycles, body)))
        self.made.update(zip(sums, (cycle.last for cycle in cycles), strict=True))
        self.made.update(zip(writes, spaces, strict=True))

    def _cycle_of(self, node: Node) -> Cycle:
        (first, following), (_, total, op) = node.args, node.data
        made, is_sum = self.made, op == "add" and node.is_real
        return Cycle(made[first], made[total], made[following], Step.like(node, "last"), is_sum)

    def _rest_of(self, write: Node, space: Step) -> Sequence[Node]:
        """What the loop over a write's first index must compute."""
        first, *others = write.data.indices
        if not others:
            return write.args
        rest = write.graph.buffer("write", write.dtype, write.size, write.varies, args=write.args)
        rest.data, rest.free = write.data._replace(indices=others), write.free | first.free
        self.targets[rest] = space
        return [rest]

    def _offer(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.cost > CHEAP and node.op != "apply" and node not in self.kept:
                _, offset, size = node.graph.table_for(node)
                step, space = (
                    self.made[node],
                    Step("space", (), node.dtype, node.varies, "kept", size),
                )
                store = Step("store", (space, step), data=self.offset(offset))
                # A sum's result has no instruction of its own for a store to follow.
                owner = self.add(Step("nothing")) if step.op == "last" else step
                self.kept[node] = _Kept(owner, space, offset, store)

    def _offer_written(self, write: Node, space: Step) -> None:
        for offset, value in write.data.values.items():
            terms = [node for node, _ in offset.terms]
            is_whole = all(node.op == "index" for node in terms) and value.varies == write.varies
            if value.cost and is_whole and union(terms) == union(value.graph.table_for(value)[0]):
                self.kept[value] = _Kept(self.made[value], space, offset, None)

    def _loop(self, node: Node) -> Step:
        loop, kept = node.data, dict(self.kept)
        numbers = sorted(self.live.carried[loop])
        carried = [loop.carried[number] for number in numbers]
        firsts = [self._first(loop.firsts[n], loop.carried[n]) for n in numbers]
        insides, lasts = (
            [Step.like(each, op if each.size is None else "space") for each in carried]
            for op in ("carried", "last")
        )
        with self._inside(loop.bit) as body:
            self.made.update(zip(carried, insides, strict=True))
            *nexts, again = self.compute([*self.live.nexts(loop), loop.again])
            # Buffers that change places must all be read before any is written.
            nexts = [
                self.copy_of(new)
                if new.op == "space" and new is not old and new in insides
                else new
                for new, old in zip(nexts, insides, strict=True)
            ]
            cycles = list(map(Cycle, firsts, insides, nexts, lasts))
            buffers = [cycle for cycle in cycles if cycle.inside.op == "space"]
            body += [Step("copy", (cycle.last, cycle.next)) for cycle in buffers]
        self.kept = kept
        self.made.update((p, lasts[numbers.index(p.data)]) for p in self.live.parts[node])
        scalars = [cycle for cycle in cycles if cycle.inside.op != "space"]
        places = [(cycle.first, cycle.inside, cycle.last) for cycle in buffers]
        return self.add(
            Step("loop", data=Repeat(self.made[loop.enter], again, scalars, places, body))
        )

    def _first(self, first: Node | None, carried: Node) -> Step:
        if first is None:
            return Step.like(carried, "space")
        return self.made[first] if first.size is None else self.copy_of(self.made[first])


def _index_of(node: Node) -> Node | None:
    """The outermost index that a node loops over, if any."""
    if node.op == "reduce":
        return node.data[0]
    return node.data.indices[0] if node.op == "write" and node.data.indices else None
