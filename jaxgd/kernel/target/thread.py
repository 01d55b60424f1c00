"""A function as LLVM's text for one GPU thread, and the entry that hands rows to threads.

A thread has one row, so nothing varies and every branch is its own. Its arrays lie on its stack,
which the GPU interleaves with its neighbours', and LLVM keeps the small ones in registers.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.kernel.flow import Function
from jaxgd.kernel.graph import Node
from jaxgd.kernel.target.instructions import Lanes
from jaxgd.kernel.target.machine import layout_of
from jaxgd.kernel.target.source import Source
from jaxgd.kernel.target.steps import Plan, Step, Sweep
from jaxgd.kernel.target.storage import Place, Storage

ENTRY = "jaxgd_threads"
ONE_LANE = Lanes(1, 32)

STAGED_BYTES = 2**11
"""A row of up to this size is copied to the thread's stack. A longer one is used where it lies."""

# Only unrolled loops let arrays lie in registers, but NVIDIA's assembler is slow on long code.
_MOST_IN_REGISTERS = 128  # elements of one array
_MOST_UNROLLED = 400  # steps of one loop
_MOST_INLINED = 20_000  # lines of one function
_STEPS_OF_A_CALL = 25


class Tables(NamedTuple):
    """The buffers of a function of one row. The entry takes pointers in this order: the count of
    rows, the shared arrays, a table and its places for each input, the counter, the outputs."""

    shared: Sequence[Node]
    inputs: Sequence[Node]
    outputs: Sequence[Node]


def texts_of(function: Function, tables: Tables, library: str) -> list[str]:
    """A module for the entry, and one for each function that it reaches.

    Args:
        library: what the names of the C library's functions begin with.
    """
    names: dict[Function, str] = {}
    texts = []

    def name_of(called: Function, _: Lanes) -> str:
        if called not in names:
            name = names[called] = f"{called.name}_{len(names)}"
            code, layout = _ThreadSource(name_of, library), layout_of(called)
            if called.is_exact:
                texts.append(code.of_scalars(name, layout.plan))
            else:
                texts.append(code.of_buffers(name, layout.plan, layout.storage))
        return names[called]

    return [_ThreadSource(name_of, library).of_entry(function, tables), *texts]


def bytes_of(buffer: Node) -> int:
    return (buffer.size or 0) * np.dtype(buffer.dtype).itemsize


class _ThreadSource(Source):
    def __init__(self, name_of: Callable[[Function, Lanes], str], library: str) -> None:
        super().__init__(ONE_LANE, name_of)
        self.library = library

    def module(self, name: str, result: str, parameters: list[str]) -> str:
        flush = '"denormal-fp-math-f32"="preserve-sign,preserve-sign"'
        inline = "alwaysinline" if len(self.lines) < _MOST_INLINED and name != ENTRY else ""
        head = f"define {result} @{name}({', '.join(parameters)}) nounwind {inline} {flush} {{"
        notes = ['!0 = !{!"llvm.loop.unroll.full"}']
        return "\n".join([*self.declarations.values(), head, *self.lines, "}", *notes])

    def of_buffers(self, name: str, plan: Plan, storage: Storage) -> str:
        self.indexed = {storage.places[space] for space in _indexed(plan.body, frozenset())}
        return super().of_buffers(name, plan, storage)

    def allocate(self, storage: Storage) -> dict[Place, str]:
        """Arrays that can lie in registers are made apart. The others share memory."""

        def packed_bytes(space: Step) -> int:
            is_packed = space.size > _MOST_IN_REGISTERS or storage.places[space] in self.indexed
            return self.lanes.bytes_of(space) * is_packed

        offsets, total = storage.offsets(packed_bytes)
        packed = self._on_stack(total)
        return {
            place: self.put(f"getelementptr inbounds i8, ptr {packed}, i64 {offset}")
            if packed_bytes(place.spaces[0])
            else self._on_stack(self.lanes.bytes_of(place.spaces[0]))
            for place, offset in offsets.items()
        }

    def _on_stack(self, length: int) -> str:
        return self.put(f"alloca [{length} x i8], align 16")

    def unless_cancelled(self, again: str) -> str:
        return again

    def alignment(self, space: Step) -> int:
        return self.lanes.element_bytes(space.dtype, space.varies)

    def store_code(self, source: Step) -> str:
        return "store"

    def _extreme(self, step: Step, kind: str, a: str, b: str) -> str:
        if step.dtype == "float32":
            return self._intrinsic(step.op + "imum", step, [(kind, a), (kind, b)])
        return super()._extreme(step, kind, a, b)

    def _sweep(self, sweep: Sweep) -> None:
        super()._sweep(sweep)
        if _is_unrolled(sweep):
            name = f"!{2 + next(self.counter)}"
            self.declarations[name] = f"{name} = distinct !{{{name}, !0}}"
            self.lines[-2] += f", !llvm.loop {name}"

    def of_entry(self, function: Function, tables: Tables) -> str:
        """Each thread takes the next row from the counter, until none is left."""
        count, counter = self.fresh(), self.fresh()
        shared, outputs = ([self.fresh() for _ in side] for side in (tables.shared, tables.outputs))
        inputs = [(self.fresh(), self.fresh()) for _ in tables.inputs]
        stages = {
            buffer: self._on_stack(bytes_of(buffer))
            for buffer in tables.inputs
            if bytes_of(buffer) <= STAGED_BYTES
        }
        results = [
            self._on_stack(bytes_of(buffer)) if bytes_of(buffer) <= STAGED_BYTES else None
            for buffer in tables.outputs
        ]
        length, head = self.put(f"load i32, ptr {count}"), self.label()
        row = self.put(f"atomicrmw add ptr {counter}, i32 1 monotonic")
        inside, after = self.fresh(), self.fresh()
        self.branch(self.put(f"icmp ult i32 {row}, {length}"), inside, after, inside)
        given = []
        for buffer, (table, places) in zip(tables.inputs, inputs, strict=True):
            slot = self.put(f"getelementptr i32, ptr {places}, i32 {row}")
            own = self._row(buffer, table, self.put(f"load i32, ptr {slot}"))
            given.append(self._move(buffer, stages[buffer], own) if buffer in stages else own)
        ends = [self._row(b, table, row) for b, table in zip(tables.outputs, outputs, strict=True)]
        taken = [stage or end for stage, end in zip(results, ends, strict=True)]
        pointers = [("ptr", pointer) for pointer in ("null", "null", *shared, *given, *taken)]
        self.call(self.name_of(function, self.lanes), "void", pointers)
        for buffer, stage, end in zip(tables.outputs, results, ends, strict=True):
            if stage:
                self._move(buffer, end, stage)
        self.lines += [f"br label {head}", f"{after[1:]}:", "ret void"]
        read = [count, *shared, *(pointer for pair in inputs for pointer in pair)]
        parameters = [f"ptr noalias readonly {pointer}" for pointer in read]
        parameters += [f"ptr noalias {pointer}" for pointer in (counter, *outputs)]
        return self.module(ENTRY, "void", parameters)

    def _row(self, buffer: Node, table: str, row: str) -> str:
        return self.put(f"getelementptr [{bytes_of(buffer)} x i8], ptr {table}, i32 {row}")

    def _move(self, buffer: Node, to: str, source: str) -> str:
        spaces = [Step.like(buffer, "space") for _ in range(2)]
        self.names.update(zip(spaces, (to, source), strict=True))
        self.move(*spaces)
        return to


def _is_unrolled(sweep: Sweep) -> bool:
    steps = sweep.length * _written_out(sweep.body)
    return sweep.length <= _MOST_IN_REGISTERS and steps <= _MOST_UNROLLED


def _indexed(body: list[Step], known: frozenset[Step]) -> Iterator[Step]:
    """The spaces that are reached by an index which is `known` only at run time."""
    for step in body:
        if step.op in ("sweep", "loop"):
            is_unrolled = step.op == "sweep" and _is_unrolled(step.data)
            yield from _indexed(
                step.data.body, known | {step.data.counter} if is_unrolled else known
            )
        for access in filter(None, (step, step.then)):
            if access.op in ("load", "store") and any(t not in known for t, _ in access.data.terms):
                yield access.args[0]


def _written_out(body: list[Step]) -> int:
    """How many steps there would be with no sweeps."""
    total = 0
    for step in body:
        if step.op == "sweep":
            total += step.data.length * _written_out(step.data.body)
        elif step.op == "loop":
            total += _written_out(step.data.body)
        else:
            total += _STEPS_OF_A_CALL if step.op == "apply" else 1
    return total
