"""What a method is: a flat state machine, written for one start."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import jax
import numpy as np
from jax import Array

from jaxgd.problem.each import is_each, lists_as_arrays
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem
from jaxgd.trees import is_dynamic, is_traced

MOST_MATRIX_ROWS = 8192


class Point(NamedTuple):
    """An evaluated point. `extra` holds whatever else the method evaluates, such as a Hessian."""

    x: Array
    value: Array
    grad: Array
    extra: Any = None


class Proposal(NamedTuple):
    """The next point to evaluate. Only a safeguarded method has use for the other fields."""

    x: Array
    decrease: Array | None = None  # what its model predicts; by default, the gradient's prediction
    stiffness: Array | None = None  # sum(curvature * x**2): how much rounding x moves the value
    full: Array | None = None  # whether this is the model's minimum, not a shortened step


class Outcome(NamedTuple):
    """What the engine made of a proposal."""

    accepted: Array
    decrease: Array  # from gradients where values are too coarse; NaN if the trial was not finite
    ratio: Array  # of the decrease to the predicted one


@dataclass_transform(frozen_default=True)
class Method:
    """The base of all methods. A subclass becomes a frozen dataclass and a pytree.

    Each tick of the engine calls `propose`, then `evaluate` on the clipped proposal, then
    `update`. The engine accepts steps, counts them, stops, and gives the verdict. Fields that
    hold arrays or Python floats are traced, so changing them compiles nothing.
    """

    keeps_best: ClassVar[bool] = False
    """Whether a run that does not converge returns the best point seen in place of the last."""

    is_formula: ClassVar[bool] = False
    """Whether `propose` is the whole method, so that a fixed number of steps needs no test."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, init="__init__" not in vars(cls))(cls)
        names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

        def unflatten(_: None, values: Any) -> Method:
            method = object.__new__(cls)  # JAX passes placeholders, which must not be checked
            vars(method).update(zip(names, values, strict=True))
            return method

        jax.tree_util.register_pytree_node(
            cls, lambda method: ([getattr(method, name) for name in names], None), unflatten
        )

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def safeguarded(self) -> bool:
        """If true, only steps downhill are accepted, and `update` must shorten a rejected one."""
        return False

    @property
    def may_pause(self) -> bool:
        """Whether a rule that stands still may move again, as one with a schedule does."""
        return False

    @property
    def given_rate(self) -> Any:
        """The learning rate, for the report of a sweep over it."""
        return None

    def budget(self, size: int) -> int:
        """The default for `max_steps`."""
        return 10_000

    def patience(self, size: int) -> int:
        """How many ticks without progress end a run."""
        return 3

    def footprint(self, size: int) -> tuple[int, int]:
        """The numbers kept for one start, and the gradients that one tick costs."""
        return 4 * size, 1

    def prepare(self, objective: Objective, layout: Layout) -> "Method":
        """The method to run on this problem. Called once, before compiling: raise here."""
        return self

    def evaluate(self, problem: Problem, x: Array) -> Point:
        return Point(x, *problem.value_and_grad(x))

    def init(self, problem: Problem, x: Array) -> Any:
        """The state, any pytree of arrays, before the start is evaluated."""
        return ()

    def compliance(self, state: Any) -> Array | None:
        """In proportion to the reciprocal of each variable's curvature, if the method knows it."""
        return None

    def propose(self, problem: Problem, point: Point, state: Any) -> tuple[Proposal, Any]:
        raise NotImplementedError(f"{self.name} must define propose(problem, point, state).")

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, state: Any
    ) -> Any:
        """The state after a trial, accepted or not. `point` is the one that was stepped from."""
        return state


def checked_number(value: Any, name: str, below: float = np.inf) -> Any:
    """A method's non-negative real number, or an `Each` of them, in a form that is traced."""
    number = lists_as_arrays(value.values) if is_each(value) else value
    if isinstance(number, bool) or not (is_dynamic(number) or isinstance(number, int)):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if np.ndim(number) != is_each(value):
        raise ValueError(f"{name} must be one number, or Each(vector) for a sweep over it.")
    if not is_traced(number):
        concrete = np.asarray(number)
        if (concrete < 0).any():
            raise ValueError(f"{name} must not be negative: got {number}. To go up, use maximize.")
        if not (concrete < below).all():
            raise ValueError(f"{name} must be a finite number below {below}: got {number}.")
    return value if is_each(value) or is_traced(number) else float(number)


def require_matrix_fits(method: Method, size: int, instead: str) -> None:
    if size > MOST_MATRIX_ROWS:
        raise ValueError(
            f"{method.name} keeps a {size:,} × {size:,} matrix ({size**2 / 2**27:,.1f} GiB in "
            f"float64), and its limit is {MOST_MATRIX_ROWS:,} variables. Use {instead}."
        )
