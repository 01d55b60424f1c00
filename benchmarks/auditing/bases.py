"""Functions in natural units. Each takes `xp`, so that NumPy can evaluate it in long double."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Base(NamedTuple):
    name: str
    function: Callable  # (y, xp) -> a value, or residuals
    size: int
    region: tuple[Any, Any] = (-2, 2)  # of the starts
    symmetries: int | None = 0  # zero curvatures at a minimum; None if that is not known
    kind: str = "smooth"  # or "angles", "flat", "kinked", or "endless" if there is no minimum
    answer: Any = None  # the only minimum, of a function that is flat or kinked there

    def value(self, y, xp):
        output = self.function(y, xp)
        return xp.sum(output**2) if output.ndim else output


def random(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def rosenbrock(y, xp):
    return xp.concatenate([10 * (y[1:] - y[:-1] ** 2), 1 - y[:-1]])


def quadratic(size, condition):
    root = np.linalg.qr(random(1, size, size))[0] * np.geomspace(1, condition**0.5, size)
    return lambda y, xp: (y - 0.3) @ root


def logistic(rows, size, penalty):
    inputs = random(2, rows, size)
    margins = inputs * np.sign(inputs[:, 0] + 20 * penalty * random(3, rows))[:, None]
    return lambda y, xp: xp.sum(xp.logaddexp(0, -margins @ y)) + penalty * y @ y


def squared_distances(points, xp):
    i, j = np.triu_indices(len(points), 1)
    return xp.sum((points[i] - points[j]) ** 2, axis=1)


def morse(y, xp):
    pull = xp.exp(2 * (1 - xp.sqrt(squared_distances(y.reshape(-1, 3), xp))))
    return xp.sum(pull * (pull - 2))


def thomson(y, xp):
    points = y.reshape(-1, 3)
    points = points / xp.sqrt(xp.sum(points**2, axis=1, keepdims=True))
    return xp.sum(squared_distances(points, xp) ** -0.5)


def factorisation(rows, columns, rank):
    matrix = random(4, rows, rank) @ random(5, rank, columns) + 0.1 * random(6, rows, columns)
    return lambda y, xp: (
        y[: rows * rank].reshape(rows, rank) @ y[rows * rank :].reshape(rank, columns) - matrix
    ).ravel()


def spins(y, xp):
    return xp.sum(0.5 * xp.cos(y - xp.roll(y, 2)) - xp.cos(y - xp.roll(y, 1) - 0.2))


def arm(y, xp):
    turns = xp.cumsum(y)
    return xp.stack([xp.sum(xp.cos(turns)) - 1.5, xp.sum(xp.sin(turns)) - 0.7])


def wells(y, xp):
    return xp.sum((y**2 - 1) ** 2) + 0.3 * xp.sum((y[1:] - y[:-1]) ** 2)


def powell(y, xp):
    a, b, c, d = y
    return xp.stack([a + 10 * b, 2 * (c - d), (b - 2 * c) ** 2, 3 * (a - d) ** 2])


T = np.linspace(0.1, 4, 24)
DECAY = 2 * np.exp(-0.9 * T) + 0.5 + 0.03 * random(7, 24)
PEAK = 2 * np.exp(-2 * (T - 2) ** 2) + 0.05 * random(8, 24)
RISE = T + 0.02 * T**2

DEVELOPED = [
    Base("double well", lambda y, xp: xp.sum((y**2 - 1) ** 2 + y / 4), 1),
    Base("inflection", lambda y, xp: xp.sum(y**4 - 3 * y**3), 2),
    Base("Rosenbrock 2", rosenbrock, 2),
    Base("Rosenbrock 8", rosenbrock, 8),
    Base("ripples", lambda y, xp: xp.sum(y**2 + 10 - 10 * xp.cos(2 * np.pi * y)), 3, (-4, 4)),
    Base("exponential walls", lambda y, xp: xp.sum(xp.exp(y) - y) + y[0] * y[1] / 4, 3, (-3, 25)),
    Base("ill-conditioned", quadratic(6, 1e6), 6),
    Base("logistic 20", logistic(60, 20, 0.05), 20),
    Base("wells 40", wells, 40),
    Base("quadratic 100", quadratic(100, 1e3), 100),
    Base("wells 200", wells, 200),
    Base("decay", lambda y, xp: y[0] * xp.exp(-y[1] * T) + y[2] - DECAY, 3, (-1, 3)),
    Base(
        "peak", lambda y, xp: y[0] * xp.exp(-(((T - y[1]) * y[2]) ** 2)) - PEAK, 3, (0.3, 5), None
    ),
    Base("ring", lambda y, xp: (y @ y - 1) ** 2, 2, symmetries=1),
    Base("product", lambda y, xp: y[0] * y[1] * T + y[2] - RISE, 3, (0.2, 3), symmetries=1),
    Base("direction", lambda y, xp: y @ T[:3] / xp.sqrt(y @ y), 3, symmetries=1),
    Base("Morse 5", morse, 15, (-1, 1), symmetries=6),
    Base("Thomson 6", thomson, 18, symmetries=9),
    Base("factorisation", factorisation(8, 6, 2), 28, symmetries=4),
    Base("spins", spins, 9, (-3, 3), symmetries=1, kind="angles"),
    Base("arm", arm, 4, (-3, 3), symmetries=2, kind="angles"),
    Base("quartic", lambda y, xp: xp.sum((y - 0.5) ** 4), 3, kind="flat", answer=0.5),
    Base("Powell", powell, 4, kind="flat", answer=0),
    Base("lasso", lambda y, xp: xp.sum(abs(y) + (y - 0.2) ** 2), 3, kind="kinked", answer=0),
    Base("largest", lambda y, xp: xp.max((y - 0.5) ** 2 + y), 3, kind="kinked", answer=0),
    Base("separable", logistic(12, 4, 0), 4, kind="endless"),
    Base("saturation", lambda y, xp: y[0] * T / (1 + xp.exp(y[1]) * T) - RISE, 2, kind="endless"),
    Base("hyperbola", lambda y, xp: xp.stack([y[0] * y[1] - 1, y[1]]), 2, kind="endless"),
    Base(
        "winding valley",
        lambda y, xp: 1 + (y[1] - xp.sin(y[0])) ** 2 + xp.exp(-y[0]),
        2,
        kind="endless",
    ),
]

BY_NAME = {base.name: base for base in DEVELOPED}
