"""How each of JAX's primitives becomes part of a graph. Importing this registers them all."""

from jaxgd.kernel.rules import (  # noqa: F401
    control,
    elementwise,
    indexing,
    linalg,
    movement,
    ordering,
    random,
    reductions,
)
