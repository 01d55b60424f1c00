"""The compiler's language: a graph of pure operations on the scalars of one lane.

A node says what it computes and which loops it depends on, and never where it stands. So equal
nodes are one, and `target/schedule.py` is free to hoist them, drop them and fuse their loops.
A buffer is a value too: writing to one makes another.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.kernel import folding

MOST_NODES = 400_000
DEEPEST = 32
"""The first bits of `Node.free` stand for nested loops, and the rest for the indices of arrays."""

CHEAP = 2
"""A formula of so few operations is computed again, where a costlier one is kept in memory."""

_DEAR = frozenset({"div", "sqrt", "apply", "libm", "reduce"})
_COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne", "max", "min"})


class Unsupported(Exception):
    """The kernel cannot take this code. The message names the operation or the size."""


def _binary(op: str, swapped: bool = False) -> Callable[["Node", Any], "Node"]:
    if swapped:
        return lambda self, other: self.graph.op(op, self.like(other), self)
    return lambda self, other: self.graph.op(op, self, self.like(other))


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Node:
    """A scalar, or a buffer of `size` scalars."""

    graph: "Graph"
    op: str
    args: tuple["Node", ...]
    dtype: str
    data: Any
    varies: bool  # from lane to lane
    free: int  # a bit for each loop that it depends on
    number: int  # an order that is the same in every process
    size: int | None = None
    cost: int = 0  # of computing one element of an array again
    span: tuple[int, int] | None = None  # the least and the most that an integer can be

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swapped=True)
    __le__, __ge__ = _binary("le"), _binary("le", swapped=True)
    eq, ne, max, min = _binary("eq"), _binary("ne"), _binary("max"), _binary("min")
    with_sign_of = _binary("copysign")

    def __neg__(self) -> "Node":
        return self.then("neg") if self.is_real else 0 - self

    def __abs__(self) -> "Node":
        return self.then("abs") if self.is_real else self.max(-self)

    def __invert__(self) -> "Node":
        return self ^ self.like(~np.zeros((), self.dtype))

    def __bool__(self) -> bool:
        raise TypeError("A node has no value until the kernel runs.")

    @property
    def is_real(self) -> bool:
        return self.dtype[0] == "f"

    def is_constant(self, value: Any) -> bool:
        return self.op == "const" and self.data == value

    def like(self, value: Any) -> "Node":
        return value if isinstance(value, Node) else self.graph.const(value, self.dtype)

    def then(self, op: str) -> "Node":
        return self.graph.op(op, self)

    def to(self, dtype: str) -> "Node":
        if dtype == self.dtype:
            return self
        return self.ne(0) if dtype == "bool" else self.graph.op("convert", self, dtype=dtype)

    def bits_as(self, dtype: str) -> "Node":
        return self if dtype == self.dtype else self.graph.op("bitcast", self, dtype=dtype)

    def any(self) -> "Node":
        """Whether this holds in some lane."""
        return self.graph.node("any", (self,), "bool", varies=False) if self.varies else self


def where(test: Node, yes: Any, no: Any) -> Node:
    model = yes if isinstance(yes, Node) else no
    return test.graph.op("select", test, model.like(yes), model.like(no), dtype=model.dtype)


def fma(a: Node, b: Any, c: Any) -> Node:
    """`a * b + c`, rounded once."""
    return a.graph.op("fma", a, a.like(b), a.like(c))


@dataclasses.dataclass(frozen=True, slots=True)
class Offset:
    """A position that is known only when the kernel runs: `base + sum(node * stride)`."""

    terms: tuple[tuple[Any, int], ...]
    base: int = 0

    def __add__(self, other: Any) -> "Offset":
        if not isinstance(other, Offset):
            return Offset(self.terms, self.base + other)
        strides = dict(self.terms)
        for node, stride in other.terms:
            strides[node] = strides.get(node, 0) + stride
        terms = sorted(strides.items(), key=lambda term: term[0].number)
        return Offset(tuple(terms), self.base + other.base)

    def __mul__(self, factor: Any) -> "Offset":
        return Offset(tuple((n, stride * factor) for n, stride in self.terms), self.base * factor)

    __radd__ = __add__
    __rmul__ = __mul__

    @staticmethod
    def of(node: Node) -> "Position":
        return int(node.data) if node.op == "const" else Offset(((node.to("int64"), 1),))


type Position = int | Offset


def flatten(coordinates: Sequence[Position], shape: Sequence[int]) -> Position:
    flat: Position = 0
    for coordinate, length in zip(coordinates, shape, strict=True):
        flat = flat * length + coordinate
    return flat


class Write(NamedTuple):
    """The data of a "write": each value goes to its offset, for every value of the indices."""

    indices: tuple[Node, ...]
    values: dict[Offset, Node]
    base: Node | None  # holds whatever is not written


class Graph:
    """The nodes of one function."""

    def __init__(self) -> None:
        self.known: dict[Any, Node] = {}
        self.indices: dict[tuple[int, int], Node] = {}
        self.numbers = itertools.count()
        self.depth = 0  # of the loops that are being built
        self.pin = 0  # the bit of the innermost loop that may never run

    def new(
        self, op: str, args: tuple[Node, ...], dtype: str, data: Any, varies: bool, free: int
    ) -> Node:
        """A node that equals no other."""
        number = next(self.numbers)
        if number > MOST_NODES:
            raise Unsupported(f"its size, of over {MOST_NODES:,} scalar operations written out")
        span = folding.limits(dtype) if dtype[0] in "iu" else None
        return Node(self, op, args, dtype, data, varies, free, number, span=span)

    def buffer(self, op: str, dtype: str, size: int | None, varies: bool, **parts: Any) -> Node:
        args, free = parts.get("args", ()), parts.get("free", 0)
        node = self.new(op, args, dtype, parts.get("data"), varies, free)
        node.size = size
        return node

    def const(self, value: Any, dtype: str) -> Node:
        value = np.dtype(dtype).type(value)
        key = (dtype, value.tobytes())
        if (node := self.known.get(key)) is None:
            node = self.known[key] = self.new("const", (), dtype, value, False, 0)
            node.span = (int(value), int(value)) if dtype[0] in "iu" else None
        return node

    def op(self, op: str, *args: Node, dtype: str | None = None) -> Node:
        dtype = dtype or ("bool" if op in _COMPARISONS else args[0].dtype)
        if op in _COMMUTATIVE:  # a constant goes last
            a, b = args
            if b.op != "const" and (a.op == "const" or a.number > b.number):
                args = (b, a)
        simpler = folding.simplify(op, args, dtype)
        return self.node(op, args, dtype) if simpler is None else simpler

    def node(
        self,
        op: str,
        args: tuple[Node, ...],
        dtype: str,
        data: Any = None,
        varies: bool | None = None,
    ) -> Node:
        free, some_vary = 0, False
        for arg in args:
            free, some_vary = free | arg.free, some_vary or arg.varies
        if some_vary and op != "load":
            free |= self.pin
        key = (op, args, dtype, data, free)
        if (node := self.known.get(key)) is not None:
            return node
        varies = some_vary if varies is None else varies
        node = self.known[key] = self.new(op, args, dtype, data, varies, free)
        if dtype[0] in "iu":
            node.span = folding.span_of(node)
        if free >> DEEPEST:
            node.args = tuple(self._outside_loops(arg, free) for arg in args)
            if op == "load":
                strides = (stride for _, stride in data.terms)
                node.data = Offset(tuple(zip(node.args[1:], strides, strict=True)), data.base)
            is_address = not varies and not node.is_real
            own = 0 if op == "load" or is_address else 1
            dear = op in _DEAR or (op == "load" and any(arg.varies for arg in args[1:]))
            node.cost = min(own + 8 * dear + sum(arg.cost for arg in node.args), 64)
        return node

    def _outside_loops(self, node: Node, free: int) -> Node:
        """A formula that some of its user's loops do not change is tabulated before they run.

        That saves work, and keeps a sum from standing inside a loop over its own index.
        """
        loops = (1 << DEEPEST) - 1
        as_deep = (node.free & loops).bit_length() == (free & loops).bit_length()
        if node.cost <= CHEAP or (as_deep and node.free >> DEEPEST == free >> DEEPEST):
            return node
        if (key := ("tabulated", node)) not in self.known:
            indices, offset, size = self.table_for(node)
            self.known[key] = self.load(self.write(size, {offset: node}, indices), offset)
            self.known[key].span = node.span
        return self.known[key]

    def index(self, length: int, rank: int = 0) -> Node:
        """The index over an axis. Axes of one length share it, so that their loops can be one."""
        if (key := (length, rank)) not in self.indices:
            bit = 1 << (DEEPEST + len(self.indices))
            self.indices[key] = self.new("index", (), "int64", length, False, bit)
            self.indices[key].span = (0, length - 1)
        return self.indices[key]

    def table_for(self, node: Node) -> tuple[tuple[Node, ...], Any, int]:
        """The indices of a formula, its offset in a table of all its values, and their number."""
        indices = tuple(index for index in self.indices.values() if index.free & node.free)
        lengths = [index.data for index in indices]
        return indices, flatten(list(map(Offset.of, indices)), lengths), int(np.prod(lengths))

    def reduce(self, op: str, term: Node, index: Node) -> Node:
        """`op` over all the values of an index."""
        if (key := ("reduce", op, term, index, self.pin)) not in self.known:
            free = term.free | index.free
            total = self.new("total", (), term.dtype, None, term.varies, free)
            first = self.const(folding.neutral(op, term.dtype), term.dtype)
            parts = (first, self.op(op, total, term))
            free = parts[1].free & ~index.free
            node = self.new("reduce", parts, term.dtype, (index, total, op), term.varies, free)
            node.cost = 64 if free >> DEEPEST else 0
            self.known[key] = node
        return self.known[key]

    def table(self, values: np.ndarray) -> Node:
        return self.buffer("table", values.dtype.name, values.size, False, data=values.ravel())

    def load(self, buffer: Node, position: Position) -> Node:
        offset = _within(position, buffer.size)
        while not offset.terms and is_scalars(buffer):
            if offset in buffer.data.values:
                return buffer.data.values[offset]
            if buffer.data.base is None:
                break
            buffer = buffer.data.base
        if buffer.op == "table" and not offset.terms:
            return self.const(buffer.data[offset.base], buffer.dtype)
        return self.node("load", (buffer, *(n for n, _ in offset.terms)), buffer.dtype, offset)

    def write(
        self,
        base: Node | int,
        values: dict[Any, Node],
        indices: Iterable[Node] = (),
        varies: bool = False,
    ) -> Node:
        """A buffer with some values replaced. A number as `base` is the size of a new one."""
        old, size = (base, base.size) if isinstance(base, Node) else (None, base)
        indices = tuple(indices)
        values = {
            _within(position, size): self._outside_loops(node, node.free | union(indices))
            for position, node in values.items()
        }
        terms = list(dict.fromkeys(node for offset in values for node, _ in offset.terms))
        varies = varies or any(node.varies for node in (*values.values(), *terms))
        if old is not None:
            old = self.spread(old) if varies else old
            varies = old.varies
        known = (*values.values(), *([] if old is None else [old]))
        data, args = Write(indices, values, old), (*known, *terms)
        free = union(args) & ~union(data.indices)
        return self.buffer("write", args[0].dtype, size, varies, args=args, free=free, data=data)

    def spread(self, buffer: Node) -> Node:
        """A buffer with a copy for each lane."""
        if buffer.varies:
            return buffer
        if not buffer.size:
            return self.buffer("table", buffer.dtype, 0, True, data=np.zeros(0))
        if is_scalars(buffer) and len(buffer.data.values) == buffer.size:
            return self.write(buffer.size, buffer.data.values, varies=True)
        index = self.index(buffer.size)
        values = {Offset.of(index): self.load(buffer, Offset.of(index))}
        return self.write(buffer.size, values, [index], varies=True)


def is_scalars(buffer: Node) -> bool:
    """Whether this is a write to places that are known now."""
    return buffer.op == "write" and not next(iter(buffer.data.values)).terms


def union(nodes: Iterable[Node]) -> int:
    return functools.reduce(lambda free, node: free | node.free, nodes, 0)


def _within(position: Position, size: Any) -> Offset:
    """Every access passes here, and is proved to lie inside its buffer whatever the input is."""
    offset = position if isinstance(position, Offset) else Offset((), position)
    least = most = offset.base
    for node, stride in offset.terms:
        ends = node.span[0] * stride, node.span[1] * stride
        least, most = least + min(ends), most + max(ends)
    if least < 0 or most >= size:
        raise Unsupported("an index that may lie outside its array")
    return offset
