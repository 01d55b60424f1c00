"""Reading the options of `basin_hopping`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.hopping.walker import Hopping
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.bounds import flatten_side
from jaxgd.problem.each import PROBLEMS, STARTS, Varying, axes_of, first_of, one_of, values_of
from jaxgd.problem.layout import Layout
from jaxgd.problem.repeatable import require_repeatable
from jaxgd.problem.tracing import trace
from jaxgd.trees import PyTree, is_array, is_traced, namespace, require_key, usual_promotion

_ENOUGH_STARTS = 4  # for their spread to mean something


@usual_promotion()
def read_hopping(
    key: Any,
    step: PyTree,
    temperature: Any,
    target: Any,
    move: Any,
    sign: int,
    layout: Layout,
    carried: list[Any],
    starts: Varying,
    bounds: Any,
    period: Any,
) -> Hopping:
    """All but what differs from leg to leg."""
    require_key(key)
    if step is not None:
        if move is not None:
            raise ValueError("step sizes the default kick, which move replaces. Give one of them.")
        step = _checked(flatten_side(step, 0.0, layout, "step"), "step", least=0)
    if temperature is not None:
        temperature = _number(temperature, "temperature", layout, least=0)
    if target is not None:
        target = _number(target, "target", layout, sign=sign)
    return Hopping(
        walker=None,  # type: ignore[arg-type]
        until=None,
        is_last=None,
        number=Varying(np.arange(starts.values.shape[-2], dtype=np.int32), (STARTS,)),
        seed=jax.random.key_data(key)[-2:],
        spread=_spread(starts, bounds, period),
        period=period,
        step=step,
        temperature=temperature,
        target=target,
        move=move and _traced_move(move, layout, carried),
    )


def what_decides(hopping: Hopping, layout: Layout) -> dict[str, PyTree]:
    """The options that a checkpoint is known by. A move is known by a few of its kicks."""
    named = {name: getattr(hopping, name) for name in ("period", "step", "temperature")}
    named |= {"key": hopping.seed, "move": None}
    if hopping.move is not None:
        move, carried = hopping.move
        points = scatter((4, layout.size), layout.dtype)
        carried = [first_of(leaf) for leaf in carried]
        kicked = [move(hopping.seed + np.uint32(n), x, carried) for n, x in enumerate(points)]
        named["move"] = np.asarray(kicked, np.float16)  # so that rounding does not matter
    return named


def _number(given: Any, name: str, layout: Layout, least: float = -np.inf, sign: int = 1) -> Any:
    values, axes = values_of(given), axes_of(given)
    if not (is_array(values) or isinstance(values, int | float)) or np.ndim(values) != len(axes):
        raise TypeError(f"{name} must be one number, or Each(vector), not {given!r}.")
    values = namespace(values).asarray(values, layout.dtype)
    return _checked(Varying(sign * values, axes), name, least)


def _checked(given: Any, name: str, least: float) -> Any:
    if not is_traced(values := values_of(given)) and not np.all(values >= least):
        raise ValueError(f"{name} must not be {'negative or ' * (least == 0)}NaN: got {values}.")
    return given


def _spread(starts: Varying, bounds: Any, period: Any) -> Varying:
    """Each variable's deviation over its period, its bounds or the starts; or else zero."""
    sources = [period, *(bounds or (None, None))]
    turn, lower, upper = (0 if source is None else values_of(source) for source in sources)
    xp, points = namespace((starts.values, turn, lower, upper)), starts.values
    with np.errstate(invalid="ignore", over="ignore"):
        seen = xp.std(xp.asarray(points) - points[..., :1, :], axis=-2)
        width = turn + xp.where(turn > 0, 0, xp.asarray(upper) - lower)
    seen = xp.where(xp.isfinite(seen) & (points.shape[-2] >= _ENOUGH_STARTS), seen, 0)
    # Bounds may be far wider than the part that matters.
    is_whole = (turn > 0) | ((seen == 0) & xp.isfinite(width))
    spread = xp.where(is_whole, width / 12**0.5, seen)
    spread = spread.astype(jax.dtypes.canonicalize_dtype(points.dtype))
    return Varying(spread, (PROBLEMS,) * (spread.ndim - 1))


def _traced_move(move: Callable[..., Any], layout: Layout, carried: list[Any]) -> Any:
    if not callable(move):
        raise TypeError(f"move must be a function, move(key, x), not {move!r}.")

    def flat_move(bits: Array, flat: Array, carried: list[Array]) -> Array:
        x = layout.assemble(layout.split(flat), carried)
        moved = move(jax.random.wrap_key_data(bits, impl="threefry2x32"), x)
        before, after = (jax.tree.map(np.shape, tree) for tree in (x, moved))
        if jax.tree.flatten(before) != jax.tree.flatten(after):
            raise ValueError(
                f"move(key, x) must keep the shape of one start, {before}, but returned {after}."
            )
        return layout.join(layout.variables(moved), xp=jnp)

    x = jax.ShapeDtypeStruct((layout.size,), layout.dtype)
    examples = np.zeros(2, np.uint32), x, [one_of(leaf) for leaf in carried]
    code, remedy = trace(flat_move, *examples), "Draw from its key, with jax.random."
    require_repeatable(move, code, lambda: trace(flat_move, *examples), "move", remedy)
    return code, carried
