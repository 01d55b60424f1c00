"""One call of an entry point: its input read and checked, and the engine run on it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxgd.engine.backends import is_kernel_alone, kernels_for, read_backend
from jaxgd.engine.grid import Grid
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job, Task
from jaxgd.meshes import gathered
from jaxgd.methods.choice import choose
from jaxgd.outputs import build_result
from jaxgd.problem.batches import Batches
from jaxgd.problem.bounds import read_bounds
from jaxgd.problem.each import STARTS, Each, count_problems, first_of, spread, values_of
from jaxgd.problem.layout import Layout, read_starts
from jaxgd.problem.objective import Objective, read_minibatch, read_objective
from jaxgd.problem.periods import read_period, require_period
from jaxgd.status import Status
from jaxgd.stop import Stop
from jaxgd.sweeps.blocks import Observer, sweep
from jaxgd.sweeps.devices import place, read_devices
from jaxgd.sweeps.folder import Folder
from jaxgd.sweeps.identity import Identity
from jaxgd.sweeps.progress import Progress, is_watched
from jaxgd.sweeps.traced import solve_traced
from jaxgd.trees import PyTree, is_staged, is_traced, nodes_of

_MOST_HISTORY_BYTES = 4 * 2**30
_MOST_RUNS = 2**31 - 1
_FURTHER_LAPS = 5000  # steps, for the default method to begin afresh in measured units


class Call:
    """The options are those of `multistart`.

    Args:
        many: the starts have a leading axis.
        more: other inputs, which may be traced or hold an `Each`.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        starts: PyTree,
        many: bool,
        maximize: bool,
        method: Any,
        args: tuple[Any, ...],
        bounds: Any,
        period: Any,
        stop: Stop,
        has_aux: bool,
        history: bool,
        backend: str | None,
        devices: Any = None,
        more: PyTree = (),
    ) -> None:
        starts, bounds, period, method = jax.tree.map(gathered, (starts, bounds, period, method))
        layout, self.starts, self.carried = read_starts(starts, many)
        box, devices = read_bounds(bounds, layout), read_devices(devices)
        self.layout, self.backend = layout, read_backend(backend)
        self.period = read_period(period, layout, box)
        objective = read_objective(f, layout, self.carried, args, has_aux, maximize)
        task = _task(objective, layout, box, method, stop)
        self.options = {
            "method": (type(method).__name__, method),
            "stop": [repr(stop)],
            "bounds": box,
            "maximize, history": [bool(maximize), bool(history)],
        }
        if batches := nodes_of(args, Batches):
            _check_for_batches(task, method, args)
            steps = int(task.max_steps)
            minibatch = read_minibatch(f, layout, self.carried, args, steps, has_aux, maximize)
            chosen = spread(choose(method, minibatch, layout))
            task = task._replace(method=chosen, own_test=False, minibatch=minibatch)
            self.options["batches"] = [each.size for each in batches]
        inputs = self.starts, task, self.period, more
        self.is_eager = not (is_traced(jax.tree.map(values_of, inputs)) or is_staged())
        self.placement = place(devices, jax.tree.leaves((starts, task)) if self.is_eager else [])
        self.task, self.args = self.placement.at_home(task), args
        problems = count_problems(inputs)
        self.axes = problems is not None, many
        count = self.starts.values.shape[-2] if STARTS in self.starts.axes else 1
        self.grid = Grid((problems or 1, count))
        self.job, self.arrays = Job.of(self.task, int(task.max_steps) + 1 if history else 0)
        _check_size(self.job, self.grid, layout)
        if self.period is not None and self.is_eager:
            self._require_period_at(first_of(self.starts))

    def _require_period_at(self, x: Any) -> None:
        objective, bounds = jax.tree.map(first_of, (self.task.objective, self.task.bounds))
        require_period(objective, bounds, np.asarray(x), first_of(self.period), self.layout)

    def folder(self, checkpoint: Any, **more_options: PyTree) -> Folder:
        options, data = self.options | more_options, (self.carried, spread(self.args))
        identity = Identity(self.job, self.grid, self.starts, self.arrays, data, options)
        return Folder(checkpoint, identity)

    def require_eager_for(self, progress: bool | None, checkpoint: Any) -> None:
        if not self.is_eager and (progress or checkpoint is not None):
            raise TypeError(
                "progress and checkpoint are eager only, and this call was made under jit, "
                "vmap or grad. Drop them, or call it outside the transformed function."
            )

    @contextlib.contextmanager
    def bar(self, progress: bool | None, total: int, unit: str) -> Iterator[Progress | None]:
        if not self.is_eager or not (progress or (progress is None and is_watched())):
            yield None
            return
        sign = self.task.objective.sign
        with contextlib.closing(Progress(sign, total, unit, at_once=bool(progress))) as bar:
            yield bar

    def run(
        self, job: Job, arrays: list[Any], observers: Sequence[Observer] = ()
    ) -> tuple[Ends, Any]:
        """The ends in the grid's shape, and whether the kernel ran each."""
        given, backend = (job, self.grid, self.starts, arrays, self.placement), self.backend
        if not self.is_eager:
            return solve_traced(*given, backend)
        platform, runs = self.placement.platform, self.grid.size
        kernels = kernels_for(job, arrays, self.starts.values, platform, backend, runs)
        on_kernel = np.broadcast_to(is_kernel_alone(kernels), self.grid.shape)
        return sweep(*given, kernels, observers), on_kernel

    def result(self, ends: Ends, on_kernel: Any) -> Any:
        if self.period is not None and self.is_eager and ends.status[0, 0] == Status.CONVERGED:
            self._require_period_at(ends.x[0, 0])  # at the start, an amplitude may have been zero
        fields = ends._asdict() | {"on_kernel": on_kernel}
        given = self.task, self.job, self.grid, self.arrays, self.layout, self.carried
        return build_result(*given, self.period, fields, self.placement, *self.axes)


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
