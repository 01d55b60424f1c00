"""Telling when rounding hides so much at an end that the probes' silence means nothing."""

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.verdict.site import Site
from jaxgd.linalg.dense import dot, matmul
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.problem import is_coarse
from jaxgd.trees import only_if

_JITTERS = 6
_EARLY_RUN_OFF = 10


def with_measured_noise(site: Site) -> tuple[Site, Array]:
    """Terms that cancel make f noisier than any formula knows, so jitter x and look.

    Also returns whether the dtype resolves this well at all. In one as narrow as the rounding of
    x, such as a mixture's collapsed component, jitter changes f nearly as much as a long move.
    """
    problem, x = site.problem, site.record.x
    sizes = jnp.where(site.free[None], jnp.stack([4 * site.resolved, site.spans / 4]), 0)
    moves = sizes[:, None] * scatter((_JITTERS, problem.size), x.dtype, seed=2)[None]
    changes = jnp.abs(_changes_at(site, x + moves.reshape(-1, problem.size))).reshape(2, -1)
    noise, far = jnp.max(jnp.where(jnp.isfinite(changes), changes, 0), axis=1)
    unresolved = (noise > 1e3 * problem.eps * jnp.abs(site.record.value)) & (
        noise > 8 * problem.eps**0.5 * far
    )
    return site._replace(noise=site.noise + noise), ~unresolved


def has_no_far_wall(site: Site, threshold: Array) -> Array:
    """Whether variables that have run off could go on with no clear rise of the value.

    In a gutter with no bottom, a run stops where the rounding of x hides the slope from all probes.
    """
    problem, x = site.problem, site.record.x
    run_off = site.run_off() & site.free
    further = jnp.where(jnp.stack([run_off, site.free]), 2 * x, x)  # doubling adds no rounding
    can_go_on = jnp.any(run_off & (problem.clip(2 * x) != x))
    return can_go_on & jnp.any(_changes_at(site, further) <= 16 * threshold)


def may_be_asymptote(site: Site) -> Array:
    """Whether x has grown so that a curved valley is more likely endless than level.

    A coarse dtype loses the slope of one early, once its large variables nearly cancel.
    """
    problem, x = site.problem, site.record.x
    if not is_coarse(problem.eps) or not isinstance(site.hessian, Array):
        return jnp.any(site.run_off())
    scaled = jnp.where(site.free, site.scales * x, 0)
    cancels = dot(scaled, matmul(site.hessian, scaled)) < problem.eps**0.5 * dot(scaled, scaled)
    suspect = cancels & jnp.any(site.run_off(_EARLY_RUN_OFF))

    def depends_on_size() -> Array:
        return jnp.abs(_changes_at(site, 2 * x[None])[0]) > 16 * site.noise

    return jnp.any(site.run_off()) | only_if(suspect, depends_on_size, suspect)


def _changes_at(site: Site, points: Array) -> Array:
    problem, x = site.problem, site.record.x
    values = lax.map(lambda point: problem.value(problem.confine(point, x)), points)
    return values - site.record.value
