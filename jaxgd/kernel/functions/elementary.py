"""Exponentials, logarithms, powers, and circular and hyperbolic functions, in both dtypes."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from jaxgd.kernel.functions.tools import compiled, libm, power, rarely, series
from jaxgd.kernel.graph import Node, fma, where

_LOG_2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
_LARGEST_REDUCED = {"float32": 2.0**15, "float64": 2.0**30}  # angles; the C library takes the rest
_LARGEST_EXPONENT = {"float32": 88.72283, "float64": 709.782712893384}  # with a finite exp
_SATURATED = 40.0  # exp(-x) is lost beside 1
_ATANH_RANGE = (3 - 2 * 2**0.5) ** 2


def _pieces(number: Fraction, like: Node, count: int) -> list[float]:
    """A number as a sum of some that this dtype holds."""
    pieces: list[float] = []
    for _ in range(count):
        pieces.append(float(np.dtype(like.dtype).type(float(number))))
        number -= Fraction(pieces[-1])
    return pieces


def _as_bits(x: Node) -> Node:
    return x.bits_as(x.dtype.replace("float", "uint"))


def _nearest_whole(x: Node, factor: float) -> tuple[Node, Node]:
    """`x * factor` rounded, and an integer whose low bits are those of that number."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = fma(x, factor, shift)
    return shifted - shift, _as_bits(shifted)


def _reduced_exponential(x: Node, rest: Node | None = None) -> tuple[Node, Node]:
    """With exp(x + rest) as 2ⁿ(1 + p): p, and n in the place of a float's exponent."""
    whole, bits = _nearest_whole(x, 1 / math.log(2))
    for piece in _pieces(_LOG_2, x, 2):
        x = fma(whole, -piece, x)
    x = x if rest is None else x + rest
    tail = series(x, lambda n: 1 / math.factorial(n + 2), -0.35, 0.35, 1)
    return fma(x * x, tail, x), bits << np.finfo(x.dtype).nmant


def _unless_overflown(x: Node, value: Node) -> Node:
    return where(x <= _LARGEST_EXPONENT[x.dtype], value, x + np.inf)


def exponential(x: Node, rest: Node | None = None) -> Node:
    """`exp(x + rest)`, where `rest` holds digits that `x` has no room for."""
    fraction, exponent = _reduced_exponential(x, rest)
    value = (_as_bits(fraction + 1) + exponent).bits_as(x.dtype)
    least = math.log(np.finfo(x.dtype).tiny)
    return rarely(
        ~(abs(x) < -least), lambda: [_unless_overflown(x, where(x < least, 0, value))], [value]
    )[0]


@compiled(np.exp)
def exp(x: Node) -> Node:
    return exponential(x)


@compiled(np.exp2)
def _exp2(x: Node) -> Node:
    high, low = _pieces(_LOG_2, x, 2)
    value = exponential(x * high, fma(x, low, fma(x, high, -(x * high))))
    return where(x >= np.finfo(x.dtype).maxexp, np.inf, value)


@compiled(np.expm1)
def expm1(x: Node) -> Node:
    fraction, exponent = _reduced_exponential(x.max(-_SATURATED))
    half = (_as_bits(x.like(0.5)) + exponent).bits_as(x.dtype)
    value = 2 * fma(half, fraction, half - 0.5)
    return _unless_overflown(x, where(abs(x) < np.finfo(x.dtype).eps / 2, x, value))


def _split(x: Node) -> tuple[Node, Node]:
    """With x as 2ⁿ(1 + f) and 1 + f within √2 of 1: n and f."""
    info, one, least = np.finfo(x.dtype), _as_bits(x.like(1)), _as_bits(x.like(0.5**0.5))
    biased = (_as_bits(x) + (one - least)) >> info.nmant
    shift = 2.0**info.nmant
    whole = (biased | _as_bits(x.like(shift))).bits_as(x.dtype) - (shift + info.maxexp - 1)
    return whole, (_as_bits(x) + one - (biased << info.nmant)).bits_as(x.dtype) - 1


def _log_near_one(f: Node) -> Node:
    """log(1 + f) is 2 atanh(f / (2 + f))."""
    s = f / (2 + f)
    tail = series(s * s, lambda n: 2 / (2 * n + 3), 0, _ATANH_RANGE, 8)
    return fma(s, fma(s * s, tail, -f), f)


def _unless_edge(x: Node, logarithm: Node) -> Node:
    tiny = np.finfo(x.dtype).tiny  # a GPU does not flush smaller float64 numbers to zero

    def edge() -> list[Node]:
        return [where(abs(x) < tiny, -np.inf, where(x < 0, np.nan, x))]

    return rarely(~((x >= tiny) & (x < np.inf)), edge, [logarithm])[0]


@compiled(np.log)
def log(x: Node) -> Node:
    whole, f = _split(x)
    return _unless_edge(x, fma(whole, math.log(2), _log_near_one(f)))


@compiled(np.log2)
def _log2(x: Node) -> Node:
    whole, f = _split(x)
    return _unless_edge(x, fma(_log_near_one(f), 1 / math.log(2), whole))


@compiled(np.log1p)
def log1p(x: Node) -> Node:
    whole, f = _split(x + 1)
    f = where(whole.eq(0), x, f)  # x has digits that 1 + x has lost
    value = fma(whole, math.log(2), _log_near_one(f))
    return _unless_edge(x + 1, where(abs(x) < np.finfo(x.dtype).eps / 2, x, value))


def _sum(large: Node, small: Node) -> tuple[Node, Node]:
    """A sum, and what rounding took from it."""
    total = large + small
    return total, small - (total - large)


def _product(a: Node, b: Any) -> tuple[Node, Node]:
    return a * b, fma(a, b, -(a * b))


@compiled()
def _long_logarithm(x: Node) -> tuple[Node, Node]:
    """In two parts, since a power multiplies its error by up to 700."""
    whole, f = _split(x)
    divisor, divisor_rest = _sum(f.like(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_rest = fma(s, -divisor_rest, fma(s, -divisor, f)) * inverse
    square, square_rest = _product(s, s)
    cube, cube_rest = _product(square, s)
    thirds, log_2 = _pieces(Fraction(2, 3), x, 2), _pieces(_LOG_2, x, 2)
    term, rest = _product(cube, thirds[0])
    tail = series(square, lambda n: 2 / (2 * n + 5), 0, _ATANH_RANGE, 1)
    rest = fma(fma(square_rest, s, cube_rest), thirds[0], rest)
    rest = fma(cube, fma(square, tail, thirds[1]), rest)
    rest = fma(2 * s_rest, 1 + square, rest)
    near_one, first_loss = _sum(2 * s, term)
    scaled, scaled_rest = _product(whole, log_2[0])
    total, second_loss = _sum(scaled, near_one)
    total, rest = _sum(total, fma(whole, log_2[1], scaled_rest + second_loss) + (rest + first_loss))
    return _unless_edge(x, total), rest


def _pow(x: Node, y: Node) -> Node:
    """The logarithm is a call of its own, which leaves a loop if the base is fixed."""
    if y.op == "const" and y.data in range(-2, 5):
        return power(x, int(y.data))
    if y.is_constant(0.5) or y.is_constant(-0.5):
        return power(abs(where(x.eq(-np.inf), x, x.then("sqrt"))), int(2 * y.data))
    return _raised(x, y.to(x.dtype), *_long_logarithm(abs(x)))


@compiled()
def _raised(x: Node, y: Node, logarithm: Node, rest: Node) -> Node:
    exponent, exponent_rest = _product(logarithm, y)
    value = exponential(exponent, fma(rest, y, exponent_rest))

    def at_edges() -> list[Node]:
        is_whole = y.then("floor").eq(y)
        is_odd = is_whole & (y * 0.5).then("floor").ne(y * 0.5)
        signed = where(is_odd, value.with_sign_of(x), value)
        signed = where((x < 0) & (x > -np.inf) & ~is_whole, np.nan, signed)
        return [where(y.eq(0) | x.eq(1) | (x.eq(-1) & abs(y).eq(np.inf)), 1, signed)]

    return rarely(~((x > 0) & (abs(exponent) < np.inf)), at_edges, [value])[0]


def _turned(x: Node, quarters: Node) -> tuple[Node, Node]:
    """The sine and cosine of x, within π/4 of zero, plus so many quarter turns."""
    square = x * x

    def tail(first: int, error: float) -> Node:
        return series(
            square, lambda n: -((-1) ** n) / math.factorial(2 * n + first), 0, 0.63, error
        )

    sine, cosine = fma(x * square, tail(3, 0.3), x).with_sign_of(x), fma(square, tail(2, 0.3), 1)
    last = 8 * np.dtype(x.dtype).itemsize - 1
    is_odd = (quarters << last).bits_as(quarters.dtype[1:]) < 0

    def signed(value: Node, count: Node) -> Node:
        return (_as_bits(value) ^ ((count << (last - 1)) & (1 << last))).bits_as(x.dtype)

    return (
        signed(where(is_odd, cosine, sine), quarters),
        signed(where(is_odd, sine, cosine), quarters + 1),
    )


@compiled(lambda x: (np.sin(x), np.cos(x)))
def sine_and_cosine(x: Node) -> tuple[Node, ...]:
    """By Cody and Waite's reduction. A derivative needs both, and they share most of the work."""
    (whole, quarters), rest = _nearest_whole(x, 2 / math.pi), x
    for piece in _pieces(_HALF_PI, x, 3):
        rest = fma(whole, -piece, rest)
    is_huge = abs(x) > _LARGEST_REDUCED[x.dtype]
    usual = _turned(where(x.eq(0), x, rest), quarters)
    return tuple(rarely(is_huge, lambda: [libm("sin", x), libm("cos", x)], usual))


@compiled()
def of_half_turns(x: Node) -> tuple[Node, Node]:
    """The sine and cosine of πx."""
    x = x - 2 * (x * 0.5).then("rint")
    whole, quarters = _nearest_whole(x, 2)
    return _turned(fma(whole, -0.5, x) * math.pi, quarters)


@compiled(np.arctan2)
def atan2(y: Node, x: Node) -> Node:
    large, small = abs(x).max(abs(y)), abs(x).min(abs(y))
    ratio = where(large.eq(small), where(large.eq(0), large, 1), small / large)
    is_turned = ratio > 2**0.5 - 1
    t = where(is_turned, (ratio - 1) / (ratio + 1), ratio)
    tail = series(t * t, lambda n: -((-1) ** n) / (2 * n + 3), 0, (2**0.5 - 1) ** 2, 1)
    angle = fma(t * (t * t), tail, t)
    angle = where(is_turned, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return where(x.like(1).with_sign_of(x) < 0, math.pi - angle, angle).with_sign_of(y)


def _other_side(x: Node) -> Node:
    return ((1 - x) * (1 + x)).then("sqrt")


@compiled(np.tanh)
def _tanh(x: Node) -> Node:
    fraction, exponent = _reduced_exponential(x.like(_SATURATED).min(2 * abs(x)))
    scale = (_as_bits(x.like(1)) + exponent).bits_as(x.dtype)
    rise = fma(scale, fraction, scale - 1)
    return (rise / (rise + 2)).with_sign_of(x)


@compiled(lambda x: (np.sinh(x), np.cosh(x)))
def sinh_and_cosh(x: Node) -> tuple[Node, ...]:
    rise = expm1(abs(x))
    fall = rise / (rise + 1)
    usual = (rise + fall) * 0.5, fma(rise * 0.5, fall, 1)

    def far_out() -> list[Node]:  # exp overflows first
        root = exp(abs(x) * 0.5)
        return [root * 0.5 * root] * 2

    sine, cosine = rarely(rise.eq(np.inf), far_out, usual)
    return sine.with_sign_of(x), cosine


def _area(x: Node, excess: Node) -> Node:
    """log(1 + excess), which is log(2x) for an x whose square may overflow."""
    is_far = x > 1e9
    return log1p(where(is_far, x - 1, excess)) + where(is_far, x.like(math.log(2)), 0)


def _asinh(x: Node) -> Node:
    excess = abs(x) + x * x / (1 + fma(x, x, 1).then("sqrt"))
    return _area(abs(x), excess).with_sign_of(x)


def _acosh(x: Node) -> Node:
    return where(x < 1, np.nan, _area(x, (x - 1) + ((x - 1) * (x + 1)).then("sqrt")))


def _in_half_turns(angle: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *args: angle(*args) / math.pi


_ANGLES: dict[str, Callable[..., Node]] = {
    "asin": lambda x: atan2(x, _other_side(x)),
    "acos": lambda x: atan2(_other_side(x), x),
    "atan": lambda x: atan2(x, x.like(1)),
    "atan2": atan2,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": exp,
    "exp2": _exp2,
    "expm1": expm1,
    "exp2m1": lambda x: where(abs(x) < 1, expm1(x * math.log(2)), _exp2(x) - 1),
    "logistic": lambda x: 1 / (1 + exp(-x)),
    "log": log,
    "log2": _log2,
    "log1p": log1p,
    "log2p1": lambda x: log1p(x) / math.log(2),
    "pow": _pow,
    "sin": lambda x: sine_and_cosine(x)[0],
    "cos": lambda x: sine_and_cosine(x)[1],
    "tan": lambda x: sine_and_cosine(x)[0] / sine_and_cosine(x)[1],
    "sinpi": lambda x: of_half_turns(x)[0],
    "cospi": lambda x: of_half_turns(x)[1],
    "tanpi": lambda x: of_half_turns(x)[0] / of_half_turns(x)[1],
    **_ANGLES,
    **{f"{name}pi": _in_half_turns(angle) for name, angle in _ANGLES.items()},
    "sinh": lambda x: sinh_and_cosh(x)[0],
    "cosh": lambda x: sinh_and_cosh(x)[1],
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (0.5 * log1p(2 * abs(x) / (1 - abs(x)))).with_sign_of(x),
}
