"""Several turns of a loop at once, where each calls an elementary function.

A call is one long chain of results, and a CPU overlaps little of it with the next. One call on the
lanes of several turns keeps it busy.
"""

import functools
from typing import Any

from jaxgd.kernel.target.source import Source, tuple_type
from jaxgd.kernel.target.steps import Step, Sweep, each_step

_BITS, _MOST_TURNS = 1024, 4  # of the lanes in one call
_MOST_STEPS = 150  # in a turn, since each gets its own code


class InterleavingSource(Source):
    def totals_of(self, sweep: Sweep, firsts: list[tuple[str, str]]) -> list[str]:
        turns = min(_BITS // (self.lanes.width * self.lanes.bits), _MOST_TURNS)
        if turns < 2 or sweep.length < 2 * turns or not _may_interleave(sweep):
            return super().totals_of(sweep, firsts)
        totals = self.in_turns(sweep, firsts, functools.partial(self._group, sweep, turns), turns)
        if not (left := sweep.length % turns):
            return totals
        firsts = [(kind, total) for (kind, _), total in zip(firsts, totals, strict=True)]
        rest = functools.partial(self.turn_at, sweep)
        return self.count(str(sweep.length - left), str(sweep.length), firsts, rest)

    def _group(self, sweep: Sweep, turns: int, number: str, *totals: Any) -> list[str]:
        """The steps that join a term to its sum keep their order, after all the others."""
        outer, first = self.names, self.put(f"mul i64 {number}, {turns}")
        copies = [outer | {sweep.counter: self.put(f"add i64 {first}, {n}")} for n in range(turns)]
        insides, joining = {cycle.inside for cycle in sweep.cycles}, []
        for step in sweep.body:
            if insides.intersection(step.args):
                joining.append(step)
            elif _is_call(step):
                self._apply_to_all(step, copies)
            else:
                for self.names in copies:
                    self.run([step])
        for self.names in copies:
            totals = tuple(self._turn(sweep.cycles, joining, totals))
        self.names = outer
        return list(totals)

    def _apply_to_all(self, step: Step, copies: list[dict[Step, str]]) -> None:
        width, results = self.lanes.width, step.data.results
        wide, args = self.lanes._replace(width=width * len(copies)), []
        for arg in step.args:
            parts = []
            for self.names in copies:
                parts.append(self.operand(arg, True))
            args.append((wide.type(arg.dtype, True), self._joined(arg.dtype, parts)))
        kind, own = tuple_type(wide, results), tuple_type(self.lanes, results)
        answer = self.call(self.name_of(step.data, wide), kind, args)
        wholes = [self.put(f"extractvalue {kind} {answer}, {n}") for n in range(len(results))]
        for n, names in enumerate(copies):
            lanes = range(n * width, (n + 1) * width)
            typed = [
                (self.lanes.type(r.dtype, True), self._shuffled(r.dtype, wide.width, lanes, whole))
                for r, whole in zip(results, wholes, strict=True)
            ]
            names[step] = self.tuple_of(own, typed)

    def _joined(self, dtype: str, parts: list[str]) -> str:
        if len(parts) == 1:
            return parts[0]
        half, width = len(parts) // 2, self.lanes.width * len(parts)
        sides = self._joined(dtype, parts[:half]), self._joined(dtype, parts[half:])
        return self._shuffled(dtype, width // 2, range(width), *sides)

    def _shuffled(self, dtype: str, width: int, lanes: range, a: str, b: str = "poison") -> str:
        """These lanes of two vectors of a width."""
        kind = self.lanes._replace(width=width).type(dtype, True)
        chosen = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.put(f"shufflevector {kind} {a}, {kind} {b}, <{len(lanes)} x i32> <{chosen}>")


def _is_call(step: Step) -> bool:
    return step.op == "apply" and step.varies


def _may_interleave(sweep: Sweep) -> bool:
    """Whether it has a call, and no turn writes where another does."""
    steps = list(each_step(sweep.body))
    stores = [
        store for step in steps for store in (step, step.then) if store and store.op == "store"
    ]
    return (
        any(map(_is_call, sweep.body))
        and len(steps) <= _MOST_STEPS
        and not any(step.op in ("copy", "call", "loop") for step in steps)
        and all(sweep.counter in dict(store.data.terms) for store in stores)
    )
