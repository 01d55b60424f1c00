"""Scales that take the units out of a Hessian, so that `H / outer(D, D)` has entries near 1."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_PROBES = 4
_ROUNDS = 8
_TOLERATED = 4.0  # a row norm from so few probes is only this good


def stirred(bits: Any) -> Any:
    """A hash of each uint32."""
    for multiplier in (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D):
        bits = bits * np.uint32(multiplier)
        bits = bits ^ (bits >> np.uint32(15))
    return bits


def scatter(shape: tuple[int, ...], dtype: Any, seed: int = 0) -> Array:
    """Fixed numbers with mixed signs and sizes from 0.5 to 1.5, in no pattern that f can share."""
    count = int(np.prod(shape))
    xp: Any = np if count <= 2**12 else jnp  # small ones become constants
    bits = stirred(xp.arange(count, dtype=np.uint32) + np.uint32(1 + 7919 * seed))
    uniform = (bits >> np.uint32(8)).astype(dtype) / 2**23 - 1
    return (uniform + xp.where(uniform < 0, -0.5, 0.5).astype(dtype)).reshape(shape)


def cover_couplings(scales: Array, hessian: Array, sizes: Array) -> Array:
    """Raise scales that are too small for their row, which happens only when H is indefinite."""
    entries = jnp.abs(hessian)
    needed = (entries * (1 / scales)[None]) ** 2
    shared = entries * sizes[None] * (1 / sizes)[:, None]  # if both scales are too small
    return jnp.maximum(scales, jnp.sqrt(jnp.max(jnp.minimum(needed, shared), axis=1)))


def row_norms(product: Callable[[Array], Array], scales: Array) -> Array:
    """Estimates of the row norms of the scaled Hessian, from a few products with it."""
    probes = scatter((_PROBES, len(scales)), scales.dtype)
    images = lax.map(lambda z: jnp.abs(product(z / scales)) / scales, probes)
    norms = jnp.max(images, axis=0)
    return jnp.where(jnp.isfinite(norms), norms, 0)


def equilibrate(product: Callable[[Array], Array], first: Array) -> Array:
    """Ruiz's scaling, without the matrix, from a first guess."""
    return lax.fori_loop(0, _ROUNDS, lambda _, scales: _improve(product, scales), first)


def _improve(product: Callable[[Array], Array], scales: Array) -> Array:
    """Rows of a usual norm move together."""
    norms = row_norms(product, scales)
    seen = norms > 0
    logs = jnp.log(jnp.where(seen, norms, 1))
    level = jnp.sum(logs) / jnp.maximum(jnp.sum(seen, dtype=logs.dtype), 1)
    band = float(np.log(_TOLERATED))
    excess = logs - level - jnp.clip(logs - level, -band, band)
    return scales * jnp.exp((level + jnp.where(seen, excess, 0)) / 2)
