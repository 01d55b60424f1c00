"""Inputs on which optimisers claim success at a wrong point, with their right answers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from objectives import rosenbrock


class Hard(NamedTuple):
    name: str
    f: Callable
    start: Any
    answer: Any  # the minimiser, up to sign; None if no minimum may be claimed
    unit: float = 1.0  # errors are measured in this

    def is_right(self, x, tolerance=1e-3):
        if self.answer is None:
            return False
        return bool(np.all(np.abs(np.abs(x) - np.abs(self.answer)) <= tolerance * self.unit))


def zakharov(x):
    s = jnp.sum(0.5 * jnp.arange(1, len(x) + 1, dtype=x.dtype) * x)
    return jnp.sum(x**2) + s**2 + s**4


def separable_logistic(w):
    inputs = jnp.asarray([[1, 2, 1], [2, 1, 1], [3, 3, 1], [1, 1.5, -1], [2, 0.5, -1]], w.dtype)
    return jnp.sum(jnp.logaddexp(0, -inputs @ w))


def partly_separable_logistic(w):
    """One mixture of the weights has a best value, and the other has none."""
    a, b = w[0] + w[1], w[0] - w[1]
    return jnp.logaddexp(0, a) + 2 * jnp.logaddexp(0, -a) + jnp.logaddexp(0, -b)


def saturation_fit_to_a_line(p):
    """The best fit has p[0] infinite and p[1] zero."""
    t = jnp.linspace(0.1, 1, 10, dtype=p.dtype)
    return jnp.sum((-p[0] * jnp.expm1(-p[1] * t) - t - 0.01 * jnp.cos(40 * t) ** 2 * t**2) ** 2)


R0 = np.array([-1.2, 1.0])
CASES = [
    Hard("Rosenbrock", rosenbrock, R0, [1, 1]),
    Hard("f in small units", lambda x: 1e-12 * rosenbrock(x), R0, [1, 1]),
    Hard("f in large units", lambda x: 1e12 * rosenbrock(x), R0, [1, 1]),
    Hard("f with a large offset", lambda x: rosenbrock(x) + 1e9, R0, [1, 1]),
    Hard("x in small units", lambda x: rosenbrock(x / 1e6), R0 * 1e6, [1e6, 1e6], 1e6),
    Hard("x in large units", lambda x: rosenbrock(x * 1e8), R0 / 1e8, [1e-8, 1e-8], 1e-8),
    Hard("far start, exponential", lambda x: jnp.sum(jnp.exp(x) - x), [50.0], [0]),
    Hard("far start, Zakharov", zakharov, [600, 700, 200, 100, 90, 1e4], [0] * 6),
    Hard("exact after one step", lambda x: jnp.sum(x**2) - 2, [1.0, 1.0], [0, 0]),
    Hard("exact in 60 variables", lambda x: jnp.sum((x + 0.1) ** 2), [0.0] * 60, [-0.1] * 60),
    Hard("rounding near the end", lambda x: jnp.sum(x**2 + jnp.exp(x)), [0.0], [-0.3517337112492]),
    Hard("a step leaves the domain", lambda x: jnp.sum(x - jnp.log(x)), [30.0], [1]),
    Hard("a step nears the domain's edge", lambda x: jnp.sum(x - 10 * jnp.log(x)), [1.6], [10]),
    Hard("start on a ridge", lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [1.0, 0.0], [0, 1]),
    Hard("start on a maximum", lambda x: jnp.sum(jnp.cos(x)), [0.0, 0.0], [np.pi, np.pi]),
    Hard("inflection", lambda x: jnp.sum(x**4 - 3 * x**3), [-1.0], [2.25]),
    Hard("inflection with an offset", lambda x: jnp.sum(x**4 - 3 * x**3) + 5, [-1.0], [2.25]),
    Hard("flat minimum", lambda x: jnp.sum(x**4), [1.0], [0]),
    Hard("no lower bound", lambda x: -jnp.sum(jnp.log1p(x**2)), [1.0], None),
    Hard("slow asymptote", lambda x: jnp.sum(1 / x), [1.0], None),
    Hard("fast asymptote", lambda x: jnp.sum(jnp.exp(-x)), [1.0], None),
    Hard("separable logistic loss", separable_logistic, [0.0] * 3, None),
    Hard("partly separable logistic loss", partly_separable_logistic, [0.0] * 2, None),
    Hard("parameters that run off", saturation_fit_to_a_line, [1.0, 1.0], None),
    Hard("Peano's surface", lambda z: (2 * z[0] ** 2 - z[1]) * (z[0] ** 2 - z[1]), [0.0] * 2, None),
    Hard("monkey saddle", lambda z: z[0] ** 3 - 3 * z[0] * z[1] ** 2, [0.0] * 2, None),
    Hard("plateau", lambda x: -jnp.sum(jnp.exp(-(x**2))), [40.0], [0]),
]
