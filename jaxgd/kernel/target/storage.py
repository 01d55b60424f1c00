"""Where each space of a function lies.

The two sides of a copy share one place unless both are needed at once, so updates happen in
place. A place is used again once its contents are dead, so the whole stays in a near cache.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from jaxgd.kernel.target.steps import Plan, Step

ALIGNMENT = 64
_ALIASED = 1024  # from this size, arrays take an odd number of lines, to spread over a cache's sets


@dataclasses.dataclass(eq=False)
class _Life:
    start: float
    end: float
    source: Step | None = None  # what it began as a copy of
    loads: list[tuple[int, Any]] = dataclasses.field(default_factory=list)  # when, and the offset
    stores: dict[Any, int] = dataclasses.field(default_factory=dict)  # when, by offset
    last_whole_use: float = 0  # by a copy, a call or a loop


@dataclasses.dataclass(eq=False)
class Place:
    spaces: list[Step]
    start: float
    end: float
    outside: Step | None = None  # an input, result or table, which is not in the scratch memory
    is_writable: bool = True


class Storage:
    def __init__(self, plan: Plan) -> None:
        self.lives: dict[Step, _Life] = {}
        self.places: dict[Step, Place] = {}
        self._time = 0
        self._open: list[tuple[int, Step, list[_Life]]] = []  # loops, with what must outlast each
        self._copies: list[tuple[int, Step]] = []
        self._carried: list[tuple[Step, ...]] = []
        self._visit(plan.body)
        for space in (*plan.inputs, *plan.results):
            self._use(space).end = math.inf
        for space, life in self.lives.items():
            is_given = space.op == "table" or space in plan.inputs
            outside = space if is_given or space in plan.results else None
            self.places[space] = Place([space], life.start, life.end, outside, not is_given)
        for first, *others in self._carried:
            for other in others:
                self._merge(self.places[first], self.places[other])
        for _, copy in sorted(self._copies, key=lambda pair: -pair[0]):
            to, source = (self.places[space] for space in copy.args)
            if to is not source and self._may_share(to, source):
                self._merge(to, source)

    def offsets(self, bytes_of: Callable[[Step], int]) -> tuple[dict[Place, int], int]:
        """Of each place in the scratch memory, and the bytes that all of them take."""
        offsets: dict[Place, int] = {}
        held: list[tuple[int, int, float]] = []  # from, to, until
        total = 0
        inside = [place for place in dict.fromkeys(self.places.values()) if not place.outside]
        for place in sorted(inside, key=lambda place: place.start):
            size = -(-bytes_of(place.spaces[0]) // ALIGNMENT) * ALIGNMENT
            size += ALIGNMENT * (size >= _ALIASED and size % (2 * ALIGNMENT) == 0)
            held, offset = sorted(part for part in held if part[2] >= place.start), 0
            for begin, end, _ in held:
                if begin - offset >= size:
                    break
                offset = end
            held.append((offset, offset + size, place.end))
            offsets[place], total = offset, max(total, offset + size)
        return offsets, total

    def _use(self, space: Step, is_whole: bool = False) -> _Life:
        if space not in self.lives:
            sweeps = [start for start, loop, _ in self._open if loop.op == "sweep"]
            self.lives[space] = _Life(min(sweeps, default=self._time), self._time)
        life = self.lives[space]
        life.end = self._time
        life.last_whole_use = self._time if is_whole else life.last_whole_use
        for start, loop, outlasting in self._open:
            if start > life.start or (start == life.start and loop.op == "sweep"):
                outlasting.append(life)
                break
        return life

    def _visit(self, body: list[Step]) -> None:
        for step in body:
            self._time += 1
            if step.op == "load":
                self._use(step.args[0]).loads.append((self._time, step.data))
            elif step.op == "store":
                self._use(step.args[0]).stores[step.data] = self._time
            elif step.op == "copy":
                self._use(step.args[1], is_whole=True)
                self._use(step.args[0]).source = step.args[1]
                self._copies.append((len(self._open), step))
            elif step.op == "call":
                for _ in range(2):  # it takes time, so its results overlap its inputs
                    self._time += 1
                    for space in step.args:
                        self._use(space, is_whole=True)
            elif step.op in ("sweep", "loop"):
                self._loop(step)
            if step.then is not None:
                self._visit([step.then])

    def _loop(self, step: Step) -> None:
        buffers = step.data.buffers if step.op == "loop" else []
        self._carried += buffers
        for before, inside, _ in buffers:
            self._use(before, is_whole=True)
            self._use(inside)
        self._open.append((self._time, step, []))
        self._visit(step.data.body)
        self._time += 1
        for life in self._open.pop()[2]:
            life.end = self._time
            life.last_whole_use = self._time if step.op == "loop" else life.last_whole_use
        for _, _, after in buffers:
            self._use(after, is_whole=True)

    def _may_share(self, a: Place, b: Place) -> bool:
        if not (a.is_writable and b.is_writable) or (a.outside and b.outside):
            return False
        if a.end <= b.start or b.end <= a.start:
            return True
        return not any(self._clash(one, other) for one in a.spaces for other in b.spaces)

    def _clash(self, a: Step, b: Step) -> bool:
        if self.lives[a].start > self.lives[b].start:
            a, b = b, a
        old, new = self.lives[a], self.lives[b]
        if old.end <= new.start:
            return False
        # One loop may read each old element, and then put the new one in its place.
        is_plain = new.stores and new.source in (None, a) and b.data != "kept"
        if not is_plain or old.start == new.start or old.last_whole_use > new.start:
            return True
        late = [(time, offset) for time, offset in old.loads if time > new.start]
        return old.end == math.inf or any(new.stores.get(at, 0) < time for time, at in late)

    def _merge(self, a: Place, b: Place) -> None:
        if len(a.spaces) < len(b.spaces):
            a, b = b, a
        a.spaces += b.spaces
        a.start, a.end, a.outside = min(a.start, b.start), max(a.end, b.end), a.outside or b.outside
        self.places.update(dict.fromkeys(b.spaces, a))
