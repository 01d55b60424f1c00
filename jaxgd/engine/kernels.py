"""The phases of a job as kernels of our own compiler, with a start in each SIMD lane."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxgd import kernel
from jaxgd.engine import descent, sprint, transitions, walking
from jaxgd.engine.arrangement import PACKET
from jaxgd.engine.hosting import Hosted
from jaxgd.engine.lanes import Block
from jaxgd.engine.record import Ends, Phase, Record, first_phase, open_ledger
from jaxgd.engine.task import Job, Task
from jaxgd.trees import is_key, usual_promotion
from jaxgd.verdict.table import Ending

type Row = tuple[list[Array], Record, Array]  # its own part of the arrays, its record, its number


class Kernels:
    """Making this raises `kernel.Unsupported` unless every phase can run. Threads may share it.

    Args:
        types: of one start's view of each of the job's arrays.
        hosted: evaluates the objective, if the kernels are not to.
    """

    def __init__(
        self,
        job: Job,
        types: tuple[Any, ...],
        size: int,
        dtype: Any,
        x64: bool,
        hosted: Hosted | None,
    ) -> None:
        self.hosted = hosted
        self.job, self.types, self.size, self.dtype, self.x64 = job, types, size, dtype, x64
        ledger = open_ledger(job, np.zeros((1, size), dtype), np)[0]
        shared, own = job.apart(list(types))
        self._examples = shared, (own, jax.tree.map(lambda table: table[0], ledger), np.int32(0))
        self._kernels: dict[Phase, kernel.Kernel] = {}
        self._functions: dict[Any, Any] = {}
        self._building = threading.Lock()
        if hosted is None:  # most obstacles show here, before any derivative is traced
            value = self._on_task(lambda task, record, _: task.problem(record.x).value(record.x))
            with jax.enable_x64(x64):
                kernel.Kernel(kernel.Work(value), *self._examples, dtype, self._functions)
        kernels = self._kernel(first_phase(job)), self._kernel(Phase.EXAMINE)
        self.width = kernels[0].width
        self.scratch_bytes = max(built.scratch_bytes for built in kernels)

    def _kernel(self, phase: Phase) -> kernel.Kernel:
        if phase in self._kernels:
            return self._kernels[phase]
        with self._building, jax.enable_x64(self.x64), usual_promotion():
            if phase not in self._kernels:
                # The verdict asks for fewer points, and its long code is slow to compile wide.
                packet = PACKET if self.hosted and phase != Phase.EXAMINE else 0
                built = kernel.Kernel(
                    self._work(phase), *self._examples, self.dtype, self._functions, packet=packet
                )
                built.load_in_background()  # while the next stage is traced
                self._kernels[phase] = built
            return self._kernels[phase]

    def _on_task(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(task, record, ...)` as the kernel calls it."""

        def on_row(shared: list[Array], row: Row, *state: Any) -> Any:
            task = self.job.task(self.job.together(shared, row[0]))
            ask = functools.partial(self.hosted.ask, row[2]) if self.hosted else None
            objective = dataclasses.replace(task.objective, by_columns=True, stand_in=ask)
            return function(task._replace(objective=objective), row[1], *state)

        return on_row

    def _work(self, phase: Phase) -> kernel.Work:
        def step(task: Task, _: Record, run: descent.Run) -> Any:
            run = walking.tick(task, run, descent.evaluate(task, run))
            note = (run.steps, descent.history_row(task, run)) if self.job.history else None
            return run, run.ending != Ending.RUNNING, note

        def end(task: Task, record: Record, run: Any) -> dict[str, Any]:
            if phase == Phase.SPRINT:
                after = sprint.finish(task, record, sprint.all_steps(task, record))
            elif phase == Phase.DESCEND:
                after = walking.finish(task, record, run)
            else:
                after = transitions.examine(task, record)
            fields = zip(Record._fields, record, after, strict=True)
            return {name: new for name, old, new in fields if new is not old}

        if phase != Phase.DESCEND:
            return kernel.Work(self._on_task(end))
        on_task = self._on_task
        return kernel.Work(on_task(end), on_task(walking.begin), on_task(step), self.job.history)

    def readable(self, tables: list[Any]) -> list[Any]:
        """In NumPy and in their dtypes, so that no block has to convert them again."""
        with np.errstate(over="ignore"):
            tables = [
                table if is_key(like) else np.asarray(table, like.dtype, order="C")
                for table, like in zip(tables, self.types, strict=True)
            ]
        return self.hosted.placed(tables) if self.hosted else tables

    def settle(self, block: Block, cancellation: kernel.Cancellation, into: Ends) -> None:
        """Fill in the ends of a block. Once cancelled, they mean nothing."""
        ledger, history = open_ledger(self.job, block.starts, np, into)
        shared, own = block.apart(self.job)
        inputs: list[Any] = [*own, *((table, None) for table in jax.tree.leaves(ledger))]
        inputs.append((np.arange(len(block.starts), dtype=np.int32), None))
        host = self.hosted.host_for(block) if self.hosted else None
        while not cancellation and (phase := Phase(ledger.phase.min())) != Phase.DONE:
            stage, queue = self._kernel(phase), np.flatnonzero(ledger.phase == phase)
            outputs = jax.tree.leaves({name: getattr(ledger, name) for name in stage.outputs})
            stage.run(shared, inputs, outputs, queue, history, cancellation, host)
        if history is not None:
            into.history[...] = Ends.of(ledger, history).filled(np).history
