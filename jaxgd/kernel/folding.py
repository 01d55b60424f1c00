"""What is known of an operation before the kernel runs.

`0 * x` is never folded for a real `x`, since that would hide a NaN.
"""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jaxgd.kernel.graph import Node

_ON_CONSTANTS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "copysign": np.copysign,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "lshr": 0, "mul": 1, "div": 1}


def neutral(op: str, dtype: str) -> Any:
    """The result of reducing nothing."""
    if op == "and":
        return ~np.zeros((), dtype)
    if op in ("max", "min"):
        return limits(dtype)[op == "min"]
    return _NEUTRAL[op]


@functools.cache
def limits(dtype: str) -> tuple[Any, Any]:
    if dtype[0] == "f":
        return -math.inf, math.inf
    bits = 8 * np.dtype(dtype).itemsize
    return (0, 2**bits - 1) if dtype[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def simplify(op: str, args: tuple["Node", ...], dtype: str) -> "Node | None":
    """A node that equals the operation and costs less, if there is one."""
    a, b = args[0], args[-1]
    if op == "select":
        return _select(*args)
    if a.op == b.op == "const" and (value := _evaluate(op, a, b, len(args), dtype)) is not None:
        return a.graph.const(value, dtype)
    if a.span and b.span and (decided := _decide(op, a, b)) is not None:
        return decided
    if op == a.op == "neg" or (op == a.op == "xor" and b is a.args[1]):
        return a.args[0]
    if b.op != "const" or len(args) != 2:
        return a if a is b and op in ("and", "or", "max", "min") else None
    if b.data == _NEUTRAL.get(op) or (op == "and" and dtype == "bool" and b.data):
        return a
    if not a.is_real:
        absorbs = op == "or" and dtype == "bool" if b.data else op in ("mul", "and")
        return b if absorbs else None
    if op == "mul" and b.data == -1:
        return -a
    if op == "div" and 1e-30 < abs(b.data) < 1e30:  # as XLA does
        return a * (1 / b.data)
    return None


def _select(test: "Node", yes: "Node", no: "Node") -> "Node | None":
    if test.op == "const" or yes is no:
        return yes if test.is_constant(True) else no
    if test.op == "xor" and test.args[1].is_constant(True):
        return test.graph.op("select", test.args[0], no, yes, dtype=yes.dtype)
    if yes.dtype == "bool" and no.op == "const":
        return ~test | yes if no.data else test & yes
    if yes.dtype == "bool" and yes.op == "const":
        return test | no if yes.data else ~test & no
    return None


def _evaluate(op: str, a: "Node", b: "Node", count: int, dtype: str) -> Any:
    with np.errstate(all="ignore"):
        if op in _ON_CONSTANTS:
            return _ON_CONSTANTS[op](*(a.data, b.data)[:count])
        if op == "div" and a.is_real:
            return a.data / b.data
        if op in ("div", "rem") and a.data >= 0 and b.data > 0:
            return divmod(a.data, b.data)[op == "rem"]
        if op == "convert" and (dtype[0] == "f" or not a.is_real or 0 <= a.data < 100):
            return a.data.astype(dtype)
        return a.data.view(dtype) if op == "bitcast" else None


def _decide(op: str, a: Any, b: Any) -> "Node | None":
    """Tests and clamps that the spans of two integers settle."""
    (least, most), (lower, upper) = a.span, b.span
    if op in ("max", "min") and (most <= lower or upper <= least):
        return b if (most <= lower) == (op == "max") else a
    if op == "lt" and (most < lower or least >= upper):
        return a.graph.const(most < lower, "bool")
    if op == "le" and (most <= lower or least > upper):
        return a.graph.const(most <= lower, "bool")
    return None


def span_of(node: "Node") -> tuple[int, int]:
    """The least and the most that an integer can be."""
    whole, spans = limits(node.dtype), [arg.span for arg in node.args]
    ends: tuple[int, ...]
    match node.op, spans:
        case "convert", [tuple(span)]:
            ends = span
        case "select", [_, tuple(yes), tuple(no)]:
            ends = yes + no
        case (("add" | "sub" | "mul" | "max" | "min"), [tuple(first), tuple(second)]):
            on_integers = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__}
            combine: Any = (on_integers | {"max": max, "min": min})[node.op]
            ends = tuple(combine(a, b) for a in first for b in second)
        case _:
            return whole
    return (min(ends), max(ends)) if whole[0] <= min(ends) and max(ends) <= whole[1] else whole
