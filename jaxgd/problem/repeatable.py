"""An objective is traced once, so random numbers that it draws outside JAX would be frozen."""

import weakref
from collections.abc import Callable
from typing import Any

from jax.extend.core import Literal

from jaxgd.problem.jaxprs import equations
from jaxgd.problem.tracing import Code, Traced
from jaxgd.trees import as_numpy, is_traced

_repeated: weakref.WeakSet[Code] = weakref.WeakSet()


def require_repeatable(first: Traced, trace_again: Callable[[], Traced]) -> None:
    """New code is traced a second time, and must come with the same numbers."""
    if first.code in _repeated:
        return
    if _numbers(first) != _numbers(trace_again()):
        raise ValueError(
            "The objective gave other numbers when it was called again, as it does if it draws "
            "from NumPy's or Python's random numbers. It is compiled once, so one draw would be "
            "used throughout. For minibatches, pass args=(jaxgd.Batches(data, size, key=key),). "
            "Otherwise draw the numbers outside it."
        )
    _repeated.add(first.code)


def _numbers(function: Traced) -> set[bytes]:
    atoms: list[Any] = [atom for each in equations(function.code.jaxpr) for atom in each.invars]
    values = [*function.constants, *(atom.val for atom in atoms if isinstance(atom, Literal))]
    return {as_numpy(value).tobytes() for value in values if not is_traced(value)}
