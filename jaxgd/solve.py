"""The entry points: check the input, call the engine, and shape what it returns."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgd.engine.backends import is_kernel_alone, kernels_for, read_backend
from jaxgd.engine.grid import Grid
from jaxgd.engine.task import Job, Task
from jaxgd.meshes import gathered
from jaxgd.methods.choice import choose
from jaxgd.outputs import build_result
from jaxgd.problem.batches import Batches
from jaxgd.problem.bounds import read_bounds
from jaxgd.problem.each import STARTS, Each, count_problems, spread
from jaxgd.problem.layout import Layout, read_starts
from jaxgd.problem.objective import Objective, read_minibatch, read_objective
from jaxgd.result import Result, Runs
from jaxgd.stop import Stop
from jaxgd.sweeps.blocks import Observer, sweep
from jaxgd.sweeps.checkpoint import Checkpoint
from jaxgd.sweeps.devices import place, read_devices
from jaxgd.sweeps.identity import Identity
from jaxgd.sweeps.progress import Progress, is_watched
from jaxgd.sweeps.traced import solve_traced
from jaxgd.trees import PyTree, is_staged, is_traced, nodes_of

_MOST_HISTORY_BYTES = 4 * 2**30
_MOST_RUNS = 2**31 - 1
_FURTHER_LAPS = 5000  # steps, for the default method to begin afresh in measured units
_DEFAULT_STOP = Stop()


def minimize(
    f: Callable[..., Any],
    x0: PyTree,
    *,
    method: Any = None,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    stop: Stop = _DEFAULT_STOP,
    has_aux: bool = False,
    history: bool = False,
    backend: str | None = None,
) -> Result:
    """Find a local minimum of `f(x, *args)` from one start.

    Args:
        f: a deterministic function that returns a scalar, or a `SumOfSquares`.
        x0: any pytree of floating arrays. A number, or a list of numbers, counts as one array.
        method: a `Method` or an optax transformation. None chooses one from the problem.
        args: arrays and Python floats in it are traced; anything else is static.
        bounds: `(lower, upper)`. Each side is a number, None, or a pytree (or prefix) like `x0`.
        stop: when the run ends.
        has_aux: `f` returns `(value, aux)`.
        history: keep `x`, the value and the gradient's norm at every step.
        backend: `"kernel"` is jaxgd's own compiler, which is usually faster, and `"xla"`
            runs anything. None chooses, and the result's `backend` says which ran.

    >>> r = minimize(lambda x: x**4 - 3 * x**3, 6.0)
    >>> round(float(r.x), 4), bool(r.converged)
    (2.25, True)
    """
    return _solve(f, x0, False, False, method, args, bounds, stop, has_aux, history, backend)


def maximize(
    f: Callable[..., Any],
    x0: PyTree,
    *,
    method: Any = None,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    stop: Stop = _DEFAULT_STOP,
    has_aux: bool = False,
    history: bool = False,
    backend: str | None = None,
) -> Result:
    """Like `minimize`, for a local maximum. Values, and `Stop(value=)`, keep the sign of `f`."""
    return _solve(f, x0, False, True, method, args, bounds, stop, has_aux, history, backend)


def multistart(
    f: Callable[..., Any],
    starts: PyTree,
    *,
    maximize: bool = False,
    method: Any = None,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    stop: Stop = _DEFAULT_STOP,
    has_aux: bool = False,
    history: bool = False,
    backend: str | None = None,
    progress: bool | None = None,
    checkpoint: Any = None,
    devices: Any = None,
) -> Runs:
    """Run every start to its end, and say how each ended. Other options are those of `minimize`.

    Args:
        starts: a pytree whose leaves have a leading axis. It may be a NumPy memory map.
        maximize: look for maxima.
        progress: show a bar. By default one appears after two seconds, in a terminal or notebook.
        checkpoint: a folder in which finished starts are saved. The same call resumes from it.
        devices: the devices to share the work, such as `jax.devices()`. By default, one.

    >>> runs = multistart(lambda x: (x**2 - 1) ** 2, [-2.0, -0.9, 3.0])
    >>> sorted(runs.minima().x.round(4).tolist())
    [-1.0, 1.0]
    """
    options = (method, args, bounds, stop, has_aux, history, backend, progress, checkpoint, devices)
    return _solve(f, starts, True, maximize, *options)


@jax.disable_jit(False)
def _solve(
    f: Callable[..., Any],
    starts: PyTree,
    many: bool,
    maximize: bool,
    method: Any,
    args: tuple[Any, ...],
    bounds: Any,
    stop: Stop,
    has_aux: bool,
    history: bool,
    backend: str | None,
    progress: bool | None = False,
    checkpoint: Any = None,
    devices: Any = None,
) -> Any:
    starts, bounds, method = jax.tree.map(gathered, (starts, bounds, method))
    layout, flat_starts, carried = read_starts(starts, many)
    box, devices, backend = (
        read_bounds(bounds, layout),
        read_devices(devices),
        read_backend(backend),
    )
    objective = read_objective(f, layout, carried, args, has_aux, maximize)
    task = _task(objective, layout, box, method, stop)
    if nodes_of(args, Batches):
        _check_for_batches(task, method, args)
        minibatch = read_minibatch(f, layout, carried, args, int(task.max_steps), has_aux, maximize)
        chosen = spread(choose(method, minibatch, layout))
        task = task._replace(method=chosen, own_test=False, minibatch=minibatch)
    is_eager = not (is_traced((flat_starts, task)) or is_staged())
    placement = place(devices, jax.tree.leaves((starts, task)) if is_eager else [])
    task = placement.at_home(task)
    problems = count_problems((task, flat_starts))
    grid = Grid((problems or 1, flat_starts.values.shape[-2] if STARTS in flat_starts.axes else 1))
    job, arrays = Job.of(task, history=int(task.max_steps) + 1 if history else 0)
    _check_size(job, grid, layout)

    if not is_eager:
        if progress or checkpoint is not None:
            raise TypeError(
                "progress and checkpoint are eager only, and multistart was called under jit, "
                "vmap or grad. Drop them, or call it outside the transformed function."
            )
        ends, on_kernel = solve_traced(job, grid, flat_starts, arrays, placement, backend)
    else:
        observers: list[Observer] = []
        if checkpoint is not None:
            options = {
                "method": (type(method).__name__, method),
                "stop": [repr(stop)],
                "bounds": box,
                "maximize, history": [bool(maximize), bool(history)],
            }
            if task.minibatch:
                options["batches"] = [batches.size for batches in nodes_of(args, Batches)]
            data = (carried, spread(args))
            observers.append(
                Checkpoint(checkpoint, Identity(job, grid, flat_starts, arrays, data, options))
            )
        with contextlib.ExitStack() as stack:
            if progress or (progress is None and is_watched()):
                bar = Progress(objective.sign, grid.size, at_once=bool(progress))
                observers.append(stack.enter_context(contextlib.closing(bar)))
            platform = placement.platform
            kernels = kernels_for(job, arrays, flat_starts.values, platform, backend, grid.size)
            ends = sweep(job, grid, flat_starts, arrays, placement, kernels, observers)
        on_kernel = np.broadcast_to(is_kernel_alone(kernels), grid.shape)
    fields = ends._asdict() | {"on_kernel": on_kernel}
    axes = problems is not None, many
    return build_result(task, job, grid, arrays, layout, carried, fields, placement, *axes)


def _task(objective: Objective, layout: Layout, bounds: Any, method: Any, stop: Stop) -> Task:
    if not isinstance(stop, Stop):
        raise TypeError(f"stop must be a jaxgd.Stop(...), not {stop!r}.")
    chosen = spread(choose(method, objective, layout))
    lap = chosen.budget(layout.size)
    budget = lap + _FURTHER_LAPS * (method is None)

    def unless_off(tolerance: Any) -> Any:
        return None if isinstance(tolerance, float) and tolerance == 0 else tolerance

    return Task(
        objective,
        bounds,
        chosen,
        lap if method is None else 0,
        max_steps=np.int32(budget if stop.max_steps is None else stop.max_steps),
        own_test=stop.grad is None and stop.step is None and stop.value is None,
        grad_tolerance=unless_off(stop.grad),
        step_tolerance=unless_off(stop.step),
        target=None if stop.value is None else objective.sign * stop.value,
        minibatch=None,
    )


def _check_for_batches(task: Task, method: Any, args: tuple[Any, ...]) -> None:
    if nodes_of(nodes_of(args, Each), Batches):
        raise TypeError("All problems share one order of rows. Write Batches(Each(data), ...).")
    if task.method.safeguarded:
        named = "The default method" if method is None else task.method.name
        raise ValueError(
            f"{named} compares values from step to step, which Batches would change. Pass a rule, "
            "such as method=optax.adam(1e-3), or pass the whole data in place of Batches."
        )
    if any(t is not None for t in (task.grad_tolerance, task.step_tolerance, task.target)):
        raise ValueError(
            "One batch cannot show that a tolerance is met. With Batches, give Stop only max_steps."
        )


def _check_size(job: Job, grid: Grid, layout: Layout) -> None:
    if grid.size > _MOST_RUNS:
        raise ValueError(
            f"{grid.size:,} runs are more than the limit of {_MOST_RUNS:,}. Split the sweep."
        )
    needed = grid.size * job.history * (layout.size + 2) * layout.dtype.itemsize
    if needed > _MOST_HISTORY_BYTES:
        raise ValueError(
            f"The history would take {needed / 2**30:,.1f} GiB ({grid.size:,} runs × "
            f"{job.history:,} rows × {layout.size + 2:,} numbers), and the limit is "
            f"{_MOST_HISTORY_BYTES >> 30} GiB. "
            "Lower Stop(max_steps=...), or keep the history of fewer starts."
        )
