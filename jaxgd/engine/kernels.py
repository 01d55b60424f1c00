"""The stages of a job as kernels of our own compiler, with a start in each SIMD lane."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd import kernel
from jaxgd.engine import descent, sprint
from jaxgd.engine.ledger import first_verdict, open_ledger, phases_of
from jaxgd.engine.pool import Work
from jaxgd.engine.stages import EXAMINERS
from jaxgd.engine.task import Job, Phase, Record, Task
from jaxgd.trees import is_key, usual_promotion

Row = tuple[list[Array], Record]  # a start's own part of the arrays that vary, and its record


class Kernels:
    """Making this raises `kernel.Unsupported` unless every stage can run. Threads may share it.

    Args:
        types: of one start's view of each of the job's arrays.
    """

    shares_verdicts = False

    def __init__(self, job: Job, types: tuple[Any, ...], size: int, dtype: Any, x64: bool) -> None:
        self.job, self.types, self.size, self.dtype, self.x64 = job, types, size, dtype, x64
        ledger = open_ledger(job, np.zeros((1, size), dtype), np.ones(1, bool), np)[0]
        shared, own = job.apart(list(types))
        self._examples = shared, (own, jax.tree.map(lambda table: table[0], ledger))
        self._kernels: dict[Phase, kernel.Kernel] = {}
        self._functions: dict[Any, Any] = {}
        self._building = threading.Lock()
        with jax.enable_x64(x64):  # most obstacles show here, before any derivative is traced
            value = self._on_task(lambda task, record, _: task.problem(record.x).value(record.x))
            kernel.Kernel(kernel.Work(value), *self._examples, dtype, self._functions)
        # Between them, these two hold all of the user's code that any stage runs.
        first, verdict = (
            self._kernel(phases_of(job, size)[0]),
            self._kernel(first_verdict(job, size)),
        )
        self.width = first.width
        self.scratch_bytes = max(first.scratch_bytes, verdict.scratch_bytes)

    def _kernel(self, phase: Phase) -> kernel.Kernel:
        if phase == Phase.SCREEN and Phase.VALLEY in phases_of(self.job, self.size):
            phase = Phase.VALLEY  # here it costs little more, and saves a second Hessian
        if phase in self._kernels:
            return self._kernels[phase]
        with self._building, jax.enable_x64(self.x64), usual_promotion():
            if phase not in self._kernels:
                built = kernel.Kernel(
                    self._work(phase), *self._examples, self.dtype, self._functions
                )
                built.load_in_background()  # while the next stage is traced
                self._kernels[phase] = built
            return self._kernels[phase]

    def _on_task(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(task, record, ...)` as the kernel calls it."""

        def on_row(shared: list[Array], row: Row, *state: Any) -> Any:
            task = self.job.task(self.job.together(shared, row[0]))
            objective = dataclasses.replace(task.objective, by_columns=True)
            return function(task._replace(objective=objective), row[1], *state)

        return on_row

    def _work(self, phase: Phase) -> kernel.Work:
        job, verdict = self.job, np.int32(first_verdict(self.job, self.size))

        def begin(task: Task, record: Record) -> descent.Run:
            known = record.x, record.reach, record.steps, record.evaluations
            return descent.begin(task, task.method_for(phase), *known)

        def step(task: Task, _: Record, run: descent.Run) -> Any:
            run = descent.tick(task, task.method_for(phase), run)
            note = (run.steps, descent.history_row(task, run)) if job.history else None
            return run, run.status != descent.RUNNING, note

        def end(task: Task, _: Record, run: descent.Run) -> dict[str, Any]:
            kept = {
                name: getattr(run, name) for name in ("reach", "steps", "evaluations", "status")
            }
            return kept | {"x": descent.last_x(run), "phase": jnp.asarray(verdict)}

        def whole_sprint(task: Task, record: Record) -> dict[str, Array]:
            return sprint.finish(task, record, sprint.all_steps(task, record), verdict)

        if phase in (Phase.DESCEND, Phase.RESCUE):
            on_task = self._on_task
            return kernel.Work(on_task(end), on_task(begin), on_task(step), trail=job.history)
        whole = whole_sprint if phase == Phase.SPRINT else EXAMINERS[phase][1]
        return kernel.Work(self._on_task(lambda task, record, _: whole(task, record)))

    def readable(self, tables: list[Any]) -> list[Any]:
        """In NumPy and in their dtypes, so that no block has to convert them again."""
        with np.errstate(over="ignore"):
            return [
                table if is_key(like) else np.asarray(table, like.dtype, order="C")
                for table, like in zip(tables, self.types, strict=True)
            ]

    def prepare(self, phase: Phase, work: Work, history: Any, then: Phase) -> None:
        """Nothing: the usual stages are compiled already."""

    def run(
        self, phase: Phase, work: Work, history: Any, cancellation: kernel.Cancellation
    ) -> tuple[dict[str, Any], Any]:
        """It changes the ledger and the history in place."""
        stage, (shared, own) = self._kernel(phase), self.job.apart(work.arrays)
        places = [work.places[axes] for axes in self.job.axes if axes]
        inputs: list[Any] = [
            *zip(own, places, strict=True),
            *((table, None) for table in work.ledger),
        ]
        outputs = [getattr(work.ledger, name) for name in sorted(stage.outputs)]
        stage.run(shared, inputs, outputs, work.queue[: work.length], history, cancellation)
        return {}, history
