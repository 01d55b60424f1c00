"""Small objectives for the speed benchmarks, each with the box that its starts come from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class Case(NamedTuple):
    name: str
    f: Callable
    size: int
    radius: Any
    count: int
    rate: float | None = None  # a fixed learning rate that is stable from every start
    centre: Any = 0

    def starts(self, count=None, seed=0, dtype=float):
        shape = (count or self.count, self.size)
        offsets = np.random.default_rng(seed).uniform(-self.radius, self.radius, shape)
        return jnp.asarray(self.centre + offsets, dtype)


def himmelblau(z):
    return (z[0] ** 2 + z[1] - 11) ** 2 + (z[0] + z[1] ** 2 - 7) ** 2


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def styblinski_tang(x):
    return jnp.sum(x**4 - 16 * x**2 + 5 * x) / 2


def rastrigin(x):
    return jnp.sum(10 + x**2 - 10 * jnp.cos(2 * np.pi * x))


def spin_ring(angles):
    """Planar spins on a ring, frustrated by second neighbours and pinned by an uneven field."""
    field = np.arange(len(angles), dtype=np.float32) ** 2
    first, second = angles - jnp.roll(angles, 1), angles - jnp.roll(angles, 2)
    return jnp.sum(0.6 * jnp.cos(second) - jnp.cos(first) - 0.5 * jnp.cos(angles - field))


def squared_distances(points):
    i, j = np.triu_indices(len(points), 1)
    return jnp.sum((points[i] - points[j]) ** 2, axis=1)


def lennard_jones(x):
    s = squared_distances(x.reshape(-1, 3)) ** -3
    return 4 * jnp.sum(s * s - s)


def thomson(x):
    points = x.reshape(-1, 3)
    points = points / jnp.sqrt(jnp.sum(points**2, axis=1, keepdims=True))
    return jnp.sum(1 / jnp.sqrt(squared_distances(points)))


CASES = [
    Case("Himmelblau", himmelblau, 2, 5.0, 65536, 5e-3),
    Case("Rosenbrock 2", rosenbrock, 2, 2.0, 65536, 2e-4),
    Case("Styblinski-Tang 5", styblinski_tang, 5, 5.0, 16384, 5e-3),
    Case("Rosenbrock 10", rosenbrock, 10, 2.0, 8192, 2e-4),
    Case("Rastrigin 10", rastrigin, 10, 5.12, 8192, 1e-3),
    Case("spin ring 16", spin_ring, 16, np.pi, 4096, 1e-1),
    Case("Thomson 18", thomson, 18, 1.0, 1000, 1e-3),
    Case("Lennard-Jones 21", lennard_jones, 21, 1.2, 1024, 1e-12),
]
