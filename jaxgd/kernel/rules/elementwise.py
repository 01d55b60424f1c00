"""Operations on each element alone, with XLA's results at the edges."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxgd.kernel import arrays, scalars
from jaxgd.kernel.arrays import Array
from jaxgd.kernel.functions import complex_plane, elementary, special
from jaxgd.kernel.functions.tools import libm, power
from jaxgd.kernel.graph import Node, Unsupported, fma, where
from jaxgd.kernel.rules.movement import Patchwork
from jaxgd.kernel.scalars import Complex, Scalar
from jaxgd.kernel.translation import Translator, dtype_of, rule, shape_of


def _bits(x: Node) -> int:
    return 8 * np.dtype(x.dtype).itemsize


def _divided(op: str, a: Node, b: Node) -> Node:
    """Whole numbers. A divisor of 0, and the one quotient that overflows, must not trap."""
    is_minus_one = b.eq(-1) if b.dtype[0] == "i" else b.graph.const(False, "bool")
    result = a.graph.op(op, a, where(b.eq(0) | is_minus_one, 1, b))
    if op == "rem":
        return where(b.eq(0), a, result)
    return where(b.eq(0), ~a.like(0), where(is_minus_one, -a, result))


def _shifted(op: str, x: Node, count: Node) -> Node:
    last = _bits(x) - 1
    fits = (count >= 0) & (count <= last)
    shifted = x.graph.op(op, x, where(fits, count, last))
    return shifted if op == "ashr" else where(fits, shifted, 0)


def _sign(x: Node) -> Node:
    if x.is_real:
        return where(abs(x) > 0, x.like(1).with_sign_of(x), x)
    return x.min(1) if x.dtype[0] == "u" else x.max(-1).min(1)


def _rounded(x: Node, rounding_method: Any) -> Node:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return x.then("rint")
    whole = abs(x).then("floor")
    return where(abs(x) - whole >= 0.5, whole + 1, whole).with_sign_of(x)


def _in_total_order(compare: Callable[[Node, Node], Node]) -> Callable[[Node, Node], Node]:
    def key(x: Node) -> Node:
        if not x.is_real:
            return x
        bits = x.bits_as(f"int{_bits(x)}")
        return where(bits < 0, bits ^ (2 ** (_bits(x) - 1) - 1), bits)

    return lambda a, b: compare(key(a), key(b))


def _select(which: Node, *cases: Scalar) -> Scalar:
    if which.dtype == "bool":
        return scalars.choose(which, cases[-1], cases[0])
    chosen = cases[0]
    for n, case in enumerate(cases[1:], 1):
        chosen = scalars.choose(which >= n, case, chosen)
    return chosen


def _bitcast(x: Node, new_dtype: Any) -> Node:
    if np.dtype(new_dtype).itemsize != np.dtype(x.dtype).itemsize or x.dtype == "bool":
        raise Unsupported("the operation bitcast_convert_type to another width")
    return x.bits_as(scalars.dtype_name(new_dtype))


_ON_ANY: dict[str, Callable[..., Scalar]] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (x.like(1) - x) * (x.like(1) + x),
    "integer_pow": power,
    "polynomial": lambda x, *terms: functools.reduce(lambda a, c: a * x + c, reversed(terms)),
    "select_n": _select,
    "convert_element_type": lambda x, new_dtype: scalars.convert(x, scalars.dtype_name(new_dtype)),
    "conj": lambda x: Complex(x.real, -x.imag) if isinstance(x, Complex) else Complex(x, x.like(0)),
}
_ON_REALS: dict[str, Callable[..., Scalar]] = {
    "div": lambda a, b: a / b if a.is_real else _divided("div", a, b),
    "rem": lambda a, b: libm("fmod", a, b) if a.is_real else _divided("rem", a, b),
    "fma": fma,
    "fmuladd": fma,
    "abs": lambda x: x if x.dtype[0] == "u" else abs(x),
    "sign": _sign,
    "max": lambda a, b: a | b if a.dtype == "bool" else a.max(b),
    "min": lambda a, b: a & b if a.dtype == "bool" else a.min(b),
    "clamp": lambda lower, x, upper: x.max(lower).min(upper),
    "sqrt": lambda x: x.then("sqrt"),
    "rsqrt": lambda x: 1 / x.then("sqrt"),
    "cbrt": functools.partial(libm, "cbrt"),
    "nextafter": functools.partial(libm, "nextafter"),
    "floor": lambda x: x.then("floor"),
    "ceil": lambda x: x.then("ceil"),
    "round": _rounded,
    "is_finite": lambda x: abs(x) < np.inf,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": functools.partial(_shifted, "shl"),
    "shift_right_logical": functools.partial(_shifted, "lshr"),
    "shift_right_arithmetic": functools.partial(_shifted, "ashr"),
    "eq": Node.eq,
    "ne": Node.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq_to": _in_total_order(Node.eq),
    "lt_to": _in_total_order(operator.lt),
    "le_to": _in_total_order(operator.le),
    "bitcast_convert_type": _bitcast,
    "complex": Complex,
    **elementary.FUNCTIONS,
    **special.FUNCTIONS,
}
_PARAMETERS = ("y", "new_dtype", "rounding_method")


@rule(*_ON_ANY, *_ON_REALS, *complex_plane.FUNCTIONS)
def _elementwise(translator: Translator, equation: JaxprEqn, *inputs: Array) -> Array:
    name, output = equation.primitive.name, equation.outvars[0]
    if name in ("add", "add_any"):
        for patched, other in (inputs[::-1], inputs):
            if isinstance(patched, Patchwork) and (total := patched.added_to(other)):
                return total
    is_complex = any(scalars.part_count(array.dtype) > 1 for array in inputs)
    function = _ON_ANY.get(name) or (complex_plane.FUNCTIONS if is_complex else _ON_REALS).get(name)
    if function is None or equation.params.get("out_dtype") not in (None, inputs[0].dtype):
        raise Unsupported(f"the operation {name} on {inputs[0].dtype}")
    if name == "convert_element_type" and inputs[0].dtype == dtype_of(output):
        return inputs[0]
    options = [equation.params[key] for key in _PARAMETERS if key in equation.params]
    return arrays.formula(
        translator.graph,
        shape_of(output),
        dtype_of(output),
        lambda point: function(*(array.broadcast_at(point) for array in inputs), *options),
    )
