"""Sines and logarithms as polynomials, which vectorise. On a CPU, XLA may call libm for each."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")


def _pieces(bits: int, count: int) -> list[float]:
    """π/2 as a sum of numbers so short that their products with a whole number are exact."""
    pieces, rest = [], _HALF_PI
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        pieces.append(float(rest // unit * unit))
        rest -= Fraction(pieces[-1])
    return [*pieces, float(rest)]


# For each dtype: the pieces of π/2, and the terms that its Taylor series need within ±π/4.
_PLANS = {"float64": (_pieces(26, 4), 9), "float32": (_pieces(10, 4), 6)}


def _sine(x: Any, quarter_turns: int = 0) -> Any:
    """`sin(x + quarter_turns * π/2)`, by Cody and Waite's reduction.

    It is right to about an ulp up to 1e8 (2e4 in float32), and to the rounding of x beyond.
    """
    pieces, terms = _PLANS[x.dtype.name]
    turns = lax.floor(x * (2 / math.pi) + 0.5)
    for piece in pieces:
        x = x - turns * piece
    x = lax.select(abs(x) > 1, lax.full_like(x, 0), x)  # only where x has no digits left
    square = x * x

    def series(first: int) -> Any:
        total: Any = 0.0
        for n in reversed(range(1, terms)):
            total = (total + (-1) ** n / math.factorial(2 * n + first)) * square
        return total

    half = (turns + quarter_turns) * 0.5
    whole = lax.floor(half)
    value = lax.select(half == whole, x + x * series(1), 1 + series(0))
    return lax.select(lax.floor(whole * 0.5) * 2 == whole, value, -value)


_LOG_TERMS = 11
_MANTISSA_BITS = 52
_ROOT_HALF = math.sqrt(0.5)


def _logarithm(x: Any, plus_one: bool = False) -> Any:
    """`log(x)` or `log(1 + x)` in float64, to about two ulps.

    With the argument as 2ᵉ(1 + f) and 1 + f within √2 of 1, log(1 + f) is 2 atanh(f / (2 + f)).
    """
    whole = x + 1 if plus_one else x
    bits = lax.bitcast_convert_type(whole, np.int64)
    exponent = (bits - np.float64(_ROOT_HALF).view(np.int64)) >> _MANTISSA_BITS
    f = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), np.float64) - 1
    if plus_one:  # near zero, x has digits that 1 + x has lost
        f = lax.select(exponent == 0, x, f)
    s = f / (2 + f)
    square = s * s
    series: Any = 0.0
    for n in reversed(range(1, _LOG_TERMS)):
        series = (series + 2 / (2 * n + 1)) * square
    value = exponent.astype(np.int32).astype(np.float64) * math.log(2) + (f - s * (f - series))
    edge = jnp.where(whole == 0, -np.inf, jnp.where(whole < 0, np.nan, whole))
    return lax.select((whole > 0) & (whole < np.inf), value, edge)


FUNCTIONS: dict[tuple[str, str], Callable[[Any], Any]] = {
    **{("sin", dtype): _sine for dtype in _PLANS},
    **{("cos", dtype): functools.partial(_sine, quarter_turns=1) for dtype in _PLANS},
    ("log", "float64"): _logarithm,
    ("log1p", "float64"): functools.partial(_logarithm, plus_one=True),
}
