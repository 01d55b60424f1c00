"""From the engine's flat ends to the user's results."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.compiling import bounded_jit
from jaxgd.engine.grid import Grid
from jaxgd.engine.task import Job, Task
from jaxgd.implicit import with_derivatives
from jaxgd.problem.each import PROBLEMS, STARTS, axes_of, values_of
from jaxgd.problem.layout import Layout, Points
from jaxgd.problem.periods import whole_turns
from jaxgd.problem.problem import traits
from jaxgd.problem.source import Source
from jaxgd.result import History, Result, Runs, Setting, Walk
from jaxgd.search.minima import Precision
from jaxgd.status import Status
from jaxgd.sweeps.devices import Placement
from jaxgd.trees import (
    PyTree,
    aligned_empty,
    is_key,
    is_narrowed,
    is_traced,
    namespace,
    usual_promotion,
)


@usual_promotion()
def build_result(
    task: Task,
    job: Job,
    grid: Grid,
    arrays: list[Any],
    layout: Layout,
    carried: list[Any],
    period: Any,
    ends: dict[str, Any],
    placement: Placement,
    has_problems: bool,
    many: bool,
) -> Result:
    """`ends` holds the fields of `Ends` and `on_kernel`, with both axes of the grid."""
    objective, sign = task.objective, task.objective.sign
    traced = is_traced((ends, arrays))
    if traced:
        converged = ends["status"] == Status.CONVERGED
        flags = converged, converged & ~ends["singular"]
        ends["x"], ends["value"] = with_derivatives(
            job, grid, arrays, ends["x"], ends["value"], *flags
        )
    if period is not None:
        turns = whole_turns(ends["x"], _broadcast(period, grid))
        ends["x"] = ends["x"] - (jax.lax.stop_gradient(turns) if traced else turns)
        if job.history:  # the path stays unbroken
            xp = namespace(turns)
            ends["history"] = ends["history"] - xp.pad(turns, ((0, 0), (0, 0), (0, 2)))[:, :, None]
    if (walker := ends.pop("walker")) is not None:
        ends["walk"] = Walk(walker.descents - 1, walker.found_at, sign * walker.bests)
    ends["aux"] = None
    if objective.function.code.outputs[1] is not None:
        ends["aux"] = _aux(job, grid, arrays, ends["x"])
    ends["carried"] = [_broadcast(leaf, grid) for leaf in carried]
    rate = task.method.given_rate
    ends["rates"] = _broadcast(rate, grid) if PROBLEMS in axes_of(rate) else None
    kept = tuple(
        length for length, keep in zip(grid.shape, (has_problems, many), strict=True) if keep
    )
    if not traced and isinstance(ends["x"], Array):  # one dispatch for all
        ends, on_kernel = ends | {"on_kernel": None}, _reshaped(kept, ends["on_kernel"])
        ends = _reshaped_on_device(kept, ends) | {"on_kernel": on_kernel}
    else:
        ends = _reshaped(kept, ends)

    history = rows = ends["history"]
    if rows is not None:
        steps = [_with_steps(leaf, len(kept), job.history) for leaf in ends["carried"]]
        history = History(
            Points(layout, layout.split(rows[..., :-2]), steps), sign * rows[..., -2], rows[..., -1]
        )
    inputs = [values_of(leaf) for leaf in objective.inputs]
    narrowed = any(map(is_narrowed, inputs))
    fields = (
        Points(layout, layout.split(ends["x"]), ends["carried"]),
        ends["value"] if sign > 0 else -ends["value"],
        *(ends[name] for name in ("grad_norm", "status", "steps", "evaluations", "aux")),
        history,
        Precision(ends["accuracy"], ends["value_accuracy"], ends["degenerate"]),
        ends.get("walk"),
    )
    if not traced and placement.has_room(fields):  # or else they stay in NumPy
        fields = jax.device_put(jax.tree.map(_packed, fields), placement.home)
    method = task.method
    remarks = layout.narrowed or narrowed, task.minibatch is not None
    setting = Setting(method.name, method.safeguarded, objective.is_bounded, sign, *remarks)
    common: Any = (*fields, ends["on_kernel"], ends["rates"], setting)
    if not many:
        return Result(*common)
    return Runs(*common, Source.of(objective, task.bounds, period), has_problems)  # type: ignore[call-arg]


def _reshaped(leading: tuple[int, ...], tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(leading + leaf.shape[2:]), tree)


_reshaped_on_device = bounded_jit(static=1)(_reshaped)


def _packed(array: Any) -> Any:
    """NumPy gathers a strided view several times faster than `device_put` does."""
    if not isinstance(array, np.ndarray) or array.flags.c_contiguous:
        return array
    packed = aligned_empty(array)
    packed[...] = array
    return packed


def _broadcast(leaf: Any, grid: Grid) -> Any:
    """An array that passes through, with both axes of the grid."""
    values, axes = values_of(leaf), axes_of(leaf)
    xp = jnp if is_traced(values) or is_key(values) else np
    spaced = xp.expand_dims(values, [axis + 2 for axis in (PROBLEMS, STARTS) if axis not in axes])
    return xp.broadcast_to(spaced, grid.shape + spaced.shape[2:])


def _with_steps(leaf: Any, axis: int, rows: int) -> Array:
    return jnp.broadcast_to(
        jnp.expand_dims(leaf, axis), (*leaf.shape[:axis], rows, *leaf.shape[axis:])
    )


@bounded_jit(static=2)
def _aux(job: Job, grid: Grid, arrays: list[Any], x: Array) -> PyTree:
    def one(row: list[Array]) -> PyTree:
        *arrays, x = row
        problem = job.task(arrays).problem(x)
        return problem.objective.aux(problem.confine(x, x))

    elements = traits(job.outline.objective).largest
    return grid.map(one, [*arrays, x], (*job.axes, (PROBLEMS, STARTS)), elements)
