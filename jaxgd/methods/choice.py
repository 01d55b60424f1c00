"""Which method runs: the user's, or one chosen from the problem's size and kind."""

from typing import Any

import optax

from jaxgd.methods.bfgs import BFGS
from jaxgd.methods.lbfgs import LBFGS
from jaxgd.methods.levenberg_marquardt import LevenbergMarquardt
from jaxgd.methods.optax import Optax
from jaxgd.methods.protocol import Method
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective

_BFGS_VARIABLES = 64
_SQUARES_VARIABLES = 100
_SQUARES_JACOBIAN_ENTRIES = 2**24


def choose(method: Any, objective: Objective, layout: Layout) -> Method:
    if isinstance(method, optax.MultiSteps):
        method = method.gradient_transformation()
    if isinstance(method, optax.GradientTransformation):
        transformation = method
        method = Optax(lambda: transformation)
    if isinstance(method, Method):
        return method.prepare(objective, layout)
    if method is not None:
        raise TypeError(
            "method must be None, an instance such as jaxgd.BFGS(), or an optax transformation "
            f"such as optax.adam(0.01). Got {method!r}."
        )
    return _default(objective, layout.size).prepare(objective, layout)


def _default(objective: Objective, size: int) -> Method:
    is_fit = objective.is_bounded and size <= _SQUARES_VARIABLES
    if is_fit and objective.output_size * size <= _SQUARES_JACOBIAN_ENTRIES:
        return LevenbergMarquardt()
    return BFGS() if size <= _BFGS_VARIABLES else LBFGS()
