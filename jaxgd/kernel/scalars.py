"""An element of an array: one node, or a pair of them for a complex number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.kernel.graph import Graph, Node, Unsupported, where

_PARTS = {"complex64": "float32", "complex128": "float64"}
_PLAIN = {"bool", *_PARTS.values(), *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))}


class Complex(NamedTuple):
    real: Node
    imag: Node

    def __add__(self, other: Any) -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Any) -> "Complex":
        (a, b), (c, d) = self, other
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: "Complex") -> "Complex":
        """Smith's form, which squares nothing."""
        (a, b), (c, d) = self, other
        is_wide = abs(c) >= abs(d)
        large, small = where(is_wide, c, d), where(is_wide, d, c)
        ratio = where(large.eq(0), 0, small / large)
        scale = large + small * ratio
        real = where(is_wide, a + b * ratio, a * ratio + b)
        imag = where(is_wide, b - a * ratio, b * ratio - a)
        return Complex(real / scale, imag / scale)

    def like(self, value: complex) -> "Complex":
        return Complex(self.real.like(value.real), self.real.like(value.imag))


type Scalar = Any  # a Node or a Complex


def dtype_name(dtype: Any) -> str:
    name = str(dtype)
    if name not in _PLAIN and name not in _PARTS:
        raise Unsupported(f"the dtype {name}")
    return name


def part_dtype(dtype: str) -> str:
    return _PARTS.get(dtype, dtype)


def part_count(dtype: str) -> int:
    return 2 if dtype in _PARTS else 1


def parts(scalar: Scalar) -> Sequence[Node]:
    return scalar if isinstance(scalar, Complex) else (scalar,)


def joined(nodes: Sequence[Node]) -> Scalar:
    return nodes[0] if len(nodes) == 1 else Complex(*nodes)


def constant(graph: Graph, value: Any, dtype: str) -> Scalar:
    numbers = np.array([value], dtype).view(part_dtype(dtype))
    return joined([graph.const(number, part_dtype(dtype)) for number in numbers])


def choose(test: Node, yes: Scalar, no: Scalar) -> Scalar:
    return joined([where(test, a, b) for a, b in zip(parts(yes), parts(no), strict=True)])


def convert(scalar: Scalar, dtype: str) -> Scalar:
    nodes = [node.to(part_dtype(dtype)) for node in parts(scalar)]
    if dtype in _PARTS:
        return Complex(nodes[0], nodes[1] if len(nodes) > 1 else nodes[0].like(0))
    return nodes[0] | nodes[-1] if dtype == "bool" else nodes[0]


def combine(op: str, a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(a, Complex):
        return a.graph.op(op, a, b)
    if op not in ("add", "sub", "mul"):
        raise Unsupported(f"the operation {op} of complex numbers")
    return a + b if op == "add" else a - b if op == "sub" else a * b
