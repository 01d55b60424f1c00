"""Newton's method on Hessian-vector products."""

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, norm
from jaxgd.linalg.krylov import conjugate_gradients
from jaxgd.linalg.scaling import equilibrate
from jaxgd.methods import box, trust_region
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal
from jaxgd.methods.trust_region import Region
from jaxgd.problem.problem import Problem

_MOST_PRODUCTS = 500  # in one step


class NewtonCG(Method):
    """Steihaug's truncated conjugate gradients in a trust region. It never forms the Hessian."""

    safeguarded = True

    def budget(self, size: int) -> int:
        return 5000

    def footprint(self, size: int) -> tuple[int, int]:
        return 16 * size, 2

    def init(self, problem: Problem, x: Array) -> Region:
        return trust_region.begin(x)

    def propose(self, problem: Problem, point: Point, region: Region) -> tuple[Proposal, Region]:
        x, times = point.x, problem.hessian_product(point.x)

        def product(v: Array) -> Array:
            image = times(v)
            return jnp.where(jnp.isfinite(image), image, 0)

        sizes = jnp.maximum(jnp.abs(x), problem.length)
        least = jnp.maximum(
            trust_region.gradient_scales(problem, point, sizes), problem.floor**0.5 / sizes
        )
        is_first = region.radius == 0
        known = jnp.where(is_first, jnp.max(least * sizes) / jnp.max(sizes), region.scales)
        scales = jnp.maximum(equilibrate(product, known), least)

        held, move = box.hold(problem, point, scales**-2)
        grad = jnp.where(held, -move * scales, point.grad / scales)
        radius = jnp.where(is_first, trust_region.bold_radius(scales, sizes, grad), region.radius)

        own_scales, scales = scales, trust_region.within_sizes(scales, radius, sizes)
        grad = jnp.where(held, -move * scales, point.grad / scales)

        def scaled_product(v: Array) -> Array:
            return jnp.where(held, v, product(jnp.where(held, 0, v) / scales) / scales)

        # Tighter as the gradient falls, for superlinear convergence.
        tolerance = jnp.clip(jnp.sqrt(norm(grad) / norm(scales * sizes)), problem.eps**0.25, 0.1)
        limit = min(2 * problem.size + 2, _MOST_PRODUCTS)
        found = conjugate_gradients(scaled_product, -grad, tolerance, limit, radius)

        def gain(step: Array) -> Array:
            return -dot(step, point.grad + product(step) / 2)

        trial, decrease = box.stay_inside(problem, x, found.x / scales, gain)
        proposal = Proposal(
            trial, decrease, dot(own_scales * x, own_scales * x), ~found.on_boundary
        )
        return proposal, region._replace(radius=radius, scales=own_scales, taken=norm(found.x))

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, region: Region
    ) -> Region:
        resized = trust_region.resize(region, outcome)
        # A truncated step may be short by chance, which is no reason to shrink the region.
        kept = jnp.where(outcome.ratio > 0.25, region.radius / 2, 0)
        return resized._replace(radius=jnp.maximum(resized.radius, kept))
