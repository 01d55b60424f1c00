"""Asking XLA's CPU back end to compile a whole region, loops and all, as one kernel.

XLA does so by itself only for the very smallest loops. One kernel compiles in about half the time
of the hundreds that it replaces, and costs nothing to dispatch.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from jaxgd.engine.batching.cpu_kernels import LIBRARY_ELEMENTS, REDUCTIONS
from jaxgd.engine.batching.equations import ELEMENTWISE, shape_of
from jaxgd.problem.jaxprs import CUSTOM_RULES, equations
from jaxgd.trees import PyTree, is_traced

# The mark is XLA's own, and XLA aborts on a region that it cannot emit. So it is set only for
# releases that the tests have passed on, and only around operations that call no library.
_LAST_TESTED_JAX = (0, 12)
_MARK = {"xla_cpu_small_call": "true", "inlineable": "false"}
_SELF_CONTAINED = ELEMENTWISE.union(
    CUSTOM_RULES,
    """bitcast_convert_type broadcast_in_dim clamp concatenate cond dynamic_slice
    dynamic_update_slice gather iota jit optimization_barrier pad reduce reduce_and reduce_or
    reshape rev scan shift_left shift_right_arithmetic shift_right_logical slice split squeeze
    stack transpose unstack while xla_metadata_value""".split(),  # noqa: SIM905
)
_REDUCTIONS = frozenset([*REDUCTIONS, "reduce_prod", "argmax", "argmin", "cumsum"])


def as_one_kernel(
    function: Callable[[], PyTree], otherwise: Callable[[], PyTree] | None = None
) -> PyTree:
    """`function()` as one kernel. If it cannot be one, `otherwise()`, or itself as many."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    inputs = {n: constant for n, constant in enumerate(closed.consts) if is_traced(constant)}

    def region(inputs: dict[int, Any]) -> tuple[list[Any], dict[int, Any]]:
        constants = [inputs.get(n, constant) for n, constant in enumerate(closed.consts)]
        return jax.core.eval_jaxpr(closed.jaxpr, constants), inputs

    is_known = jax.__version_info__[:2] <= _LAST_TESTED_JAX
    is_possible = is_known and all(array.size for array in inputs.values())
    if is_possible and all(map(_is_self_contained, equations(closed.jaxpr))):
        # XLA aborts if an input is left unused. So each comes out again, and barriers hide both
        # that it is a constant and that it is not needed afterwards.
        call = jax.jit(lambda inputs: lax.optimization_barrier(region(inputs)))
        marked = set_xla_metadata(call(lax.optimization_barrier(inputs)), **_MARK)
        outputs, _ = lax.optimization_barrier(marked)
    elif otherwise is None:
        outputs, _ = region(inputs)
    else:
        return otherwise()
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _is_self_contained(equation: JaxprEqn) -> bool:
    if equation.primitive.name in _REDUCTIONS:
        return math.prod(shape_of(equation.invars[0])) < LIBRARY_ELEMENTS
    return equation.primitive.name in _SELF_CONTAINED
