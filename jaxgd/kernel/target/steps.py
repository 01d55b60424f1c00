"""A function as a list of steps, in the order in which they run."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxgd.kernel.graph import Node


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Step:
    """An instruction, and the value that it makes.

    Beside the operations on scalars there are "load" (space), "store" (space, value), "copy"
    (to, from), "call" (the spaces of the inputs, then of the results), "sweep" and "loop".
    A "space" or "table" stands in no list: it holds `size` scalars.
    """

    op: str
    args: tuple["Step", ...] = ()
    dtype: str = ""
    varies: bool = False
    data: Any = None
    size: int = 0
    then: "Step | None" = None  # a store that follows at once

    @staticmethod
    def like(node: Node, op: str, *args: "Step", data: Any = None) -> "Step":
        return Step(op, args, node.dtype, node.varies, data, node.size or 0)


class Cycle(NamedTuple):
    """A scalar that goes round a loop."""

    first: Step
    inside: Step
    next: Step
    last: Step
    is_sum: bool = False


class Sweep(NamedTuple):
    """A loop over an index."""

    counter: Step
    length: int
    cycles: list[Cycle]
    body: list[Step]


class Repeat(NamedTuple):
    """A loop with tests. Each carried buffer is three spaces in one place: before, in and after."""

    enter: Step
    again: Step
    cycles: list[Cycle]
    buffers: list[tuple[Step, Step, Step]]
    body: list[Step]

    @property
    def repeats(self) -> bool:
        return self.again.op != "const" or bool(self.again.data)


class Plan(NamedTuple):
    inputs: list[Step]
    results: list[Step]
    body: list[Step]


def each_step(body: list[Step]) -> Iterator[Step]:
    """Those inside loops too."""
    for step in body:
        yield step
        if step.op in ("sweep", "loop"):
            yield from each_step(step.data.body)
