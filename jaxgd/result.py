"""What runs return."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxgd import report
from jaxgd.hopping.walker import MARKS
from jaxgd.problem.each import PROBLEMS, STARTS
from jaxgd.problem.layout import Points
from jaxgd.problem.source import Source
from jaxgd.search.minima import Minima, Precision, distinct_minima
from jaxgd.status import Status, has_failed
from jaxgd.trees import PyTree, is_traced, namespace, require_eager, take

_STATIC = {"static": True}


class Setting(NamedTuple):
    """What the report says about a run."""

    method: str
    safeguarded: bool
    is_bounded: bool  # as a sum of squares is
    sign: int  # -1 when maximising
    narrowed: bool  # float64 was given while x64 is off
    has_batches: bool


class Walk(NamedTuple):
    """What is kept of a walker's hops."""

    hops: Array
    found_at: Array
    bests: Array  # the best value at each of the marks


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """The start and each step, padded to `max_steps + 1` rows with the last."""

    _points: Points
    value: Array
    grad_norm: Array

    @property
    def x(self) -> PyTree:
        return self._points.tree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """How one start ended. It is a pytree, and `print` gives a short report.

    Attributes:
        value: the objective at `x`, with the objective's own sign.
        grad_norm: the gradient's largest component, without those that press against a bound.
        status: a `Status`, as an integer.
        steps: the accepted updates.
        evaluations: the points that the method evaluated, rejected ones included.
        aux: the objective's second output at `x`, with `has_aux=True`.
        history: a `History`, with `history=True`.
    """

    _points: Points
    value: Array
    grad_norm: Array
    status: Array
    steps: Array
    evaluations: Array
    aux: PyTree
    history: History | None
    _precision: Precision
    _walk: Walk | None
    _on_kernel: Array
    _rates: Array | None  # each run's learning rate, where they differ
    _setting: Setting = dataclasses.field(metadata=_STATIC)

    @property
    def x(self) -> PyTree:
        """The last finite iterate, in the structure of the start."""
        return self._points.tree

    @property
    def converged(self) -> Array:
        """Whether a local minimum is here."""
        return self.status == int(Status.CONVERGED)

    @property
    def degenerate(self) -> Array:
        """Whether the minimum is one of a continuum, as with a symmetry or an unused variable."""
        return self._precision.degenerate

    @property
    def found_at(self) -> Array | None:
        """From `basin_hopping`, the hop that found `x`. It is 0 for the start's own minimum."""
        return self._walk and self._walk.found_at

    @property
    def best_by_hop(self) -> tuple[np.ndarray, np.ndarray]:
        """From `basin_hopping`: ten hops for each tenfold, and the best value at each."""
        require_eager(self._walk, "best_by_hop")
        if self._walk is None:
            raise ValueError("Only a result of basin_hopping has hops.")
        last = int(np.max(self._walk.hops))
        count = np.searchsorted(MARKS, last) + 1
        return np.minimum(MARKS[:count], last), np.asarray(self._walk.bests)[..., :count]

    @property
    def method(self) -> str:
        """The name of the method that ran."""
        return self._setting.method

    @property
    def backend(self) -> str:
        """`"kernel"` or `"xla"`. A trace settles it only when it is compiled: read it outside."""
        require_eager(self._on_kernel, "A result's backend")
        return "kernel" if np.any(np.asarray(self._on_kernel)) else "xla"

    def __getitem__(self, index: Any) -> "Result":
        _check_index(self.value, index)
        return take(self._plain(), index)

    def _plain(self) -> "Result":
        return Result(*(getattr(self, field.name) for field in dataclasses.fields(Result)))

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.status, "dtype"):
            return f"{type(self).__name__}(method={self.method}, status={self.status!r})"
        return self._report()

    def _report(self) -> str:
        return report.of_one(self) if self.value.ndim == 0 else report.of_batch(self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Runs(Result):
    """The fields of `Result` with an axis of starts, after one of problems if there are several.

    `runs[i]` is one start's `Result`, or one problem's `Runs`.
    """

    _source: Source
    _has_problems: bool = dataclasses.field(metadata=_STATIC)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Result]:
        return (self[n] for n in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            if len(index) == 1:
                return self[index[0]]
            if isinstance(index[0], int | np.integer):
                return self[index[0]][index[1:]]
            return super().__getitem__(index)
        _check_index(self.value, index)
        index = np.asarray(index) if isinstance(index, list) else index
        is_one = not isinstance(index, slice) and np.ndim(index) == 0
        if self.value.ndim > 1 + self._has_problems:  # an axis that a vmap added to every leaf
            return take(self, index)
        if is_one and not self._has_problems:
            return super().__getitem__(index)
        rows = take(dataclasses.replace(self, _source=None), index)  # type: ignore[arg-type]
        source = self._source.take(PROBLEMS if self._has_problems else STARTS, index)
        return dataclasses.replace(
            rows, _source=source, _has_problems=self._has_problems and not is_one
        )

    @property
    def best_index(self) -> Array:
        """The start with the lowest value, among those that neither diverged nor were non-finite.

        Among values equal to rounding a converged start wins, then the first.
        """
        inputs = jax.lax.stop_gradient(self._ranked) if is_traced(self._ranked) else self._ranked
        xp = namespace(inputs)
        value, status, accuracy = map(xp.asarray, inputs)
        eligible = ~has_failed(status)

        def lowest(among: Any) -> Any:
            return xp.min(
                xp.where(among, self._setting.sign * value, xp.inf), axis=-1, keepdims=True
            )

        with np.errstate(invalid="ignore"):
            sound = (status == Status.CONVERGED) & (
                self._setting.sign * value - accuracy <= lowest(eligible)
            )
            contenders = xp.where(xp.any(sound, axis=-1, keepdims=True), sound, eligible)
            least = lowest(contenders)
            tied = self._setting.sign * value <= least + 4 * np.finfo(value.dtype).eps * xp.abs(
                least
            )
        return jax.device_put(xp.argmax(contenders & tied, axis=-1).astype(xp.int32))

    @property
    def _ranked(self) -> tuple[Array, Array, Array]:
        return self.value, self.status, self._precision.value

    @property
    def best(self) -> Result:
        """The result of start number `best_index`; for several problems, one for each."""
        return take(
            self._plain(), (*np.indices(self.value.shape[:-1], sparse=True), self.best_index)
        )

    def minima(self, by: Callable[[PyTree], PyTree] | str | None = None) -> Minima:
        """The distinct minima that the starts reached, best first.

        Two ends are one minimum when they lie within their own accuracy of each other.

        Args:
            by: compare `by(x)` in place of `x`, for an objective with symmetries.
                `"value"` compares values alone.
        """
        require_eager(self, "minima()")
        if self.value.ndim > 1:
            raise ValueError("These runs hold several problems. Call runs[p].minima() for each.")
        converged = np.asarray(self.status) == Status.CONVERGED
        return distinct_minima(
            self._points, self.value, converged, self._precision, self._source, by
        )

    def _report(self) -> str:
        return report.of_runs(self) if self.value.ndim == 1 else report.of_batch(self)


def _check_index(value: Array, index: Any) -> None:
    if value.ndim == 0:
        raise TypeError("This is one start's result, and has no axis to index.")
    if isinstance(index, int | np.integer) and not -len(value) <= index < len(value):
        raise IndexError(f"Index {index} is out of range for an axis of length {len(value)}.")
