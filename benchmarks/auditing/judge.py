"""What is true of an end, found without jaxgd: in natural units, float64 and long double."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_STEPS = 60
_SHARES = 4.0 ** -np.arange(12)
_ZERO_CURVATURE = 1e-12  # after scaling


class Truth(NamedTuple):
    """An end between these two is near a minimum, and may be claimed or not."""

    at_minimum: np.ndarray
    wrong: np.ndarray  # no minimum is near
    minimum: np.ndarray


@functools.lru_cache(maxsize=1)
def _derivatives(function):
    def value(y):
        output = function(y, jnp)
        return jnp.sum(output**2) if output.ndim else output

    def all_orders(y):
        return value(y), jax.grad(value)(y), jax.hessian(value)(y)

    return jax.jit(jax.vmap(all_orders)), jax.jit(jax.vmap(jax.vmap(value)))


def polish(function, y, box, sizes, least):
    """Newton's method in short steps. It returns its ends, its last steps, and the curvatures.

    No curvature counts as less than `least`.
    """
    all_orders, values = _derivatives(function)
    lower, upper = box or (-np.inf, np.inf)
    for _ in range(_STEPS):
        value, grad, hessian = map(np.nan_to_num, all_orders(y))
        held = ((y <= lower) & (grad > 0)) | ((y >= upper) & (grad < 0))
        hessian = np.where(held[:, None] | held[..., None], np.eye(y.shape[1]), hessian)
        own = np.abs(np.diagonal(hessian, axis1=1, axis2=2)) * sizes**2
        scales = np.sqrt(own + 1e-6 * np.max(own, axis=1, keepdims=True) + 1e-300) / sizes
        scaled = np.clip(np.nan_to_num(hessian / scales[:, None] / scales[..., None]), -1e9, 1e9)
        curvatures, axes = np.linalg.eigh(scaled)
        slopes = np.einsum("sij,si->sj", axes, np.where(held, 0, grad) / scales)
        left = np.max(np.abs(slopes), axis=1, keepdims=True) / np.max(scales * sizes, 1)[:, None]
        lengths = -slopes / (np.abs(curvatures) + left + least)
        lengths += (curvatures < -1e-6 - 10 * left) * 1e-3 * np.min(scales * sizes, 1)[:, None]
        step = np.einsum("sij,sj->si", axes, lengths) / scales
        length = np.max(np.abs(step) / sizes, axis=1, keepdims=True)
        if np.all(length < 1e-9):
            break
        step *= np.minimum(1, 0.1 / length)
        trials = np.clip(y[:, None] + _SHARES[:, None] * step[:, None], lower, upper)
        # Near the end, values are too coarse to object.
        falls = np.asarray(values(trials)) <= (value + 1e-14 * (np.abs(value) + 1e-2))[:, None]
        y = np.where(falls.any(1)[:, None], trials[np.arange(len(y)), falls.argmax(1)], y)
    return y, length[:, 0], curvatures


def judge(base, y, box, eps, resolution, sizes=1.0):
    """The truth about ends that were found at the precision `eps`.

    Args:
        y: in long double.
        resolution: the least change of y that the solver's variables can express.
    """
    near, far = eps**0.5 + 8 * resolution, eps**0.3 + 64 * resolution
    nowhere = np.zeros(len(y), bool)
    if base.kind == "endless":
        return Truth(nowhere, ~nowhere, y)
    if base.answer is not None:
        gap = np.max(np.abs(y - base.answer), axis=1)
        if base.kind == "flat":
            return Truth(gap < near**0.5, gap > far**0.5, 0 * y + base.answer)
        # A kink need not be recognised, and other points may share its value.
        excess = np.array(
            [base.value(row, np) - base.value(0 * row + base.answer, np) for row in y]
        )
        return Truth(nowhere, excess > far, 0 * y + base.answer)

    sizes = np.broadcast_to(sizes, y.shape)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        least = 1e-5 if base.symmetries else 10 * _ZERO_CURVATURE
        near_y = np.nan_to_num(y.astype(float))
        best, left, curvatures = polish(base.function, near_y, box, sizes, least)
    zeros = np.sum(np.abs(curvatures) < (1e-7 if base.symmetries else _ZERO_CURVATURE), axis=1)
    exists = (left < 1e-4) & (curvatures[:, 0] > -1e-7) & (zeros == (base.symmetries or 0))
    gap = np.max(np.abs(best - y) / sizes, axis=1)
    wrong = ~exists & (base.symmetries is not None)
    for n in np.flatnonzero(~wrong & (gap > far)):  # unless the dtype cannot show the difference
        jitters = y[n] * (1 + 4 * eps * np.random.default_rng(0).normal(size=(8, y.shape[1])))
        jitters += 4 * resolution * np.random.default_rng(1).normal(size=jitters.shape)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            here, least, *around = (base.value(row, np) for row in (y[n], best[n], *jitters))
        noise = np.max(np.abs(np.array(around) - here)) + 64 * eps * abs(here)
        wrong[n] = not here - least <= noise or (gap[n] > 1 and not exists[n])
    return Truth(exists & (gap < near), wrong, best)
