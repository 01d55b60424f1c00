"""The directions worth probing at an end: all eigenvectors when small, the lowest when large."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.engine.verdict.site import Site
from jaxgd.linalg.dense import dot, matmul
from jaxgd.linalg.krylov import conjugate_gradients, lowest_eigenpairs
from jaxgd.linalg.scaling import scatter

_LANCZOS_STEPS = 48
_RITZ_PAIRS = 4
_MOST_PRODUCTS = 1000


class Spectrum(NamedTuple):
    """In scaled variables. A direction that does not exist is a row of zeros."""

    curvatures: Array
    directions: Array
    weak: float  # a curvature below this says nothing
    step: Array  # the remaining Newton step
    gain: Array  # twice the value that it would gain
    complete: bool  # whether the directions span every free variable


def spectrum_of(site: Site) -> Spectrum:
    weak = site.problem.eps**0.5
    if isinstance(site.hessian, jax.Array):
        return _complete(site, site.hessian, weak)
    return _partial(site, site.hessian, weak)


def _complete(site: Site, hessian: Array, weak: float) -> Spectrum:
    apart = site.problem.size + 2  # above every eigenvalue, so that held variables mix with none
    curvatures, columns = jnp.linalg.eigh(
        hessian + jnp.diag(jnp.where(site.free, 0, apart).astype(hessian.dtype))
    )
    directions = jnp.where((curvatures < apart - 1)[:, None] & site.free[None], columns.T, 0)
    # On a variable with a minute scale, even a rounding error is a long way.
    directions = jnp.where(jnp.abs(directions) > 4 * jnp.finfo(hessian.dtype).eps, directions, 0)
    slopes = matmul(directions, site.grad)
    lengths = -slopes / jnp.maximum(jnp.abs(curvatures), weak)
    step = matmul(
        jnp.where(jnp.abs(slopes) > matmul(jnp.abs(directions), site.grad_noise), lengths, 0),
        directions,
    )
    gain = -dot(slopes, jnp.where(jnp.abs(curvatures) > weak, lengths, -slopes))
    return Spectrum(curvatures, directions, weak, step, gain, complete=True)


def _partial(site: Site, product: Callable[[Array], Array], weak: float) -> Spectrum:
    start = jnp.where(site.free, scatter(site.grad.shape, site.grad.dtype, seed=1), 0)
    curvatures, directions = lowest_eigenpairs(product, start, _LANCZOS_STEPS, _RITZ_PAIRS)
    found = conjugate_gradients(lambda v: product(v) + weak * v, -site.grad, 1e-2, _MOST_PRODUCTS)
    # Where the search met negative curvature it has no step to offer, but a direction.
    length = jnp.sqrt(dot(found.direction, found.direction))
    bent = jnp.where(found.indefinite, found.direction / length, 0)
    step = jnp.where(found.indefinite, found.x - site.grad, found.x)
    audible = jnp.any(jnp.abs(site.grad) > site.grad_noise)
    return Spectrum(
        jnp.concatenate([curvatures, jnp.zeros(1, curvatures.dtype)]),
        jnp.concatenate([directions, bent[None]]),
        weak,
        jnp.where(audible, step, 0),
        jnp.abs(dot(step, site.grad)),
        complete=False,
    )
