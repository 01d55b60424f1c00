"""Which method runs: the user's, or one chosen from the problem's size and kind."""

from typing import Any

import optax

from jaxgd.linalg.dense import DENSE_LIMIT
from jaxgd.methods.bfgs import BFGS
from jaxgd.methods.lbfgs import LBFGS
from jaxgd.methods.levenberg_marquardt import LevenbergMarquardt
from jaxgd.methods.newton import Newton
from jaxgd.methods.optax import Optax
from jaxgd.methods.protocol import Method
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import traits

_NEWTON_VARIABLES = 2
_BFGS_VARIABLES = 64
_SQUARES_VARIABLES = 100
_SQUARES_JACOBIAN_ENTRIES = 2**24


def choose(method: Any, objective: Objective, layout: Layout) -> tuple[Method, Method | None]:
    """The method, and the one that takes over the starts that it leaves unfinished, if any."""
    if isinstance(method, optax.GradientTransformation):
        transformation = method
        method = Optax(lambda: transformation)
    if isinstance(method, Method):
        return method.prepare(objective, layout), None
    if method is not None:
        raise TypeError(
            "method must be None, an instance such as jaxgd.BFGS(), or an optax transformation "
            f"such as optax.adam(0.01). Got {method!r}."
        )
    first = _default(objective, layout.size)
    # Newton's method is the surest, since it needs no luck with units.
    has_hessian = layout.size <= DENSE_LIMIT and traits(objective).forward
    rescued = has_hessian and not isinstance(first, Newton)
    return first.prepare(objective, layout), Newton().prepare(
        objective, layout
    ) if rescued else None


def _default(objective: Objective, size: int) -> Method:
    kind = traits(objective)
    is_fit = objective.is_squares and objective.sign > 0 and size <= _SQUARES_VARIABLES
    if is_fit and objective.output_size * size <= _SQUARES_JACOBIAN_ENTRIES:
        return LevenbergMarquardt()
    if size <= _NEWTON_VARIABLES and kind.forward and not kind.irregular:
        return Newton()
    return BFGS() if size <= _BFGS_VARIABLES else LBFGS()
