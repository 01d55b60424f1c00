"""Gradient descent, by the textbook rule or with a step of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.linalg.dense import dot
from jaxgd.methods import line_search
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal, checked_number
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem
from jaxgd.problem.tracing import trace
from jaxgd.trees import is_traced


class GradientDescent(Method):
    """Steepest descent.

    With a number or an optax schedule as `learning_rate`, exactly
    `v = momentum * v + grad; x -= rate * v`. With None it finds its own step (Barzilai and
    Borwein's, with backtracking), and only goes downhill.
    """

    learning_rate: Any = None
    momentum: Any = 0.0

    def __post_init__(self) -> None:
        if self.learning_rate is not None and not callable(self.learning_rate):
            vars(self)["learning_rate"] = checked_number(self.learning_rate, "learning_rate")
        vars(self)["momentum"] = checked_number(self.momentum, "momentum", below=1)

    @property
    def safeguarded(self) -> bool:
        return self.learning_rate is None

    def prepare(self, objective: Objective, layout: Layout) -> Method:
        momentum = None if isinstance(self.momentum, float) and not self.momentum else self.momentum
        rate = self.learning_rate
        if rate is None:
            return _OwnStep(momentum)
        if callable(rate):
            first = rate(0)
            if not is_traced(first):
                checked_number(first, "The schedule's learning rate")
            rate = trace(rate, jax.ShapeDtypeStruct((), np.int32))
        return _FixedRule(rate, momentum)


class _FixedRule(Method):
    rate: Any
    momentum: Any

    name = "GradientDescent"
    is_formula = True

    @property
    def may_pause(self) -> bool:
        return callable(self.rate)

    @property
    def given_rate(self) -> Any:
        return self.rate

    def init(self, problem: Problem, x: Array) -> Any:
        velocity = None if self.momentum is None else jnp.zeros_like(x)
        return velocity, jnp.int32(0) if callable(self.rate) else None

    def propose(self, problem: Problem, point: Point, state: Any) -> tuple[Proposal, Any]:
        velocity, count = state
        rate: Array | Callable[[Array], Array] = self.rate
        if callable(rate):
            rate, count = rate(count), count + 1
        direction = problem.projected(point.x, point.grad)
        if velocity is not None:
            direction = velocity = _as(self.momentum, point.x) * velocity + direction
        return Proposal(point.x - _as(rate, point.x) * direction), (velocity, count)


class _OwnStep(Method):
    momentum: Any

    name = "GradientDescent"
    safeguarded = True

    def budget(self, size: int) -> int:
        return 100_000

    def patience(self, size: int) -> int:
        return 50

    def init(self, problem: Problem, x: Array) -> Any:
        return line_search.begin(problem), jnp.ones((), x.dtype), jnp.zeros_like(x)

    def propose(self, problem: Problem, point: Point, state: Any) -> tuple[Proposal, Any]:
        search, rate, last_step = state
        grad = problem.projected(point.x, point.grad)
        direction = -rate * grad
        if self.momentum is not None:  # dropped when it points uphill
            direction += jnp.where(
                dot(grad, last_step) < 0, _as(self.momentum, grad) * last_step, 0
            )
        return line_search.propose(problem, point, direction, rate, search), state

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, state: Any
    ) -> Any:
        search, pair = line_search.update(problem, point, trial, outcome, state[0])
        return search, state[1] * line_search.fit_ratio(pair, state[1] * pair.change), pair.step


def _as(number: Any, like: Array) -> Array:
    return jnp.asarray(number).astype(like.dtype)
