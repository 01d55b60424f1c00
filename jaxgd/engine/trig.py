"""Sine and cosine as polynomials, which vectorise. XLA's CPU back end may call libm for each."""

import math
from fractions import Fraction
from typing import Any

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
PLANS = {np.dtype("float64"): (_pieces(26, 4), 9), np.dtype("float32"): (_pieces(10, 4), 6)}


def sine(x: Any, quarter_turns: int = 0) -> Any:
    """`sin(x + quarter_turns * π/2)`, by Cody and Waite's reduction.

    It is right to about an ulp up to 1e8 (2e4 in float32), and to the rounding of x beyond.
    """
    pieces, terms = PLANS[x.dtype]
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
