"""A plan as the text of an LLVM function.

One on buffers takes the scratch memory, the control block, and a pointer for each input and
result. It keeps nothing on the stack but what LLVM spills.
"""

import functools
from collections.abc import Callable
from typing import Any

from jaxgd.kernel.flow import Function
from jaxgd.kernel.graph import Offset
from jaxgd.kernel.target.instructions import Lanes, Writer
from jaxgd.kernel.target.steps import Cycle, Plan, Repeat, Step, Sweep
from jaxgd.kernel.target.storage import Place, Storage

_BLOCK = 32  # a long sum is taken in blocks of so many terms, or its rounding would pile up
_SHORT_COPY = 8


class Source(Writer):
    def __init__(self, lanes: Lanes, name_of: Callable[[Function, Lanes], str]) -> None:
        super().__init__(lanes)
        self.name_of, self.scratch_bytes = name_of, 0
        self.places: dict[Step, Any] = {}

    def module(self, name: str, result: str, parameters: list[str]) -> str:
        bits = self.lanes.width * 64
        wide = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="512"'
        head = f"define {result} @{name}({', '.join(parameters)}) nounwind {wide} {{"
        return "\n".join([*self.declarations.values(), head, *self.lines, "}"])

    def of_scalars(self, name: str, plan: Plan) -> str:
        self.names = {step: self.fresh() for step in plan.inputs}
        self.run(plan.body)
        kind = tuple_type(self.lanes, plan.results)
        value = self.tuple_of(kind, [self.typed(step, True) for step in plan.results])
        self.lines.append(f"ret {kind} {value}")
        return self.module(name, kind, [" ".join(self.typed(step, True)) for step in plan.inputs])

    def tuple_of(self, kind: str, parts: list[tuple[str, str]]) -> str:
        value = "poison"
        for n, part in enumerate(parts):
            value = self.put(f"insertvalue {kind} {value}, {' '.join(part)}, {n}")
        return value

    def of_buffers(self, name: str, plan: Plan, storage: Storage) -> str:
        self.places = storage.places
        given = {step: self.fresh() for step in (*plan.inputs, *plan.results)}
        pointers = self.allocate(storage)
        for space, place in storage.places.items():
            outside: Any = place.outside
            self.names[space] = pointers.get(place) or given.get(outside) or self._table(outside)
        self.run(plan.body)
        self.lines.append("ret void")
        pointed = ["%scratch", "%control", *given.values()]
        return self.module(name, "void", [f"ptr {pointer}" for pointer in pointed])

    def allocate(self, storage: Storage) -> dict[Place, str]:
        offsets, self.scratch_bytes = storage.offsets(self.lanes.bytes_of)
        return {
            place: self.put(f"getelementptr i8, ptr %scratch, i64 {offset}")
            for place, offset in offsets.items()
        }

    def _table(self, table: Step) -> str:
        name, content = f"@table{next(self.counter)}", table.data.tobytes().hex("\\")
        text = f'[{table.data.nbytes} x i8] c"\\{content}"' if content else "i8 0"
        self.declarations[name] = f"{name} = private constant {text}, align 8"
        return name

    def run(self, body: list[Step]) -> None:
        for step in body:
            match step.op:
                case "load":
                    self.names[step] = self.load(step)
                case "store":
                    self.store(step)
                case "copy":
                    if self.places[step.args[0]] is not self.places[step.args[1]]:
                        self.move(*step.args)
                case "sweep":
                    self._sweep(step.data)
                case "loop":
                    self._repeat(step.data)
                case "call":
                    rest = self.put(f"getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}")
                    pointers = [rest, "%control", *(self.names[space] for space in step.args)]
                    self.call(
                        self.name_of(step.data, self.lanes), "void", [("ptr", p) for p in pointers]
                    )
                case "apply":
                    self.names[step] = self._apply(step)
                case "pick":
                    self.names[step] = self._pick(step)
                case op if op != "nothing":
                    self.names[step] = self.compute(step)
            if step.then is not None:
                self.store(step.then)

    def _lanes_for(self, call: Step) -> Lanes:
        """What is the same in all lanes is computed in one."""
        return self.lanes if call.varies else self.lanes._replace(width=1)

    def _apply(self, step: Step) -> str:
        lanes, args = self._lanes_for(step), [self.typed(arg, step.varies) for arg in step.args]
        if not step.varies:
            args = [
                (f"<1 x {k}>", self.put(f"bitcast {k} {name} to <1 x {k}>")) for k, name in args
            ]
        kind = tuple_type(lanes, step.data.results)
        return self.call(self.name_of(step.data, lanes), kind, args)

    def _pick(self, step: Step) -> str:
        source, lanes = step.args[0], self._lanes_for(step)
        kind = tuple_type(lanes, source.data.results)
        value = self.put(f"extractvalue {kind} {self.names[source]}, {step.data}")
        if step.varies:
            return value
        return self.put(f"extractelement {lanes.type(step.dtype, True)} {value}, i32 0")

    def move(self, to: Step, source: Step) -> None:
        def move(offset: Offset) -> list[Step]:
            value = Step("load", (source,), source.dtype, source.varies, offset)
            return [value, Step("store", (to, value), data=offset)]

        if to.size <= _SHORT_COPY:
            self.run([step for n in range(to.size) for step in move(Offset((), n))])
        else:
            index = Step("index", (), "int64")
            self._sweep(Sweep(index, to.size, [], move(Offset(((index, 1),)))))

    def label(self, name: str | None = None) -> str:
        """Go on in a new block, and return its name."""
        name = name or self.fresh()
        self.lines += [f"br label {name}", f"{name[1:]}:"]
        return name

    def branch(self, test: str, yes: str, no: str, following: str) -> None:
        self.lines += [f"br i1 {test}, label {yes}, label {no}", f"{following[1:]}:"]

    def cycle(
        self, firsts: list[tuple[str, str]], turn: Callable[[list[str]], tuple[list[str], str]]
    ) -> list[str]:
        """A loop of one turn or more. `turn` gives the next values, and whether to go round."""
        before, head, names = self.label(), self.label(), [self.fresh() for _ in firsts]
        where = len(self.lines)
        nexts, again = turn(names)
        last, after = self.label(), self.fresh()
        self.branch(again, head, after, after)
        self.lines[where:where] = [
            f"{name} = phi {kind} [{first}, {before}], [{following}, {last}]"
            for name, (kind, first), following in zip(names, firsts, nexts, strict=True)
        ]
        return nexts

    def count(
        self, begin: str, end: str, firsts: list[tuple[str, str]], turn: Callable[..., list[str]]
    ) -> list[str]:
        """A loop over `turn(index, *values)`."""

        def counted(names: list[str]) -> tuple[list[str], str]:
            nexts, following = turn(*names), self.put(f"add nuw nsw i64 {names[0]}, 1")
            return [following, *nexts], self.put(f"icmp ne i64 {following}, {end}")

        return self.cycle([("i64", begin), *firsts], counted)[1:]

    def _firsts(self, cycles: list[Cycle]) -> list[tuple[str, str]]:
        return [self.typed(cycle.first, cycle.inside.varies) for cycle in cycles]

    def _turn(self, cycles: list[Cycle], body: list[Step], names: Any) -> list[str]:
        self.names.update(zip((cycle.inside for cycle in cycles), names, strict=True))
        self.run(body)
        return [self.operand(cycle.next, cycle.inside.varies) for cycle in cycles]

    def _sweep(self, sweep: Sweep) -> None:
        lasts = self.totals_of(sweep, self._firsts(sweep.cycles))
        self.names.update(zip((cycle.last for cycle in sweep.cycles), lasts, strict=True))

    def totals_of(self, sweep: Sweep, firsts: list[tuple[str, str]]) -> list[str]:
        return self.in_turns(sweep, firsts, functools.partial(self.turn_at, sweep), 1)

    def turn_at(self, sweep: Sweep, index: str, *totals: str) -> list[str]:
        self.names[sweep.counter] = index
        return self._turn(sweep.cycles, sweep.body, totals)

    def in_turns(
        self,
        sweep: Sweep,
        firsts: list[tuple[str, str]],
        turn: Callable[..., list[str]],
        terms: int,
    ) -> list[str]:
        """Whole turns of so many `terms`. Blocks of a long sum are added by Kahan's method."""
        turns, per_block = sweep.length // terms, _BLOCK // terms
        count, sums = len(firsts), [n for n, cycle in enumerate(sweep.cycles) if cycle.is_sum]
        if sweep.length <= 2 * _BLOCK or not sums:
            return self.count("0", str(turns), firsts, turn)

        def block(number: str, *carried: str) -> list[str]:
            begin = self.put(f"mul i64 {number}, {per_block}")
            limits = [("i64", self.put(f"add i64 {begin}, {per_block}")), ("i64", str(turns))]
            own = [f if n in sums else (f[0], carried[n]) for n, f in enumerate(firsts)]
            nexts = self.count(begin, self.call("llvm.umin.i64", "i64", limits), own, turn)
            for n, excess in zip(sums, carried[count:], strict=True):
                nexts[n], excess = self._add_exactly(firsts[n][0], carried[n], nexts[n], excess)
                nexts.append(excess)
            return nexts

        blocks = str(-(-turns // per_block))
        return self.count("0", blocks, firsts + [firsts[n] for n in sums], block)[:count]

    def _add_exactly(self, kind: str, total: str, term: str, excess: str) -> tuple[str, str]:
        """A sum, and by how much rounding has raised it so far, or zero if it is not finite."""
        term = self.put(f"fsub {kind} {term}, {excess}")
        after = self.put(f"fadd {kind} {total}, {term}")
        gained, check = (self.put(f"fsub {kind} {after}, {other}") for other in (total, after))
        excess = self.put(f"fsub {kind} {gained}, {term}")
        flags = self.flags if kind.startswith("<") else "i1"
        is_finite = f"{flags} {self.put(f'fcmp ord {kind} {check}, {check}')}"
        return after, self.put(f"select {is_finite}, {kind} {excess}, {kind} zeroinitializer")

    def unless_cancelled(self, again: str) -> str:
        """Every loop that goes round ends early once the call is cancelled."""
        flag = self.put(f"load volatile i8, ptr {self.put('load ptr, ptr %control')}")
        return self.put(f"and i1 {again}, {self.put(f'icmp eq i8 {flag}, 0')}")

    def _repeat(self, loop: Repeat) -> None:
        def turn(names: list[str]) -> tuple[list[str], str]:
            nexts = self._turn(loop.cycles, loop.body, names)
            return nexts, self.unless_cancelled(self.operand(loop.again, False))

        firsts, before, inside, after = (
            self._firsts(loop.cycles),
            self.label(),
            self.fresh(),
            self.fresh(),
        )
        self.branch(self.operand(loop.enter, False), inside, after, inside)
        if loop.repeats:
            nexts = self.cycle(firsts, turn)
        else:
            nexts = self._turn(loop.cycles, loop.body, [name for _, name in firsts])
        last = self.label()
        self.label(after)
        for cycle, (kind, first), following in zip(loop.cycles, firsts, nexts, strict=True):
            self.names[cycle.last] = self.put(
                f"phi {kind} [{first}, {before}], [{following}, {last}]"
            )


def tuple_type(lanes: Lanes, results: list[Any]) -> str:
    return "{" + ", ".join(lanes.type(result.dtype, True) for result in results) + "}"
