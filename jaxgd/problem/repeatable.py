"""An objective is traced once, so random numbers that it draws outside JAX would be frozen."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import Literal

from jaxgd.problem.jaxprs import equations
from jaxgd.problem.tracing import Code, Traced
from jaxgd.trees import as_numpy, is_traced

# For each traced code, the Python code that has given it.
_repeated: weakref.WeakKeyDictionary[Code, set[Any]] = weakref.WeakKeyDictionary()
_OF_AN_OBJECTIVE = (
    "For minibatches, pass args=(jaxgd.Batches(data, size, key=key),). "
    "Otherwise draw the numbers outside it."
)


def require_repeatable(
    f: Any,
    first: Traced,
    trace_again: Callable[[], Traced],
    name: str = "The objective",
    remedy: str = _OF_AN_OBJECTIVE,
) -> None:
    """New code is traced a second time, and must come with no new numbers."""
    source, known = getattr(f, "__code__", type(f)), _repeated.setdefault(first.code, set())
    if source in known:
        return
    if _numbers(trace_again()) - _numbers(first):
        raise ValueError(
            f"{name} gave other numbers when it was called again, as it does if it draws "
            "from NumPy's or Python's random numbers. It is compiled once, so one draw would be "
            f"used throughout. {remedy}"
        )
    known.add(source)


def _numbers(function: Traced) -> set[bytes]:
    atoms: list[Any] = [atom for each in equations(function.code.jaxpr) for atom in each.invars]
    values = [*function.constants, *(atom.val for atom in atoms if isinstance(atom, Literal))]
    arrays = [as_numpy(value) for value in values if not is_traced(value)]
    with np.errstate(over="ignore"):  # a library's last digits may vary
        return {(a.astype(np.float32) if a.dtype == np.float64 else a).tobytes() for a in arrays}
