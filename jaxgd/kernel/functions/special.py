"""The gamma and error functions and their kin. Each is computed in float64."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads `special`, a slow import, only when it is read

from jaxgd.kernel.functions.elementary import exp, exponential, log, of_half_turns
from jaxgd.kernel.functions.tools import compiled, fitted, libm, polynomial, power, rarely, series
from jaxgd.kernel.graph import Node, Unsupported, fma, where

_ASYMPTOTIC = 10  # from here on, the series in 1/x reach full precision
_TERMS = range(1, 11)
_HIGHEST_ORDER = 6


def _bernoulli(n: int) -> float:
    """B(2n)."""
    return float(-2 * (-1) ** n * math.factorial(2 * n) * scipy.special.zeta(2 * n)) / (
        2 * math.pi
    ) ** (2 * n)


@compiled(lambda x: scipy.special.gammaln(x), in_float64=True)
def _lgamma(x: Node) -> Node:
    """Stirling's series far out. Nearer, the recurrence leads to a Taylor series about 2."""

    def taylor(n: int) -> float:
        return (
            float(-((-1) ** n) * scipy.special.zetac(n + 1) / (n + 1)) if n else 1 - np.euler_gamma
        )

    whole = x.then("rint")
    factor = where(whole < 1, fma(x, x, x), where(whole < 2, x, 1))
    for n in range(1, _ASYMPTOTIC - 1):
        factor = where(whole >= n + 2, factor * (x - n), factor)
    is_far = x >= _ASYMPTOTIC
    logarithm = log(where(is_far, x, factor))
    near = fma(
        x - whole,
        series(x - whole, taylor, -0.5, 0.5, 0.2),
        where(whole < 2, -logarithm, logarithm),
    )
    terms = [_bernoulli(n) / (2 * n * (2 * n - 1)) for n in _TERMS]
    tail = fma(1 / x, polynomial((1 / x) * (1 / x), terms), (math.log(2 * math.pi) - 1) / 2)
    value = where(is_far, fma(x - 0.5, logarithm - 1, tail), near)
    return rarely(x < 0, lambda: [libm("lgamma", x)], [value])[0]


@functools.cache
def _polygamma_of(order: int) -> Callable[[Node], Node]:
    """The recurrence leads to an asymptotic series, after a reflection if x is negative."""
    weight = -((-1) ** order) * math.factorial(order)

    def polygamma(x: Node) -> Node:
        positive = where(x < 0, 1 - x, x)
        inverse = 1 / (positive + (_ASYMPTOTIC + order))
        terms = [
            _bernoulli(n) * math.factorial(2 * n + order - 1) / math.factorial(2 * n)
            for n in _TERMS
        ]
        tail = fma(inverse, polynomial(inverse * inverse, terms), math.factorial(order) / 2)
        value = -((-1) ** order) * power(inverse, order + 1) * tail
        if order:
            value += weight / order * power(inverse, order)
        else:
            value += log(positive + _ASYMPTOTIC)
        for n in reversed(range(_ASYMPTOTIC + order)):
            value = fma(power(1 / (positive + n), order + 1), weight, value)

        def reflected() -> list[Node]:
            sine, cosine = of_half_turns(x)
            derivative = np.polynomial.Polynomial([0, math.pi])  # of π cot(πx), in powers of cot
            for _ in range(order):
                derivative = derivative.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
            mirrored = (-1) ** order * value - polynomial(cosine / sine, derivative.coef.tolist())
            return [where(sine.eq(0), np.inf if order % 2 else np.nan, mirrored)]

        return rarely(x < 0, reflected, [value])[0]

    return compiled(in_float64=True)(polygamma)


def _polygamma(order: Node, x: Node) -> Node:
    if order.op != "const" or order.data not in range(_HIGHEST_ORDER + 1):
        raise Unsupported(f"the operation polygamma, but for a fixed order up to {_HIGHEST_ORDER}")
    return _polygamma_of(int(order.data))(x)


@compiled(lambda x: (scipy.special.erf(x), scipy.special.erfc(x)), in_float64=True)
def _erf_and_erfc(x: Node) -> tuple[Node, Node]:
    def smooth(t: np.ndarray) -> np.ndarray:
        x = 4 * (1 + t) / (1 - t)
        return (1 + 2 * x) * scipy.special.erfcx(x)

    def taylor(n: int) -> float:
        return 2 / math.pi**0.5 * (-1) ** n / (math.factorial(n) * (2 * n + 1))

    a = abs(x).min(30)
    decay = exponential(-(a * a), fma(a, -a, a * a))
    tail = decay * (fitted((a - 4) / (a + 4), smooth, 26) / fma(a, 2, 1))
    is_near, near = a < 0.75, x * series(x * x, taylor, 0, 0.75**2, 0.2)
    return (
        where(is_near, near, (1 - tail).with_sign_of(x)),
        where(a < 0.5, 1 - near, where(x < 0, 2 - tail, tail)),
    )


@compiled(lambda x: scipy.special.erfinv(x), in_float64=True)
def _erf_inv(y: Node) -> Node:
    """Halley's method, from Winitzki's approximation."""
    a = abs(y)
    logarithm = log((1 - a) * (1 + a))
    middle = fma(logarithm, 0.5, 2 / (math.pi * 0.147))
    x = (fma(middle, middle, logarithm * (-1 / 0.147)).then("sqrt") - middle).then("sqrt")
    x = where(a < 0.01, a * (math.pi**0.5 / 2), x)
    for _ in range(3):
        erf, erfc = _erf_and_erfc(x)
        step = where(a < 0.5, erf - a, (1 - a) - erfc) * (math.pi**0.5 / 2) * exp(x * x)
        x = x - step / fma(x, step, 1)
    return where(a.eq(1), np.inf, x).with_sign_of(y)


def _bessel(order: int, exact: Callable[[np.ndarray], np.ndarray]) -> Callable[[Node], Node]:
    """A modified Bessel function, times exp(-|x|)."""

    def bessel(x: Node) -> Node:
        def inner(t: np.ndarray) -> np.ndarray:
            x = 4 * (t + 1)
            return exact(x) * ((1 + x) / x) ** order

        def outer(t: np.ndarray) -> np.ndarray:
            return exact(16 / (t + 1)) * (16 / (t + 1)) ** 0.5

        a = abs(x)
        near = fitted(fma(a, 0.25, -1), inner, 31) * power(a / (1 + a), order)
        value = where(a < 8, near, fitted(16 / a - 1, outer, 26) / a.then("sqrt"))
        return value.with_sign_of(x) if order else value

    return compiled(in_float64=True)(bessel)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "lgamma": _lgamma,
    "digamma": lambda x: _polygamma_of(0)(x),
    "polygamma": _polygamma,
    "erf": lambda x: _erf_and_erfc(x)[0],
    "erfc": lambda x: _erf_and_erfc(x)[1],
    "erf_inv": _erf_inv,
    "bessel_i0e": _bessel(0, lambda x: scipy.special.i0e(x)),
    "bessel_i1e": _bessel(1, lambda x: scipy.special.i1e(x)),
}
