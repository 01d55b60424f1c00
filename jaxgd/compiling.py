"""`jax.jit` for functions that are called with ever new objectives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def bounded_jit(static: int = 0, most: int = 8) -> Callable[[Callable[..., Any]], Any]:
    """Keeps what it traced and compiled for the last few objectives and shapes.

    JAX would keep thousands.

    Args:
        static: how many of the first arguments are static.
    """

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.lru_cache(maxsize=most)  # JAX lets go of a function's programs when this does
        def jitted(statics: tuple[Any, ...], structure: Any, shapes: tuple[Any, ...]) -> Any:
            def flat(leaves: list[Any]) -> Any:
                return function(*statics, *structure.unflatten(leaves))

            flat.__name__ = function.__name__
            return jax.jit(flat)

        @functools.wraps(function)
        @jax.disable_jit(False)
        def call(*args: Any) -> Any:
            leaves, structure = jax.tree.flatten(args[static:])
            return jitted(args[:static], structure, tuple(map(np.shape, leaves)))(leaves)

        return call

    return wrap
