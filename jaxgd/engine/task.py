"""What the engine is asked to do, and what it keeps for each start."""

import dataclasses
import functools
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.methods.protocol import Method
from jaxgd.problem.each import Varying, axes_of, values_of
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem
from jaxgd.trees import Skeleton, is_dynamic, partition


class Task(NamedTuple):
    """Everything about a run but its start. A tolerance of None is not tested."""

    objective: Objective
    bounds: tuple[Array, Array] | None
    method: Method
    rescue: Method | None  # takes over what the method leaves unfinished
    max_steps: Any
    own_test: bool  # no tolerance was given, so a run goes as far as the dtype allows
    grad_tolerance: Any
    step_tolerance: Any
    target: Any

    def problem(self, x: Array) -> Problem:
        return Problem(self.objective, self.bounds, sizes_of(x))

    def method_for(self, phase: "Phase") -> Method:
        return self.rescue if self.rescue is not None and phase == Phase.RESCUE else self.method


def sizes_of(x: Array) -> Array:
    """`abs(x)`, where a zero, which says nothing of its units, takes the largest size, or 1."""
    sizes = jnp.abs(x)
    largest = jnp.max(sizes)
    return jnp.where(sizes > 0, sizes, jnp.where(largest > 0, largest, 1))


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


class Phase(IntEnum):
    """The stage that a start waits for."""

    SPRINT = 0
    DESCEND = 1
    RESCUE = 2
    SCREEN = 3
    VALLEY = 4
    PROBE = 5
    DONE = 6


class Record(NamedTuple):
    """One start's state between stages. A ledger is a record with a leading axis of starts."""

    origin: Array
    x: Array
    reach: Array  # the largest size that each variable has had
    accuracy: Array  # how far each variable may lie from the minimum
    value: Array
    value_accuracy: Array
    grad_norm: Array
    steps: Array
    evaluations: Array
    status: Array  # before the verdict: what to report if no minimum is found here
    degenerate: Array  # one of a continuum of minima
    singular: Array  # some direction rises more slowly than a parabola
    phase: Array
    rounds: Array  # how often the verdict has sent it back
