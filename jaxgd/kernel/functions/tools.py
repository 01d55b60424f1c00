"""What the formulas share: series, calls of the C library, and compiling a function once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxgd.kernel.flow import Function, Loop
from jaxgd.kernel.graph import Graph, Node, fma, where


def compiled(
    on_constants: Callable[..., Any] | None = None, in_float64: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a formula a function of the kernel. Its arithmetic is done exactly as written.

    Args:
        on_constants: gives the result now, where the arguments are known.
        in_float64: the formula has no form for float32, and rounds its result to it.
    """

    def wrap(formula: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def function(dtype: str, count: int) -> Function:
            graph = Graph()
            inputs = [graph.new("input", (), dtype, None, True, 0) for _ in range(count)]
            results = formula(*inputs)
            results = list(results) if isinstance(results, tuple) else [results]
            return Function(formula.__name__.strip("_"), inputs, results, is_exact=True)

        @functools.wraps(formula)
        def call(*args: Node) -> Any:
            dtype = args[0].dtype
            args = tuple(arg.to("float64" if in_float64 else dtype) for arg in args)
            if on_constants is not None and all(arg.op == "const" for arg in args):
                with np.errstate(all="ignore"):
                    values = np.atleast_1d(on_constants(*(arg.data for arg in args)))
                results = [args[0].like(value) for value in values]
            else:
                results = function(args[0].dtype, len(args)).apply(*args)
            results = [result.to(dtype) for result in results]
            return results[0] if len(results) == 1 else tuple(results)

        return call

    return wrap


def libm(name: str, *args: Node) -> Node:
    """A function of the C library, lane by lane."""
    dtype = args[0].dtype
    return args[0].graph.node("libm", args, dtype, name + "f" * (dtype == "float32"))


def rarely(test: Node, compute: Callable[[], Sequence[Node]], usual: Sequence[Node]) -> list[Node]:
    """`usual`, but for the lanes where the test holds. With none, nothing more is computed."""
    loop = Loop(test.graph, test)
    carried = [loop.carry(node, True) for node in usual]
    for old, new in zip(carried, compute(), strict=True):
        loop.next(old, where(test, new, old))
    return list(loop.close().values())


def power(x: Any, exponent: int) -> Any:
    if exponent <= 0:
        return x.like(1) / power(x, -exponent) if exponent else x.like(1)
    if exponent == 1:
        return x
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def polynomial(x: Node, coefficients: Sequence[Any]) -> Node:
    """Lowest first, by Estrin's scheme, whose chain is short."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [fma(x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def series(x: Node, term: Callable[[int], float], lower: float, upper: float, error: float) -> Node:
    """`sum(term(n) * x**n)` between two limits, to `error` ulps of 1.

    Lanczos's economisation shortens it: the highest power is traded, again and again, for the
    nearest polynomial of lower degree.
    """
    coefficients = np.array([term(n) for n in range(32)])
    allowed, middle, radius = (
        error * np.finfo(x.dtype).eps,
        (upper + lower) / 2,
        (upper - lower) / 2,
    )
    while True:
        degree = len(coefficients) - 1
        allowed -= abs(coefficients[-1]) * 2 * (radius / 2) ** degree
        if allowed < 0:
            return polynomial(x, coefficients.tolist())
        roots = middle + radius * np.cos(np.pi * (np.arange(degree) + 0.5) / degree)
        coefficients = (coefficients - coefficients[-1] * np.poly(roots)[::-1])[:-1]


def fitted(t: Node, function: Callable[[np.ndarray], np.ndarray], degree: int) -> Node:
    """A smooth function from -1 to 1, as a Chebyshev series."""
    count = 16 * degree  # more points than terms average the rounding of the samples away
    odd = 2 * np.arange(count) + 1
    turns = np.arange(degree + 1)[:, None] * odd % (4 * count)
    cosines = np.cos(np.arccos(np.longdouble(-1)) * turns / (2 * count))
    samples = function(cosines[1].astype(float))
    coefficients = (cosines @ (samples - samples.mean()) * 2 / count).astype(float)
    near, far = t.like(0), t.like(0)
    for coefficient in coefficients[:0:-1]:
        near, far = fma(t + t, near, float(coefficient) - far), near
    return fma(t, near, float(coefficients[0]) / 2 - far) + samples.mean()


def hypot(a: Node, b: Node) -> Node:
    large, small = abs(a).max(abs(b)), abs(a).min(abs(b))
    ratio = where(large.eq(small), 1, small / large)
    is_infinite = abs(a).eq(np.inf) | abs(b).eq(np.inf)
    return where(is_infinite, np.inf, large * fma(ratio, ratio, 1).then("sqrt"))
