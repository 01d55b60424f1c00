"""Objectives with very many minima, whose lowest value is known."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from objectives import lennard_jones, rastrigin, thomson


class Landscape(NamedTuple):
    name: str
    f: Callable
    size: int
    region: tuple[float, float]  # of the starts
    least: float
    tolerance: float = 1e-4  # less than the gap to the next minimum
    is_bounded: bool = False  # by the region

    def starts(self, count, seed):
        return np.random.default_rng(seed).uniform(*self.region, (count, self.size))


def ackley(x):
    bowl = -20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(x**2) + 1e-16))
    return bowl - jnp.exp(jnp.mean(jnp.cos(2 * np.pi * x))) + 20 + np.e


def griewank(x):
    return 1 + x @ x / 4000 - jnp.prod(jnp.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


def schwefel(x):
    return jnp.sum(418.9828872724338 - x * jnp.sin(jnp.sqrt(jnp.abs(x))))


def levy(x):
    w = 1 + x / 4
    inner = jnp.sum((w[:-1] - 1) ** 2 * (1 + 10 * jnp.sin(np.pi * w[:-1] + 1) ** 2))
    last = (w[-1] - 1) ** 2 * (1 + jnp.sin(2 * np.pi * w[-1]) ** 2)
    return jnp.sin(np.pi * w[0]) ** 2 + inner + last


def moved(name, f, size, radius, is_rotated=False):
    """With its minimum of zero at a random place in the middle of the box."""
    rng = np.random.default_rng(size)
    centre = rng.uniform(-radius, radius, size) / 2
    turn = np.linalg.qr(rng.normal(size=(size, size)))[0]

    def shifted(x):
        return f(turn @ (x - centre) if is_rotated else x - centre)

    name = f"{name} {size}" + ", rotated" * is_rotated
    return Landscape(name, shifted, size, (-radius, radius), 0, is_bounded=True)


def frequencies(count, rows=120):
    """Amplitudes, frequencies and phases of waves, from exact samples at uneven times."""
    rng = np.random.default_rng(count)
    times = np.sort(rng.uniform(0, 10, rows))

    def model(p):
        sines, cosines, rates = p.reshape(3, count)
        angles = times[:, None] * (5 * (rates + 2))
        return jnp.sum(sines * jnp.sin(angles) + cosines * jnp.cos(angles), axis=1)

    data = np.asarray(model(rng.uniform(-1.5, 1.5, 3 * count)))
    name = f"{count} frequencies"
    return Landscape(
        name, lambda p: jnp.mean((model(p) - data) ** 2), 3 * count, (-2, 2), 0, 1e-4, True
    )


def landscapes():
    """The clusters' energies are from the Cambridge Energy Landscape Database."""
    return [
        Landscape("Lennard-Jones 13", lennard_jones, 39, (-1.2, 1.2), -44.326801),
        Landscape("Lennard-Jones 26", lennard_jones, 78, (-1.5, 1.5), -108.315616),
        Landscape("Lennard-Jones 38", lennard_jones, 114, (-1.7, 1.7), -173.928427),
        Landscape("Thomson 78", thomson, 234, (-1, 1), 2662.046474566),
        moved("Rastrigin", rastrigin, 10, 5.12),
        moved("Rastrigin", rastrigin, 50, 5.12),
        moved("Rastrigin", rastrigin, 10, 5.12, is_rotated=True),
        Landscape("Schwefel 20", schwefel, 20, (-500, 500), 0, is_bounded=True),
        moved("Ackley", ackley, 30, 32.768),
        moved("Ackley", ackley, 20, 32.768, is_rotated=True),
        moved("Griewank", griewank, 10, 600),
        moved("Griewank", griewank, 30, 600, is_rotated=True),
        moved("Levy", levy, 20, 10),
        frequencies(4),
    ]
