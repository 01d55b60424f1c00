"""The quick half of the verdict: a well-curved minimum, or an end that is far from any."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.site import Site, failure, going_on, is_broken, may_restart, survey
from jaxgd.engine.task import Phase, Record, Task
from jaxgd.linalg.dense import diagonal, dot, identity, invert, matmul, norm
from jaxgd.linalg.scaling import scatter
from jaxgd.status import Status

_MISMATCH = 0.1


def screen(task: Task, record: Record) -> dict[str, Array]:
    """Settle the plain cases of a small problem, and pass the doubtful ones on to be probed."""
    site = survey(task, record)
    record, eps = site.record, site.problem.eps
    assert isinstance(site.hessian, jax.Array)
    eye = identity(site.problem.size, record.x.dtype)
    shift = jnp.where(site.free, eps**0.75, 1).astype(eye.dtype)
    inverse, positive = invert(site.hessian + eye * shift[None])
    step = -matmul(inverse, site.grad)
    gain = dot(jnp.abs(site.grad), jnp.abs(step))
    close = site.is_close(step)

    # A kick of this scaled length is far beyond the noise, and beyond the remaining step.
    kick = jnp.maximum(jnp.sqrt(128 * site.noise + 256 * gain), 16 * site.grad_noise)
    softness = jnp.where(site.free, jnp.sqrt(jnp.abs(diagonal(inverse))), 0)
    quadratic, roughness = _is_quadratic(site, inverse, step, kick, softness)
    regular = positive & quadratic

    broken, again = is_broken(record), may_restart(task, record)
    polished = site.is_polished(gain)
    converged = ~broken & close & regular & (polished | ~again)
    invertible = jnp.all(softness <= eps**-0.25)
    sloped = ~close & ~polished & invertible & (gain > eps * site.extent**2)
    again &= ~broken & ~converged & (sloped | regular)
    finished = broken | converged | (sloped & ~again & (record.status != Status.STALLED))
    phase = jnp.where(
        again, int(going_on(task)), jnp.where(finished, int(Phase.DONE), int(Phase.PROBE))
    )
    status = jnp.where(converged, jnp.int32(Status.CONVERGED), failure(record))
    cancellation = (
        eps
        * jnp.sqrt(jnp.abs(record.value))
        * norm(jnp.where(site.free, site.scales * record.x, 0))
        / 4
    )
    return {
        "value": record.value,
        "grad_norm": record.grad_norm,
        "accuracy": 4 * site.resolved + kick / 4 * softness / site.scales,
        "value_accuracy": 16 * (site.noise + cancellation) + 2 * gain + 4 * roughness,
        "status": jnp.where(finished, status, record.status),
        "phase": phase.astype(jnp.int32),
        "rounds": record.rounds + again,
    }


def _is_quadratic(
    site: Site, inverse: Array, step: Array, kick: Array, softness: Array
) -> tuple[Array, Array]:
    """Kick `x` both ways: a Newton step with the old Hessian must undo it, and the value agree.

    Also returns how far the value was from its prediction.
    """
    problem, x = site.problem, site.record.x
    weights = jnp.where(site.free, scatter((problem.size,), x.dtype) / softness, 0)
    push = (kick * matmul(inverse, weights) + 8 * step) / site.scales

    most_noise = 16 * (site.noise + problem.eps * site.extent**2)

    def check(sign: Array) -> tuple[Array, Array]:
        wanted = x + sign * push
        kicked = problem.confine(wanted, x)
        value, grad = problem.value_and_grad(kicked)
        move, change = (
            (kicked - x) * site.scales,
            jnp.where(site.free, grad / site.scales, 0) - site.grad,
        )
        returns = jnp.abs(matmul(inverse, change) - move) <= _MISMATCH * kick * softness
        bend = dot(change, move) / 2
        rise = value - site.record.value - dot(site.grad, move)
        inside = kicked == wanted
        error = jnp.abs(rise - bend)
        return jnp.all(returns & inside) & (error <= bend / 2 + most_noise), error

    agrees, errors = lax.map(check, jnp.array([1, -1], x.dtype))
    return jnp.all(agrees), jnp.max(errors)
