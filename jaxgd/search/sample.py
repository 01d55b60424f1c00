"""Drawing starts."""

import functools
import numbers
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.problem.bounds import flatten_side, none_as, read_bounds, sides_of
from jaxgd.problem.each import Each, Varying, lists_as_arrays, one_of, spread, values_of
from jaxgd.problem.layout import read_starts
from jaxgd.trees import PyTree, is_traced, namespace, require_key, usual_promotion

_KINDS = ("sobol", "lhs", "uniform", "normal")
_MOST_SOBOL_VARIABLES = 21201


@usual_promotion()
def sample(
    key: jax.Array,
    n: int,
    bounds: Any = None,
    like: PyTree = None,
    kind: str = "sobol",
    log: bool = False,
    scale: PyTree = 1.0,
) -> PyTree:
    """Draw `n` starts, as a pytree whose leaves have a leading axis.

    Args:
        key: a JAX random key.
        bounds: `(lower, upper)`, finite. With `Each` in them, the result is an `Each` of starts.
        like: one start, which gives the shape and dtype where the bounds do not.
        kind: "sobol" (scrambled), "lhs" (a Latin hypercube), "uniform", or "normal", which draws
            around `like` with deviation `scale`, and is clipped to the bounds if there are any.
        log: draw evenly in the logarithm. The starts are still in the units of `x`.

    >>> sample(jax.random.key(0), 8, bounds=(-5, 5), like=jnp.zeros(2)).shape
    (8, 2)
    """
    _check(key, n, bounds, like, kind)
    layout, centre, carried = read_starts(
        _like_bounds(bounds) if like is None else like, many=False
    )
    if kind == "sobol" and layout.size > _MOST_SOBOL_VARIABLES:
        raise ValueError(
            f'Sobol points have at most {_MOST_SOBOL_VARIABLES:,} variables. Use kind="lhs".'
        )
    box = read_bounds((None, None) if bounds is None else bounds, layout)
    deviation = flatten_side(scale, 1.0, layout)
    inputs = [*box, centre, deviation]  # type: ignore[misc]
    per_problem = any(isinstance(item, Varying) and item.axes for item in inputs)
    lower, upper, middle, deviation = (values_of(item)[..., None, :] for item in inputs)
    if not is_traced((lower, upper, middle, deviation)):
        _check_region(kind, log, lower, upper, middle, deviation)

    draw = functools.partial(_draw, kind=kind, shape=(int(n), layout.size), dtype=layout.dtype)
    bits = jax.random.key_data(key)
    if is_traced(bits):
        shape = jax.ShapeDtypeStruct((n, layout.size), layout.dtype)
        # As bits, since a callback's thread may not share the caller's x64 setting.
        raw = jax.ShapeDtypeStruct((*shape.shape, layout.dtype.itemsize), np.uint8)
        unit = jax.pure_callback(
            lambda bits: draw(bits).view(np.uint8).reshape(raw.shape),
            raw,
            bits,
            vmap_method="sequential",
        )
        unit = jax.lax.bitcast_convert_type(unit, layout.dtype)
    else:
        unit = draw(bits)

    xp = namespace((unit, lower, upper, middle, deviation))
    if kind == "normal":
        flat = middle * xp.exp(deviation * unit) if log else middle + deviation * unit
    else:
        low, high = (xp.log(lower), xp.log(upper)) if log else (lower, upper)
        flat = low * (1 - unit) + high * unit
        flat = xp.exp(flat) if log else flat
    flat = xp.clip(flat, lower, upper).astype(layout.dtype)
    passed = [jnp.broadcast_to(leaf, flat.shape[:-1] + leaf.shape) for leaf in carried]
    starts = layout.assemble(jax.device_put(layout.split(flat)), passed)
    return Each(starts) if per_problem else starts


def _draw(bits: Any, kind: str, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Points in the unit cube, or standard normal ones."""
    from scipy.stats import qmc  # slow to import

    rng = np.random.default_rng(np.asarray(bits).tolist())
    if kind in ("uniform", "normal"):
        return (rng.random if kind == "uniform" else rng.standard_normal)(shape, dtype)  # type: ignore[operator]
    engine = (qmc.Sobol if kind == "sobol" else qmc.LatinHypercube)(shape[1], rng=rng)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # it prefers powers of 2
        return np.ascontiguousarray(engine.random(shape[0]), dtype)


def _like_bounds(bounds: Any) -> PyTree:
    sides = sides_of(spread(bounds), x_is_tuple=False)
    if any(side is None for side in sides):
        raise ValueError("sample needs finite bounds on both sides.")
    return like_sides(list(sides))


def like_sides(sides: list[PyTree]) -> PyTree:
    """One start with the structure and shapes that bounds or periods give between them."""
    sides = [lists_as_arrays(none_as(0.0, side)) for side in sides]
    fuller = max(
        sides, key=lambda side: (not jax.tree_util.all_leaves([side]), len(jax.tree.leaves(side)))
    )
    if all(isinstance(side, dict) for side in sides):  # each may name only some of the variables
        keys = {key for side in sides for key in side}
        return {key: like_sides([side[key] for side in sides if key in side]) for key in keys}

    def zeros(*leaves: Any) -> np.ndarray:
        seen = [one_of(leaf) for leaf in leaves]
        floats = [
            a.dtype for a in seen if hasattr(a, "dtype") and jnp.issubdtype(a.dtype, jnp.floating)
        ]
        shape = np.broadcast_shapes(*(getattr(a, "shape", ()) for a in seen))
        return np.zeros(shape, np.result_type(*floats or [float]))

    return jax.tree.map(zeros, *(jax.tree.broadcast(side, fuller) for side in sides))


def _check(key: Any, n: Any, bounds: Any, like: PyTree, kind: str) -> None:
    require_key(key)
    if not isinstance(n, numbers.Integral) or n < 1:
        raise ValueError(f"n must be a whole number of starts, at least 1, not {n!r}.")
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}.")
    if kind == "normal" and like is None:
        raise ValueError('kind="normal" draws around like. Give like=x0.')
    if kind != "normal" and bounds is None:
        raise ValueError(
            f'kind="{kind}" needs bounds=(lower, upper). Or use kind="normal" around like.'
        )


def _check_region(
    kind: str, log: bool, lower: Any, upper: Any, middle: Any, deviation: Any
) -> None:
    if kind != "normal" and not (np.isfinite(lower).all() and np.isfinite(upper).all()):
        raise ValueError(
            f'kind="{kind}" needs finite bounds. Give a finite region, or use kind="normal".'
        )
    if log and not ((middle if kind == "normal" else lower) > 0).all():
        raise ValueError(
            f"log=True needs {'like' if kind == 'normal' else 'the bounds'} to be positive."
        )
    if not (deviation >= 0).all():
        raise ValueError("scale must not be negative.")
