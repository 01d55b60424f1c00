"""Periodic variables. A flat vector holds their periods, and zero for the other variables."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.compiling import bounded_jit
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.bounds import flatten_side
from jaxgd.problem.each import spread, values_of
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.trees import PyTree, is_traced, namespace, usual_promotion


def read_period(period: PyTree, layout: Layout, bounds: Any) -> Any:
    """None, a flat vector, or a `Varying` of them."""
    if period is None:
        return None
    period = jax.tree.map(_checked, spread(period))
    flat = flatten_side(period, 0.0, layout, "period")
    if bounds is not None and not is_traced(sides := [*map(values_of, (flat, *bounds))]):
        is_both = (sides[0] > 0) & (np.isfinite(sides[1]) | np.isfinite(sides[2]))
        if is_both.any():
            name = layout.name_of(np.argwhere(is_both)[0, -1].item())
            raise ValueError(
                f"{name} has both a period and a finite bound. Leave its bounds open, with None "
                "or an infinity, or drop its period."
            )
    return flat


def _checked(leaf: Any) -> Any:
    if not is_traced(values := values_of(leaf)):
        numbers = np.asarray(values)
        if numbers.dtype.kind not in "iuf" or not np.all((numbers > 0) & (numbers < np.inf)):
            raise ValueError(
                f"A period must be a positive, finite number, not {values!r}. For a variable "
                "that is not periodic write None, as in period=[2 * np.pi, None]."
            )
    return leaf


def whole_turns(x: Any, period: Any) -> Any:
    """What to take from `x`, to leave it within half a period of zero."""
    xp = namespace((x, period))
    with np.errstate(invalid="ignore", over="ignore"):
        turns = xp.round(x / xp.where(period > 0, period, 1)) * period
    return xp.where(xp.isfinite(turns), turns, 0)


def on_circles(x: np.ndarray, accuracy: np.ndarray, period: np.ndarray) -> tuple[Any, Any]:
    """Rows of points and their accuracy, with two coordinates for each periodic variable."""
    turns = period > 0
    radius = period[turns].astype(float) / (2 * np.pi)
    with np.errstate(invalid="ignore"):
        circles = [radius * side(x[:, turns] / radius) for side in (np.cos, np.sin)]
    blur = accuracy[:, turns] + 4 * np.finfo(x.dtype).eps * radius * (np.abs(x[:, turns]) > radius)
    return np.hstack([x[:, ~turns], *circles]), np.hstack([accuracy[:, ~turns], blur, blur])


def require_period(objective: Objective, bounds: Any, x: Any, period: Any, layout: Layout) -> None:
    """Refuse a period that the objective plainly lacks near `x`."""
    x = np.asarray(x - whole_turns(x, period), layout.dtype)
    places, x = np.arange(layout.size), x if bounds is None else np.clip(x, *bounds)
    if not _lacks(objective, x, period, places >= 0):
        return
    while len(places) > 1:
        first, second = np.array_split(places, 2)
        is_first = _lacks(objective, x, period, np.isin(np.arange(layout.size), first))
        places = first if is_first else second
    name = layout.name_of(int(places[0]))
    raise ValueError(
        f"The objective changes when {name} moves by its period, {period[places[0]]:.9g}. Give "
        "the exact period, in the variable's own units, or None if it has none."
    )


@bounded_jit()
@usual_promotion()
def _lacks(objective: Objective, x: Array, period: Array, among: Array) -> Array:
    """Whether whole turns change the value by more than a trace of what parts of one do."""
    parts = scatter((4, len(x)), x.dtype) * period[None] / 2
    turns = jnp.where(among[None], jnp.round(2 * scatter(parts.shape, x.dtype, seed=1)), 0)
    points = x[None] + jnp.concatenate([parts, parts + turns * period[None]])
    here, there = lax.map(objective.value, points).reshape(2, -1)
    scale = jnp.nanmax(here) - jnp.nanmin(here)
    blur = objective.eps ** (1 / 3) * scale + 64 * objective.eps * jnp.abs(here)
    return jnp.sum(jnp.abs(there - here) > blur) >= 2
