"""Operations on scalars as LLVM's instructions. What varies is a vector, with one entry a lane."""

import itertools
import struct
from typing import NamedTuple

import numpy as np

from jaxgd.kernel.graph import Offset
from jaxgd.kernel.target.steps import Step

_REALS = {"float32": "float", "float64": "double"}
_INTRINSICS = {
    "abs": "fabs",
    **{op: op for op in ("sqrt", "floor", "ceil", "rint", "copysign", "fma")},
}
_SIGNED = {"div": "{}div", "rem": "{}rem"}


class Lanes(NamedTuple):
    width: int
    bits: int  # of the usual float; a varying flag has as many, all set or all clear

    def element(self, dtype: str, varies: bool) -> str:
        """The type of one lane's part in memory."""
        return _REALS.get(dtype) or f"i{8 * self.element_bytes(dtype, varies)}"

    def element_bytes(self, dtype: str, varies: bool) -> int:
        return self.bits // 8 if dtype == "bool" and varies else np.dtype(dtype).itemsize

    def stored(self, dtype: str, varies: bool) -> str:
        element = self.element(dtype, varies)
        return f"<{self.width} x {element}>" if varies else element

    def type(self, dtype: str, varies: bool) -> str:
        return "i1" if dtype == "bool" and not varies else self.stored(dtype, varies)

    def bytes_of(self, space: Step) -> int:
        copies = self.width if space.varies else 1
        return space.size * copies * self.element_bytes(space.dtype, space.varies)


def literal(value: np.generic) -> str:
    if value.dtype.kind == "f":
        return "0x" + struct.pack(">d", value if value == value else np.nan).hex()
    return str(-int(value) if value.dtype.kind == "b" else int(value))


class Writer:
    """The lines of one function."""

    library = ""  # what the names of the C library's functions begin with

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.lines = lanes, list[str]()
        self.names: dict[Step, str] = {}
        self.declarations: dict[str, str] = {}
        self.counter = itertools.count()
        self.flags = f"<{lanes.width} x i1>"

    def fresh(self) -> str:
        return f"%v{next(self.counter)}"

    def put(self, text: str) -> str:
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def call(self, name: str, result: str, args: list[tuple[str, str]]) -> str:
        self.declarations[name] = f"declare {result} @{name}({', '.join(t for t, _ in args)})"
        text = f"call {result} @{name}({', '.join(map(' '.join, args))})"
        if result != "void":
            return self.put(text)
        self.lines.append(text)
        return ""

    def operand(self, step: Step, varies: bool) -> str:
        """Its name, after copying it to every lane if it must vary."""
        element = self.lanes.element(step.dtype, True)
        if step.op == "const":
            return f"splat ({element} {literal(step.data)})" if varies else literal(step.data)
        name = self.names[step]
        if step.varies or not varies:
            return name
        return self.splat(
            element, self.put(f"sext i1 {name} to {element}") if step.dtype == "bool" else name
        )

    def splat(self, element: str, name: str) -> str:
        vector = f"<{self.lanes.width} x {element}>"
        first = self.put(f"insertelement {vector} poison, {element} {name}, i32 0")
        everywhere = f"<{self.lanes.width} x i32> zeroinitializer"
        return self.put(f"shufflevector {vector} {first}, {vector} poison, {everywhere}")

    def typed(self, step: Step, varies: bool) -> tuple[str, str]:
        return self.lanes.type(step.dtype, varies), self.operand(step, varies)

    def test(self, flag: Step, varies: bool) -> str:
        kind, name = self.typed(flag, varies)
        if not varies:
            return f"i1 {name}"
        return f"{self.flags} {self.put(f'icmp slt {kind} {name}, zeroinitializer')}"

    def mask(self, kind: str, name: str) -> str:
        """An integer with a bit for each lane whose flag is set."""
        flags = self.put(f"icmp slt {kind} {name}, zeroinitializer")
        return self.put(f"bitcast {self.flags} {flags} to i{self.lanes.width}")

    def compute(self, step: Step) -> str:
        op, varies, kind = step.op, step.varies, self.lanes.type(step.dtype, step.varies)
        if op == "any":
            return self.put(
                f"icmp ne i{self.lanes.width} {self.mask(*self.typed(step.args[0], True))}, 0"
            )
        if op == "select":
            test, (yes, no) = (
                self.test(step.args[0], varies),
                (self.operand(a, varies) for a in step.args[1:]),
            )
            return self.put(f"select {test}, {kind} {yes}, {kind} {no}")
        if op == "convert":
            return self._convert(step, kind)
        args = [self.typed(arg, varies) for arg in step.args]
        (own, a), b, letter = args[0], args[-1][1], step.args[0].dtype[0]
        sign = "s" if letter == "i" else "u"
        if op in ("lt", "le", "eq", "ne"):
            if letter == "f":
                code = f"fcmp {'u' if op == 'ne' else 'o'}{op}"
            else:
                code = f"icmp {sign * (op[0] == 'l')}{op}"
            flags = self.put(f"{code} {own} {a}, {b}")
            return self.put(f"sext {self.flags} {flags} to {kind}") if varies else flags
        if op == "fused":
            for n, is_negated in zip((0, 2), step.data, strict=True):
                args[n] = (kind, self.put(f"fneg {kind} {args[n][1]}")) if is_negated else args[n]
            return self._intrinsic("fmuladd", step, args)
        if op in ("max", "min") and letter == "f":
            return self._extreme(step, kind, a, b)
        if op in ("max", "min") or op in _INTRINSICS:
            return self._intrinsic(_INTRINSICS.get(op, sign + op), step, args)
        if op == "libm":
            return self._lane_by_lane(step, args)
        if op == "bitcast":
            return self.put(f"bitcast {own} {a} to {kind}")
        if op == "neg":
            return self.put(f"fneg {kind} {a}")
        code = "f" + op if letter == "f" else _SIGNED.get(op, op).format(sign)
        return self.put(f"{code} {kind} {a}, {b}")

    def _extreme(self, step: Step, kind: str, a: str, b: str) -> str:
        """NaN wins: the CPU's instruction gives `a` if either is one, and all bits set is one."""
        wins = self.put(f"fcmp {'ogt' if step.op == 'max' else 'olt'} {kind} {b}, {a}")
        flags = self.flags if step.varies else "i1"
        value = self.put(f"select {flags} {wins}, {kind} {b}, {kind} {a}")
        bits = self.lanes.type(step.dtype.replace("float", "int"), step.varies)
        spoilt = self.put(f"sext {flags} {self.put(f'fcmp uno {kind} {b}, {b}')} to {bits}")
        merged = self.put(f"or {bits} {self.put(f'bitcast {kind} {value} to {bits}')}, {spoilt}")
        return self.put(f"bitcast {bits} {merged} to {kind}")

    def _suffix(self, step: Step, varies: bool) -> str:
        bits = 8 * self.lanes.element_bytes(step.dtype, varies)
        return f"v{self.lanes.width}" * varies + f"{'f' if step.dtype[0] == 'f' else 'i'}{bits}"

    def _intrinsic(self, name: str, step: Step, args: list[tuple[str, str]]) -> str:
        return self.call(f"llvm.{name}.{self._suffix(step, step.varies)}", args[0][0], args)

    def _convert(self, step: Step, kind: str) -> str:
        (source,), varies = step.args, step.varies
        if source.dtype == "bool":
            one, zero = (
                Step("const", (), step.dtype, data=np.dtype(step.dtype).type(n)) for n in (1, 0)
            )
            return self.compute(Step("select", (source, one, zero), step.dtype, varies))
        own, name = self.typed(source, varies)
        old, new = np.dtype(source.dtype), np.dtype(step.dtype)
        if old.kind == "f" and new.kind != "f":
            suffixes = f"{self._suffix(step, varies)}.{self._suffix(source, varies)}"
            return self.call(
                f"llvm.fpto{'si' if new.kind == 'i' else 'ui'}.sat.{suffixes}", kind, [(own, name)]
            )
        if old.kind == "f":
            code = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif new.kind == "f":
            code = "sitofp" if old.kind == "i" else "uitofp"
        elif new.itemsize > old.itemsize:
            code = "sext" if old.kind == "i" else "zext"
        else:
            code = "trunc" if new.itemsize < old.itemsize else "bitcast"
        return self.put(f"{code} {own} {name} to {kind}")

    def _lane_by_lane(self, step: Step, args: list[tuple[str, str]]) -> str:
        if not step.varies:
            return self.call(self.library + step.data, args[0][0], args)
        element, kind, result = _REALS[step.dtype], args[0][0], "poison"
        for lane in range(self.lanes.width):
            own = [
                (element, self.put(f"extractelement {kind} {name}, i32 {lane}")) for _, name in args
            ]
            value = self.call(self.library + step.data, element, own)
            result = self.put(f"insertelement {kind} {result}, {element} {value}, i32 {lane}")
        return result

    def _address(self, space: Step, offset: Offset) -> tuple[str, bool]:
        """A pointer to an element, or a vector with a pointer for each lane; and which it is."""
        stored, pointer = self.lanes.stored(space.dtype, space.varies), self.names[space]
        kind, width = "ptr", self.lanes.width
        for term, stride in sorted(offset.terms, key=lambda pair: pair[0].varies):
            index, name = self.typed(term, term.varies)
            if stride != 1:
                name = self.put(
                    f"mul {index} {name}, {f'splat (i64 {stride})' if term.varies else stride}"
                )
            pointer = self.put(f"getelementptr {stored}, {kind} {pointer}, {index} {name}")
            kind = f"<{width} x ptr>" if term.varies else kind
        if offset.base:
            pointer = self.put(f"getelementptr {stored}, {kind} {pointer}, i64 {offset.base}")
        if kind != "ptr" and space.varies:
            element, each = (
                self.lanes.element(space.dtype, True),
                ", ".join(f"i64 {n}" for n in range(width)),
            )
            pointer = self.put(
                f"getelementptr {element}, {kind} {pointer}, <{width} x i64> <{each}>"
            )
        return pointer, kind != "ptr"

    def _scattered(
        self, name: str, space: Step, pointers: str
    ) -> tuple[str, str, list[tuple[str, str]]]:
        element, width = self.lanes.element(space.dtype, space.varies), self.lanes.width
        suffix = f"v{width}{self._suffix(space, space.varies).removeprefix(f'v{width}')}.v{width}p0"
        args = [(f"<{width} x ptr>", pointers), ("i32", "1"), (self.flags, "splat (i1 true)")]
        return f"llvm.masked.{name}.{suffix}", f"<{width} x {element}>", args

    def load(self, step: Step) -> str:
        (space,), kind = step.args, self.lanes.type(step.dtype, step.varies)
        pointer, is_scattered = self._address(space, step.data)
        if is_scattered:
            name, stored, args = self._scattered("gather", space, pointer)
            value = self.call(name, stored, [*args, (stored, "poison")])
        else:
            stored = self.lanes.stored(space.dtype, space.varies)
            value = self.put(f"load {stored}, ptr {pointer}, align {self.alignment(space)}")
        if space.dtype != "bool" or space.varies:
            return value
        flags = self.put(f"icmp ne {stored} {value}, zeroinitializer")
        return self.put(f"sext {self.flags} {flags} to {kind}") if step.varies else flags

    def store(self, step: Step) -> None:
        space, source = step.args
        kind, value = self.typed(source, space.varies)
        if kind == "i1":
            kind, value = "i8", self.put(f"zext i1 {value} to i8")
        pointer, is_scattered = self._address(space, step.data)
        if is_scattered:
            name, _, args = self._scattered("scatter", space, pointer)
            self.call(name, "void", [(kind, value), *args])
        else:
            code, alignment = self.store_code(source), self.alignment(space)
            self.lines.append(f"{code} {kind} {value}, ptr {pointer}, align {alignment}")

    def store_code(self, source: Step) -> str:
        """LLVM would make a masked store of a choice, and those are very slow on AMD's CPUs."""
        return "store volatile" if source.op == "select" else "store"

    def alignment(self, space: Step) -> int:
        """The caller's own arrays may lie anywhere."""
        return min(self.lanes.bytes_of(space) // space.size, 64) if space.varies else 1
