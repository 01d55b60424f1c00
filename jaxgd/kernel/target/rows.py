"""Moving rows between the caller's tables and the lanes, and entering the kernel.

The control block is an array of 64-bit words. It begins with `Word`, and goes on with the
addresses of the tables.
"""

import dataclasses
from collections.abc import Callable
from enum import IntEnum

from jaxgd.kernel.flow import Function
from jaxgd.kernel.graph import Node
from jaxgd.kernel.target.source import Source

_WRITTEN_OUT = 6  # elements of a row


class Word(IntEnum):
    CANCELLED = 0  # the address of a byte
    POSITION = 1  # in the queue
    LENGTH = 2
    WIDTH = 3
    HOST = 4  # the address of a function
    STACK = 5  # the thread's own, while the kernel runs on another
    QUEUE = 6
    TRAIL = 7
    TABLES = 8


@dataclasses.dataclass(eq=False)
class Exchange(Function):
    """(rows, *inputs, finished, *outputs) -> (rows, *inputs)

    Each finished lane writes its outputs, and takes the next row of the queue or else -1. An
    input has two words: its table, and a table of the place of each row in it.
    """

    def source(self, code: Source, name: str) -> str:
        pointers = [code.fresh() for _ in self.inputs]
        given = list(zip(self.inputs, pointers, strict=True))
        (_, rows), *inputs = given[: self.updates]
        (_, finished), *outputs = given[self.updates :]

        def for_lane(lane: str) -> None:
            slot = code.put(f"getelementptr i64, ptr {rows}, i64 {lane}")
            old = code.put(f"load i64, ptr {slot}")
            code.lines.append(f"store i64 -1, ptr {slot}")
            after = _skip_unless(code, code.put(f"icmp sge i64 {old}, 0"))
            for n, (buffer, pointer) in enumerate(outputs, Word.TABLES + 2 * len(inputs)):
                _move(code, buffer, pointer, lane, _word(code, n), old, is_outward=True)
            code.label(after)
            position, length = (_word(code, n, "i64") for n in (Word.POSITION, Word.LENGTH))
            after = _skip_unless(code, code.put(f"icmp slt i64 {position}, {length}"))
            following = code.put(f"add i64 {position}, 1")
            code.lines.append(f"store i64 {following}, ptr {_address(code, Word.POSITION)}")
            row = _look_up(code, _word(code, Word.QUEUE), position)
            code.lines.append(f"store i64 {row}, ptr {slot}")
            for n, (buffer, pointer) in enumerate(inputs):
                table, places = (_word(code, Word.TABLES + 2 * n + k) for k in (0, 1))
                _move(code, buffer, pointer, lane, table, _look_up(code, places, row), False)
            code.label(after)

        _for_lanes(code, finished, for_lane)
        return _module(code, name, pointers[self.updates :] + pointers[: self.updates])


@dataclasses.dataclass(eq=False)
class Trail(Function):
    """(rows, busy, place, entry) -> (rows,)

    Each busy lane writes its entry at its place in the trail.
    """

    def source(self, code: Source, name: str) -> str:
        rows, busy, places, entry = (code.fresh() for _ in self.inputs)

        def for_lane(lane: str) -> None:
            slot = code.put(f"getelementptr i64, ptr {places}, i64 {lane}")
            place = code.put(f"load i64, ptr {slot}")
            _move(code, self.inputs[3], entry, lane, _word(code, Word.TRAIL), place, True)

        _for_lanes(code, busy, for_lane)
        return _module(code, name, [busy, places, entry, rows])


@dataclasses.dataclass(eq=False)
class HostCall(Function):
    """(rows, question) -> (answer,)

    Python needs the thread's own stack, and its own treatment of tiny numbers does no harm.
    """

    topic: int = 0

    def source(self, code: Source, name: str) -> str:
        _, question, answer = buffers = [*self.inputs, *self.results]
        pointers = [code.fresh() for _ in buffers]
        _free_stack_pointer(code)
        stack = code.call("llvm.stacksave.p0", "ptr", [])
        code.call("llvm.stackrestore.p0", "void", [("ptr", _word(code, Word.STACK))])
        numbers = [f"i64 {n}" for n in (self.topic, question.size, answer.size)]
        arguments = ", ".join([*numbers, *(f"ptr {pointer}" for pointer in pointers)])
        code.lines.append(f"call void {_word(code, Word.HOST)}({arguments})")
        code.call("llvm.stackrestore.p0", "void", [("ptr", stack)])
        return _module(code, name, pointers)


@dataclasses.dataclass(eq=False)
class Entry(Function):
    """Calls the pool on the shared arrays, with tiny numbers flushed to zero as they are in XLA.

    Its stack is the memory below the scratch, so the size of the thread's own does not matter.
    """

    pool: Function | None = None
    first_word: int = 0
    is_x86: bool = True

    def source(self, code: Source, name: str) -> str:
        assert self.pool is not None
        old = self._swap_mode(code, None)
        shared = [_word(code, self.first_word + n) for n in range(len(self.pool.inputs))]
        rows = _free_stack_pointer(code)  # the pool's result goes here
        stack = code.call("llvm.stacksave.p0", "ptr", [])
        code.lines.append(f"store ptr {stack}, ptr {_address(code, Word.STACK)}")
        code.call("llvm.stackrestore.p0", "void", [("ptr", "%scratch")])
        pointers = [("ptr", pointer) for pointer in ("%scratch", "%control", *shared, rows)]
        code.call(code.name_of(self.pool, code.lanes), "void", pointers)
        code.call("llvm.stackrestore.p0", "void", [("ptr", stack)])
        self._swap_mode(code, old)
        return _module(code, name, [])

    def _swap_mode(self, code: Source, new: str | None) -> str:
        if not self.is_x86:
            old = code.call("llvm.aarch64.get.fpcr", "i64", [])
            code.call(
                "llvm.aarch64.set.fpcr",
                "void",
                [("i64", new or code.put(f"or i64 {old}, {1 << 24}"))],
            )
            return old
        slot = code.put("alloca i32")
        code.call("llvm.x86.sse.stmxcsr", "void", [("ptr", slot)])
        old = code.put(f"load i32, ptr {slot}")
        code.lines.append(f"store i32 {new or code.put(f'or i32 {old}, {0x8040}')}, ptr {slot}")
        code.call("llvm.x86.sse.ldmxcsr", "void", [("ptr", slot)])
        return old


def _free_stack_pointer(code: Source) -> str:
    """Room for a word in each lane. Its size is not constant, so the frame is then not found by
    the stack pointer, which may move."""
    return code.put(f"alloca i64, i64 {_word(code, Word.WIDTH, 'i64')}, align 64")


def _module(code: Source, name: str, pointers: list[str]) -> str:
    code.lines.append("ret void")
    return code.module(name, "void", [f"ptr {p}" for p in ("%scratch", "%control", *pointers)])


def _address(code: Source, number: int) -> str:
    return code.put(f"getelementptr i64, ptr %control, i64 {int(number)}")


def _word(code: Source, number: int, kind: str = "ptr") -> str:
    return code.put(f"load {kind}, ptr {_address(code, number)}")


def _look_up(code: Source, table: str, row: str) -> str:
    entry = code.put(f"load i32, ptr {code.put(f'getelementptr i32, ptr {table}, i64 {row}')}")
    return code.put(f"zext i32 {entry} to i64")


def _skip_unless(code: Source, test: str) -> str:
    """The label to put where the skipped code ends."""
    inside, after = code.fresh(), code.fresh()
    code.branch(test, inside, after, inside)
    return after


def _for_lanes(code: Source, pointer: str, visit: Callable[[str], None]) -> None:
    kind, bits = code.lanes.type("bool", True), f"i{code.lanes.width}"
    mask = code.mask(kind, code.put(f"load {kind}, ptr {pointer}, align 4"))
    after = _skip_unless(code, code.put(f"icmp ne {bits} {mask}, 0"))

    def turn(names: list[str]) -> tuple[list[str], str]:
        (left,) = names
        visit(code.call("llvm.cttz.i64", "i64", [("i64", left), ("i1", "true")]))
        left = code.put(f"and i64 {left}, {code.put(f'sub i64 {left}, 1')}")
        return [left], code.put(f"icmp ne i64 {left}, 0")

    wide = mask if bits == "i64" else code.put(f"zext {bits} {mask} to i64")
    code.cycle([("i64", wide)], turn)
    code.label(after)


def _move(
    code: Source, buffer: Node, pointer: str, lane: str, table: str, row: str, is_outward: bool
) -> None:
    """One lane of a buffer to a row of a table, or back."""
    element, size = code.lanes.element(buffer.dtype, True), buffer.size or 0
    inner = code.put(f"getelementptr {element}, ptr {pointer}, i64 {lane}")
    outer = code.put(f"getelementptr [{size} x {element}], ptr {table}, i64 {row}")

    def move(index: str) -> list[str]:
        ends = [
            code.put(f"getelementptr [{code.lanes.width} x {element}], ptr {inner}, i64 {index}"),
            code.put(f"getelementptr {element}, ptr {outer}, i64 {index}"),
        ]
        source, to = ends if is_outward else ends[::-1]
        value = code.put(f"load {element}, ptr {source}, align 1")
        code.lines.append(f"store {element} {value}, ptr {to}, align 1")
        return []

    if size > _WRITTEN_OUT:
        code.count("0", str(size), [], move)
    for index in range(size * (size <= _WRITTEN_OUT)):
        move(str(index))
