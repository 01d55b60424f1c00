"""The user's say in when a run ends."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxgd.trees import is_dynamic, is_traced

MOST_STEPS = 2**30


@dataclasses.dataclass(frozen=True)
class Stop:
    """When a run ends. It never decides what is claimed: every finite end gets the verdict.

    Left alone, a run goes as far as its dtype usefully allows, in any units. Tolerances that are
    given are absolute and replace that test. Any one of them ends the run.

    Args:
        max_steps: the budget of accepted steps. The default suits the method.
        grad: a bound on `grad_norm`. Zero turns it off.
        step: a bound on the largest change of a component in one step. Zero turns it off.
        value: a target for the value.
    """

    max_steps: int | None = None
    grad: Any = None
    step: Any = None
    value: Any = None

    def __post_init__(self) -> None:
        budget = self.max_steps
        if budget is not None:
            if is_traced(budget) or np.ndim(budget) or not float(budget).is_integer():
                raise TypeError(f"max_steps must be a concrete whole number, not {budget!r}.")
            if not 0 <= budget <= MOST_STEPS:
                raise ValueError(f"max_steps must be from 0 to {MOST_STEPS:,}, not {budget}.")
            object.__setattr__(self, "max_steps", int(budget))
        for name in ("grad", "step", "value"):
            tolerance = getattr(self, name)
            if tolerance is None or is_traced(tolerance):
                continue
            if not (is_dynamic(tolerance) or isinstance(tolerance, int)) or np.ndim(tolerance):
                raise TypeError(f"Stop({name}=...) must be one number, not {tolerance!r}.")
            if np.isnan(tolerance) or (name != "value" and tolerance < 0):
                raise ValueError(f"Stop({name}={tolerance}) can never be met. Give a number >= 0.")
            object.__setattr__(self, name, float(tolerance))


def _unflatten(max_steps: int | None, tolerances: Any) -> Stop:
    stop = object.__new__(Stop)  # JAX rebuilds trees with placeholders, which must not be checked
    vars(stop).update(zip(("grad", "step", "value"), tolerances, strict=True), max_steps=max_steps)
    return stop


jax.tree_util.register_pytree_node(
    Stop, lambda stop: ((stop.grad, stop.step, stop.value), stop.max_steps), _unflatten
)
