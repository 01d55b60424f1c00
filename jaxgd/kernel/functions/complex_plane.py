"""Functions of complex numbers, from those of reals."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.kernel.functions import elementary
from jaxgd.kernel.functions.elementary import atan2, sine_and_cosine, sinh_and_cosh
from jaxgd.kernel.functions.tools import hypot
from jaxgd.kernel.graph import Node, fma, where
from jaxgd.kernel.scalars import Complex, Scalar, choose

_SATURATED = 20.0  # tanh is 1


def _scaled(size: Node, part: Node) -> Node:
    """A part that is exactly zero stays so, though the size overflows."""
    return where(part.eq(0), part, size * part)


def _exp(z: Complex) -> Complex:
    root, (sine, cosine) = elementary.exp(z.real * 0.5), sine_and_cosine(z.imag)
    return Complex(root * cosine * root, _scaled(root, _scaled(root, sine)))


def _expm1(z: Complex) -> Complex:
    rise, half = elementary.expm1(z.real), sine_and_cosine(z.imag * 0.5)[0]
    return Complex(rise * sine_and_cosine(z.imag)[1] - 2 * half * half, _exp(z).imag)


def _log(z: Complex) -> Complex:
    large, small = abs(z.real).max(abs(z.imag)), abs(z.real).min(abs(z.imag))
    near_one = 0.5 * elementary.log1p(fma(large - 1, large + 1, small * small))
    size = where((large > 0.5) & (large < 2), near_one, elementary.log(hypot(*z)))
    return Complex(size, atan2(z.imag, z.real))


def _log1p(z: Complex) -> Complex:
    size, angle = _log(z + z.like(1))
    near_zero = 0.5 * elementary.log1p(fma(z.real, z.real + 2, z.imag * z.imag))
    return Complex(where(abs(z.real).max(abs(z.imag)) < 0.5, near_zero, size), angle)


def _sqrt(z: Complex) -> Complex:
    x, y = z
    large = where(abs(y).eq(np.inf), np.inf, (0.5 * abs(x) + 0.5 * hypot(x, y)).then("sqrt"))
    small = where(large.eq(0), 0, where(abs(y).eq(np.inf), np.inf, 0.5 * abs(y) / large))
    imag = where(x < 0, large, small)
    return Complex(where(x < 0, small, large), where(y < 0, -imag, imag))


def _pow(z: Complex, w: Scalar) -> Complex:
    w = w if isinstance(w, Complex) else Complex(w.to(z.real.dtype), z.real.like(0))
    value = choose(_equal(z, z.like(0)) & (w.real > 0), z.like(0), _exp(w * _log(z)))
    return choose(_equal(w, w.like(0)), z.like(1), value)


def _sinh(z: Complex) -> Complex:
    (sinh, cosh), (sine, cosine) = sinh_and_cosh(z.real), sine_and_cosine(z.imag)
    return Complex(sinh * cosine, _scaled(cosh, sine))


def _cosh(z: Complex) -> Complex:
    (sinh, cosh), (sine, cosine) = sinh_and_cosh(z.real), sine_and_cosine(z.imag)
    return Complex(cosh * cosine, _scaled(sinh, sine))


def _tanh(z: Complex) -> Complex:
    sinh, cosh = sinh_and_cosh(z.real.max(-_SATURATED).min(_SATURATED))
    sine, cosine = sine_and_cosine(z.imag)
    scale = sinh * sinh + cosine * cosine
    return Complex(sinh * cosh / scale, where(abs(z.real) > _SATURATED, 0, sine * cosine / scale))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _equal(a: Complex, b: Complex) -> Node:
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def _sign(z: Complex) -> Complex:
    return choose(hypot(*z).eq(0), z, Complex(z.real / hypot(*z), z.imag / hypot(*z)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "abs": lambda z: hypot(*z),
    "sign": _sign,
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),
    "div": operator.truediv,
    "sqrt": _sqrt,
    "rsqrt": lambda z: z.like(1) / _sqrt(z),
    "exp": _exp,
    "exp2": lambda z: _exp(z * z.like(np.log(2))),
    "logistic": lambda z: z.like(1) / (z.like(1) + _exp(-z)),
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "pow": _pow,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: -_times_i(_sinh(_times_i(z))),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: -_times_i(_tanh(_times_i(z))),
}
