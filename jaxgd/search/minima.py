"""The distinct minima among the ends of many runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd import report
from jaxgd.compiling import bounded_jit
from jaxgd.engine.grid import Grid
from jaxgd.linalg.scaling import scatter
from jaxgd.methods.protocol import MOST_MATRIX_ROWS
from jaxgd.problem.each import STARTS
from jaxgd.problem.layout import Points
from jaxgd.problem.periods import on_circles
from jaxgd.problem.problem import Problem, sizes_of, traits
from jaxgd.problem.source import Source
from jaxgd.problem.tracing import Traced, trace
from jaxgd.search.cluster import cluster
from jaxgd.trees import PyTree, take, usual_promotion

_JITTERS = 8
_ROWS_AT_ONCE = 2**12


class Precision(NamedTuple):
    """What the verdict learnt about each end."""

    x: Array  # how far each variable, flattened, may lie from the minimum; infinite if it ran off
    value: Array
    degenerate: Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Minima:
    """Distinct minima, best first. Every array but `labels` has a leading axis of minima.

    Attributes:
        count: the starts that ended at each.
        degenerate: whether it is one of a continuum, as with a symmetry.
        on_bound: whether any variable that is not fixed lies on a bound.
        labels: for each start, the number of its minimum, or -1 if it did not converge.
        unseen: the estimated chance that one more start finds a new minimum (Good–Turing).
        stopped_by: from `find_minima`, what ended the search: "unseen" or "max_starts".
    """

    _points: Points
    value: Array
    count: Array
    degenerate: Array
    on_bound: Array
    labels: Array
    unseen: float
    _value_accuracy: Array
    _source: Source
    _sign: int
    _is_by_x: bool
    stopped_by: str | None = None

    @property
    def x(self) -> PyTree:
        return self._points.tree

    @functools.cached_property
    def eigenvalues(self) -> Array:
        """Those of the objective's Hessian at each minimum, in ascending order."""
        size = self._points.layout.size
        if size > MOST_MATRIX_ROWS:
            raise ValueError(
                f"eigenvalues needs the Hessian, and {size:,} variables are past the limit of "
                f"{MOST_MATRIX_ROWS:,}."
            )
        if self._source.open()[0].function is None:
            raise ValueError(
                "eigenvalues needs the objective, which a pickle does not hold. Read it before "
                "pickling the minima, and it is kept."
            )
        flat = self._points.flat()
        return _eigenvalues(self._source, flat) if len(self) else jnp.asarray(flat)

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        return report.of_minima(self)


def distinct_minima(
    points: Points,
    value: Array,
    converged: np.ndarray,
    precision: Precision,
    source: Source,
    by: Any,
) -> Minima:
    objective, bounds, period = source.open()
    values, flat = np.asarray(value), points.flat()
    if by is None:
        compared = flat, np.asarray(precision.x)
        if period is not None:
            compared = on_circles(*compared, np.asarray(period))
    elif isinstance(by, str) and by == "value":
        compared = values[:, None], np.asarray(precision.value)[:, None]
    elif callable(by):
        compared = _features(by, points, flat, np.asarray(precision.x), converged)
    else:
        raise ValueError(f'by must be a function of x, "value" or None, not {by!r}.')
    groups, found = cluster(*compared, converged)

    # One more slot, at index -1, takes the starts that did not converge.
    signed = values if objective.sign > 0 else -values
    lowest, first = np.full(found + 1, np.inf, values.dtype), np.full(found + 1, len(values))
    with np.errstate(invalid="ignore"):
        np.minimum.at(lowest, groups, signed)
    winners = np.flatnonzero(signed == lowest.take(groups))
    np.minimum.at(first, groups.take(winners), winners)
    order = np.lexsort((first[:-1], lowest[:-1]))
    ranks = np.full(found + 1, -1, np.int32)
    ranks[order] = np.arange(found)
    labels, chosen = ranks.take(groups), first[order]
    count = np.bincount(labels + 1, minlength=found + 1)[1:].astype(np.int32)

    on_bound = np.zeros(found, bool)
    if bounds is not None:
        lower, upper = map(np.asarray, bounds)
        room = np.minimum(flat[chosen] - lower, upper - flat[chosen])
        on_bound = ((room <= np.asarray(precision.x)[chosen]) & (lower < upper)).any(axis=1)
    x, value, own = take((points, value, precision), chosen)
    count, on_bound, labels = jax.device_put((count, on_bound, labels))
    unseen = int(np.sum(np.asarray(count) == 1)) / max(len(values), 1)
    return Minima(
        x,
        value,
        count,
        own.degenerate,
        on_bound,
        labels,
        unseen,
        own.value,
        source.take(STARTS, chosen),
        objective.sign,
        by is None,
    )


def _features(
    by: Callable[[PyTree], PyTree],
    points: Points,
    flat: np.ndarray,
    accuracy: np.ndarray,
    converged: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`by(x)` for each end, and how far it moves when `x` moves within its accuracy."""
    layout = points.layout

    def flat_by(x: Array, carried: list[Array]) -> Array:
        leaves = jax.tree.leaves(by(layout.assemble(layout.split(x), carried)))
        if not leaves or any(map(jnp.iscomplexobj, leaves)):
            raise TypeError("by(x) must return real numbers.")
        return jnp.concatenate([jnp.ravel(jnp.asarray(leaf)).astype(x.dtype) for leaf in leaves])

    one = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), (flat, points.carried)
    )
    features, spread = map(
        np.asarray, _with_spread(trace(flat_by, *one), flat, accuracy, points.carried)
    )
    if not np.isfinite(features[converged]).all():
        raise ValueError("by(x) is NaN or infinite at a minimum, so minima cannot be compared.")
    return features, spread


@bounded_jit()
@usual_promotion()
def _with_spread(
    by: Traced, x: Array, accuracy: Array, carried: list[Array]
) -> tuple[Array, Array]:
    def one(row: Any) -> tuple[Array, Array]:
        x, accuracy, carried = row
        jitters = 2 * accuracy[None] * scatter((_JITTERS, len(x)), x.dtype)
        feature = by(x, carried)
        moves = jnp.abs(
            jax.vmap(lambda jitter: by(x + jitter, carried) - feature)(
                jnp.concatenate([jitters, -jitters])
            )
        )
        rounding = 16 * jnp.finfo(x.dtype).eps * jnp.abs(feature)
        return feature, jnp.max(jnp.where(jnp.isfinite(moves), moves, 0), axis=0) + rounding

    return lax.map(
        one, (x, accuracy, carried), batch_size=max(min(len(x), _ROWS_AT_ONCE // x.shape[1]), 1)
    )


@bounded_jit()
@usual_promotion()
def _eigenvalues(source: Source, x: Array) -> Array:
    def one(row: list[Array]) -> Array:
        objective, bounds, _ = source.skeleton.fill(row[:-1])
        hessian = Problem(objective, bounds, sizes_of(row[-1])).value_grad_hessian(row[-1])[2]
        return jnp.linalg.eigvalsh(objective.sign * hessian)

    elements = (traits(source.open()[0]).largest + x.shape[1]) * x.shape[1]
    return Grid((len(x),)).map(one, [*source.arrays, x], (*source.axes, (STARTS,)), elements)
