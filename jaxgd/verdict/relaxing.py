"""Finding the floor of a valley from beside it: conjugate gradients, with one gradient a step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, unit
from jaxgd.trees import select
from jaxgd.verdict.basis import newton_step
from jaxgd.verdict.case import Case
from jaxgd.verdict.thresholds import CLEAR


class Relaxing(NamedTuple):
    x: Array  # the least point on the last line, by interpolation
    grad: Array
    tries: Array
    stride: Array  # the share of the model's step that was taken last
    trust: Array  # the share that would have been right
    model_gain: Array  # twice what the model expects of its step
    first_gain: Array  # the first of those at this rung


def begin(x: Array) -> Relaxing:
    zero = jnp.zeros((), x.dtype)
    return Relaxing(x, jnp.zeros_like(x), jnp.int32(0), zero, zero + 1, zero, zero)


def has_matrix(case: Case) -> bool:
    return len(case.basis.rows) == len(case.grad)


def relax(
    case: Case, aim: Array, state: Relaxing, longest: Array, x: Array, grad: Array
) -> tuple[Relaxing, Array]:
    """The next state, and the next point to try, which is `longest` spans away at most.

    It moves along the firm directions, or with no matrix along all, and always across `aim`: on a
    slant, it would lose a valley at its first bend.
    """
    move, change = x - state.x, grad - state.grad
    inner = dot(move, change)
    is_usable = (state.tries > 0) & (inner > 0) & (inner < jnp.inf)
    back = jnp.where(is_usable, dot(move, grad) / inner, 0)
    least_x, least_grad = x - back * move, grad - jnp.where(is_usable, back * change, 0)
    trust = jnp.where(is_usable & (back < 1), (1 - back) * state.stride, state.trust)
    trust = jnp.minimum(trust, 1) if has_matrix(case) else trust

    metric = case.lengths.span if has_matrix(case) else case.softness
    along = jnp.where(metric > 0, aim / metric, 0)
    along = unit(along)
    tangent, normal = along * metric, jnp.where(metric > 0, along / metric, 0)
    pull = least_grad - normal * dot(tangent, least_grad)
    step = newton_step(case.basis, pull) if has_matrix(case) else -metric * (metric * pull)
    gain = jnp.abs(dot(pull, step)) + jnp.where(is_usable, back**2 * inner, 0) / trust
    step -= tangent * dot(normal, step)
    step = trust * (step - jnp.where(is_usable, dot(step, change) / inner, 0) * move)

    def share_of(step: Array) -> Array:
        return jnp.fmin(longest / jnp.max(jnp.abs(step) / case.lengths.span), 1)

    share, first_gain = share_of(step), jnp.where(state.tries > 0, state.first_gain, gain)
    after = Relaxing(least_x, least_grad, state.tries + 1, share * trust, trust, gain, first_gain)
    # If there is little to gain across the line, an interpolated gradient is too rough a guide.
    goes_back = is_usable & (dot(step, least_grad) > -(back**2) * inner / CLEAR**2)
    after = select(goes_back, after._replace(x=x, grad=grad, stride=trust), after)
    step = jnp.where(goes_back, least_x - x, least_x + share * step - x)
    return after, x + share_of(step) * step
