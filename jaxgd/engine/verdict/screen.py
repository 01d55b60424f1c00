"""The quick half of the verdict: a plain minimum, a symmetric one, or an end far from any."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.task import Phase, Record, Task
from jaxgd.engine.verdict.rounding import may_be_asymptote
from jaxgd.engine.verdict.site import CLOSE, Site, failure, going_on, is_broken, may_restart, survey
from jaxgd.engine.verdict.valley import is_level_valley
from jaxgd.linalg.dense import diagonal, dot, identity, invert, matmul, norm
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.problem import is_coarse
from jaxgd.status import Status
from jaxgd.trees import only_if

_MISMATCH = 0.1


def screen(task: Task, record: Record, with_valleys: bool = False) -> dict[str, Array]:
    """Settle the plain cases of a small problem, and pass the doubtful ones on to be probed.

    Symmetric minima take twice the code, so they are examined only `with_valleys`.
    """
    site = survey(task, record)
    record, eps = site.record, site.problem.eps
    inverse, weak, positive, has_weak = _split_inverse(site, with_valleys)
    step = -matmul(inverse, site.grad)
    gain = dot(jnp.abs(site.grad), jnp.abs(step))
    close, polished = site.is_close(step), site.is_polished(gain)

    # A kick of this scaled length is far beyond the noise, and beyond the remaining step.
    kick = jnp.maximum(jnp.sqrt(128 * site.noise + 256 * gain), 16 * norm(site.grad_noise))
    kick = jnp.maximum(kick, eps**0.75 * site.extent)  # so that values can expose a wrong gradient
    softness = jnp.where(site.free, jnp.sqrt(jnp.abs(diagonal(inverse))), 0)
    quadratic, roughness = _is_quadratic(site, inverse, weak, step, kick, softness)
    cancellation = eps * jnp.sqrt(jnp.abs(record.value)) * site.extent_of(record.x)
    value_accuracy = 16 * site.noise + 4 * cancellation + 2 * gain + 4 * roughness

    broken, again = is_broken(record), may_restart(task, record)
    sound = ~broken & positive & quadratic
    sloped = ~close & ~polished & (gain > eps * site.extent**2) & (gain < jnp.inf)
    sloped &= jnp.all(softness < 2 * _shift(eps) ** -0.5) & (positive | ~has_weak)
    if site.problem.bounds is None:  # no curvature is above the size, so the step is this long
        sloped |= (norm(site.grad) > 2 * site.problem.size * CLOSE * site.extent) & ~polished
        close &= ~sloped
    converged = sound & close & (polished | ~again)
    if weak is None:
        converged, again = converged & ~has_weak, again & (sloped | ~has_weak)
    else:

        def is_symmetric() -> Array:
            return is_level_valley(site, weak, inverse, value_accuracy) & ~may_be_asymptote(site)

        converged = only_if(converged & has_weak, is_symmetric, converged)
    again &= ~broken & ~(close & polished) & (sloped | sound)
    # A stall may hide a way down that only probes find.
    finished = broken | converged | (sloped & ~again & (record.status != Status.STALLED))
    may_be_valley = has_weak & positive & (weak is None and site.problem.size > 1)
    phase = jnp.where(may_be_valley, jnp.int32(Phase.VALLEY), jnp.int32(Phase.PROBE))
    phase = jnp.where(finished, jnp.int32(Phase.DONE), phase)
    status = jnp.where(converged, jnp.int32(Status.CONVERGED), failure(record))
    return {
        "reach": record.reach,
        "value": record.value,
        "grad_norm": record.grad_norm,
        "accuracy": site.accuracy(kick / 4 * softness),
        "value_accuracy": value_accuracy,
        "degenerate": converged & has_weak,
        "singular": has_weak,
        "status": jnp.where(finished, status, record.status),
        "phase": jnp.where(again, jnp.int32(going_on(task)), phase),
        "rounds": record.rounds + again,
    }


def _shift(eps: float) -> float:
    """A scaled curvature under this is weak. It is above what a symmetry's zeros come out as."""
    return 256 * eps if is_coarse(eps) else eps**0.5


def _split_inverse(site: Site, with_valleys: bool) -> tuple[Array, Array | None, Array, Array]:
    """The inverse Hessian on the well-curved directions, and the projection on the weak ones.

    Also whether no curvature is clearly negative, and whether there are weak directions.
    """
    assert isinstance(site.hessian, jax.Array)
    shift, eye = _shift(site.problem.eps), identity(site.problem.size, site.grad.dtype)
    shifts = jnp.where(site.free, shift, 1).astype(eye.dtype)
    inverse, positive = invert(site.hessian + eye * shifts[None])
    has_weak = shift * jnp.sum(jnp.abs(diagonal(inverse))) > 0.5
    if not with_valleys:
        return inverse, None, positive, has_weak

    strong = eye - shift * inverse
    curved = only_if(has_weak, lambda: matmul(matmul(inverse, strong), strong), inverse)
    return curved, jnp.where(has_weak, shift * inverse, 0), positive, has_weak


def _is_quadratic(
    site: Site, inverse: Array, weak: Array | None, step: Array, kick: Array, softness: Array
) -> tuple[Array, Array]:
    """Kick `x` both ways: a Newton step with the old Hessian must undo it, and the value agree.

    Also returns how far the value was from its prediction.
    """
    problem, x = site.problem, site.record.x
    weights = scatter((problem.size,), x.dtype)
    weights = jnp.where(step == 0, weights, jnp.sign(step) * abs(weights))  # never against the step
    weights = jnp.where(softness > 0, weights / softness, 0)
    push = kick * matmul(inverse, weights) + 8 * step
    push = (push if weak is None else push - matmul(weak, push)) / site.scales
    most_noise = 16 * (site.noise + problem.eps * site.extent**2)

    def check(sign: Array) -> tuple[Array, Array]:
        wanted = x + sign * push
        kicked = problem.confine(wanted, x)
        value, grad = problem.value_and_grad(kicked)
        move = (kicked - x) * site.scales
        change = jnp.where(site.free, grad / site.scales, 0) - site.grad
        returns = jnp.abs(matmul(inverse, change) - move) <= _MISMATCH * kick * softness
        bend = dot(change, move) / 2
        error = jnp.abs(value - site.record.value - dot(site.grad, move) - bend)
        return jnp.all(returns & (kicked == wanted)) & (error <= bend / 2 + most_noise), error

    agrees, errors = lax.map(check, jnp.array([1, -1], x.dtype))
    return jnp.all(agrees), jnp.max(errors)
