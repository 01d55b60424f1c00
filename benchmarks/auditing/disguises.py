"""A base function as a user might meet it. Disguises are data, so that few programs serve all."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgd

# What one more variable, z, does: it changes y, and adds the square of a term.
EXTRAS = {
    "unused": lambda y, z: (y, 0 * y[0]),
    "twin": lambda y, z: (y.at[0].add(z), 0 * z),
    "phase": lambda y, z: (y * (jnp.cos(z) ** 2 + jnp.sin(z) ** 2), 0 * z),
    "angle": lambda y, z: (y, jnp.sin(z / 2)),
    "asymptote": lambda y, z: (y, jnp.exp(-z)),
    "slow asymptote": lambda y, z: (y, (1 + z**2) ** -0.5),
    "kink": lambda y, z: (y, jnp.sqrt(1 + jnp.abs(z - y[0] / 2))),
}


class Disguise(NamedTuple):
    """`x = units * (rotation @ [y, z] + origin)`, and `f = f_unit * (base + offset)`."""

    units: Any
    origin: Any
    rotation: Any
    f_unit: Any
    offset: Any
    extra: Any  # its place in EXTRAS

    def inner(self, x):
        return (x / self.units - self.origin) @ self.rotation

    def outer(self, inner):
        return self.units * (inner @ self.rotation.T + self.origin)


class Trial(NamedTuple):
    f: Any
    disguise: Disguise
    starts: np.ndarray
    box: Any  # bounds on y, or None
    extra: str | None
    label: str

    @property
    def bounds(self):
        return self.box and tuple(
            self.disguise.outer(s).astype(self.starts.dtype) for s in self.box
        )


@functools.cache
def objective(function, size, as_squares):
    def parts(x, disguise):
        y, term = disguise.inner(x), 0.0
        if len(y) > size:
            y, term = lax.switch(disguise.extra, list(EXTRAS.values()), y[:-1], y[-1])
        return function(y, jnp), term

    def residuals(x, disguise):
        others = jnp.stack([(both := parts(x, disguise))[1], disguise.offset**0.5])
        return disguise.f_unit**0.5 * jnp.concatenate([both[0], others])

    def value(x, disguise):
        output, term = parts(x, disguise)
        own = jnp.sum(output**2) if output.ndim else output
        return disguise.f_unit * (own + term**2 + disguise.offset)

    return jaxgd.SumOfSquares(residuals) if as_squares else value


def draw(base, rng, dtype, count):
    """One trial, with each disguise put on by chance."""
    digits, worn = np.finfo(dtype).precision, []

    def wears(name, chance):
        worn.extend([name] * (drawn := bool(rng.random() < chance)))
        return drawn

    extra = str(rng.choice(list(EXTRAS))) if rng.random() < 0.5 else None
    size = base.size + (extra is not None)
    is_plain = base.kind == "smooth" and base.symmetries == 0 and extra is None
    is_bounded = is_plain and wears("bounds", 0.4)
    rotated = not is_bounded and wears("rotation", 0.3)
    disguise = Disguise(
        10 ** rng.uniform(-digits, digits, size) if wears("units", 0.4) else np.ones(size),
        rng.normal(size=size) * 10 ** (digits / 2) if wears("far origin", 0.25) else np.zeros(size),
        np.linalg.qr(rng.normal(size=(size, size)))[0] if rotated else np.eye(size),
        10 ** rng.uniform(-digits, digits) if wears("units of f", 0.3) else 1.0,
        10 ** rng.uniform(0, digits * 0.7) if wears("offset", 0.25) else 0.0,
        None,
    )
    place = np.int32(list(EXTRAS).index(extra or "unused"))
    disguise = Disguise(*(np.asarray(part, dtype) for part in disguise[:-1]), place)

    lower, upper = (np.broadcast_to(side, base.size) for side in base.region)
    inner = rng.uniform(-2, 2, (count, size))
    inner[:, : base.size] = rng.uniform(lower, upper, (count, base.size))
    if extra == "twin":
        inner[:, 0] -= inner[:, -1]
    box = None
    if is_bounded:
        cuts = rng.uniform(0, 0.6, (2, size)) ** 2 * (upper - lower)
        box = lower + cuts[0], upper - cuts[1]
    has_residuals = base.function(inner[0, : base.size], np).ndim > 0
    f = objective(base.function, base.size, has_residuals and wears("squares", 0.5))
    label = ", ".join(worn + [extra] * bool(extra)) or "plain"
    return Trial(f, disguise, disguise.outer(inner).astype(dtype), box, extra, label)
