"""What the engine is asked to do."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.hopping.walker import Hopping
from jaxgd.methods.protocol import Method
from jaxgd.problem.each import Varying, axes_of, values_of
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem, sizes_of
from jaxgd.trees import Skeleton, is_dynamic, partition


class Task(NamedTuple):
    """Everything about a run but its start. A tolerance of None is not tested."""

    objective: Objective
    bounds: tuple[Array, Array] | None
    method: Method
    lap: int  # if not 0, a run is examined after so many steps, and begins afresh
    max_steps: Any
    own_test: bool  # no tolerance was given, so a run goes as far as the dtype allows
    grad_tolerance: Any
    step_tolerance: Any
    target: Any
    minibatch: Objective | None  # what a step sees of it; the last input is the step's number
    hopping: Hopping | None = None

    def at_step(self, number: Any) -> "Task":
        if self.minibatch is None:
            return self
        inputs = [*self.minibatch.inputs[:-1], jnp.asarray(number, jnp.int32)]
        own = dataclasses.replace(self.objective, function=self.minibatch.function, inputs=inputs)
        return self._replace(objective=own)

    @property
    def keeps_best(self) -> bool:
        """The values of different batches cannot be compared."""
        return self.method.keeps_best and self.minibatch is None

    def problem(self, x: Array) -> Problem:
        return Problem(self.objective, self.bounds, sizes_of(x))

    @property
    def is_thorough(self) -> bool:
        """Whether a run that comes to rest is as near its minimum as the dtype allows."""
        return self.own_test and self.method.safeguarded


@dataclasses.dataclass(frozen=True)
class Job:
    """The static part of a task: what compiled programs are cached on."""

    skeleton: Skeleton
    axes: tuple[tuple[int, ...], ...]  # for each array, the axes of the grid that it varies along
    history: int  # rows kept for each start; 0 for none

    @staticmethod
    def of(task: Task, history: int) -> tuple["Job", list[Any]]:
        leaves, skeleton = partition(
            task, lambda leaf: isinstance(leaf, Varying) or is_dynamic(leaf)
        )
        return Job(skeleton, tuple(map(axes_of, leaves)), history), list(map(values_of, leaves))

    def task(self, arrays: list[Any]) -> Task:
        return self.skeleton.fill(arrays)

    def of_steps(self) -> "Job":
        """For weighing the cost of a step: the job whose objective is the one that a step sees."""
        task = self.task([Varying(0.0, axes) for axes in self.axes])
        if task.minibatch is None:
            return self
        return Job.of(task._replace(objective=task.minibatch, minibatch=None), self.history)[0]

    def apart(self, arrays: list[Any]) -> tuple[list[Any], list[Any]]:
        """The arrays that all runs share, and those that vary."""
        pairs = list(zip(arrays, self.axes, strict=True))
        return [a for a, axes in pairs if not axes], [a for a, axes in pairs if axes]

    def together(self, shared: list[Any], own: list[Any]) -> list[Any]:
        sides = iter(shared), iter(own)
        return [next(sides[bool(axes)]) for axes in self.axes]

    @functools.cached_property
    def outline(self) -> Task:
        """The task with placeholders for its arrays."""
        return self.task([0.0] * len(self.axes))
