"""The objective and bounds that a set of runs came from, kept for questions asked later."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxgd.problem.each import Varying, axes_of, values_of
from jaxgd.problem.objective import Objective
from jaxgd.trees import Skeleton, partition, take


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    skeleton: Skeleton = dataclasses.field(metadata={"static": True})
    axes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})
    arrays: list[Any]

    @staticmethod
    def of(objective: Objective, bounds: Any, period: Any = None) -> "Source":
        leaves, skeleton = partition((objective, bounds, period), lambda _: True)
        return Source(skeleton, tuple(map(axes_of, leaves)), list(map(values_of, leaves)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds neither the objective's code nor its data."""
        objective, *rest = self.open()
        return Source.of, (dataclasses.replace(objective, function=None, inputs=[]), *rest)  # type: ignore[arg-type]

    def __deepcopy__(self, _: Any) -> "Source":
        return self

    def open(self) -> tuple[Objective, Any, Any]:
        """The objective, the bounds and the period, with `Varying` leaves where they vary."""
        pairs = zip(self.arrays, self.axes, strict=True)
        return self.skeleton.fill(Varying(array, axes) if axes else array for array, axes in pairs)

    def take(self, axis: int, index: Any) -> "Source":
        """The source of the runs at `index` along one axis of the grid."""
        drops_axis = not isinstance(index, slice) and np.ndim(index) == 0
        arrays = [
            take(array, (*[slice(None)] * axes.index(axis), index)) if axis in axes else array
            for array, axes in zip(self.arrays, self.axes, strict=True)
        ]
        kept = tuple(tuple(a for a in axes if a != axis or not drops_axis) for axes in self.axes)
        return Source(self.skeleton, kept, arrays)
