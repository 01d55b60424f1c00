"""Small helpers for arrays and pytrees that every layer needs."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

type PyTree = Any

_ALIGNMENT = 64


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def is_dynamic(leaf: Any) -> bool:
    """Numeric arrays and Python floats are traced. Everything else is static."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OUSMm"
    return isinstance(leaf, jax.Array | float)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require_eager(tree: PyTree, feature: str) -> None:
    if is_traced(tree):
        raise TypeError(
            f"{feature} is eager only, and was reached under jit, vmap or grad. "
            "Use it outside the transformed function."
        )


def namespace(tree: PyTree) -> ModuleType:
    """NumPy for concrete values, where it compiles nothing, and `jax.numpy` under a trace."""
    return jnp if is_traced(tree) else np


def select(condition: jax.Array, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def nodes_of(tree: PyTree, kind: type) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def map_nodes(kind: type, change: Callable[[Any], Any], tree: PyTree) -> PyTree:
    def is_kind(node: Any) -> bool:
        return isinstance(node, kind)

    return jax.tree.map(lambda node: change(node) if is_kind(node) else node, tree, is_leaf=is_kind)


def partition(
    tree: PyTree, picked: Callable[[Any], bool], is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], "Skeleton"]:
    """Take the picked leaves out of a tree. The skeleton puts others in their places."""
    leaves, structure = jax.tree.flatten(tree, is_leaf)
    holes = [picked(leaf) for leaf in leaves]
    rest = tuple(_HOLE if hole else leaf for leaf, hole in zip(leaves, holes, strict=True))
    taken = [leaf for leaf, hole in zip(leaves, holes, strict=True) if hole]
    return taken, Skeleton(structure, rest)


_HOLE = ...  # a singleton, so that it survives a copy


class Skeleton:
    """A pytree without some of its leaves. Hashable when the others are."""

    def __init__(self, structure: Any, rest: tuple[Any, ...]) -> None:
        self.structure, self.rest = structure, rest

    def fill(self, leaves: Any) -> PyTree:
        supply = iter(leaves)
        filled = [next(supply) if leaf is _HOLE else leaf for leaf in self.rest]
        return self.structure.unflatten(filled)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Skeleton) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.structure, self.rest))


def is_staged() -> bool:
    """Whether this code runs under a `jit`, where even constants become tracers."""
    return isinstance(jax.device_put(0), jax.core.Tracer)


def take(tree: PyTree, index: Any) -> PyTree:
    """`leaf[index]` for every leaf. Small concrete work stays in NumPy, which compiles nothing."""
    if is_traced((tree, index)) or is_staged():
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], tree)
    index = jax.tree.map(lambda part: np.asarray(part) if is_array(part) else part, index)
    home = next(filter(None, map(home_of, jax.tree.leaves(tree))), None)
    return jax.device_put(jax.tree.map(lambda leaf: _on_host(leaf)[index], tree), home)


def home_of(array: Any) -> Any:
    """The one device that an array is committed to, or None."""
    is_committed = isinstance(array, jax.Array) and not is_traced(array) and array.committed
    return next(iter(array.devices())) if is_committed and len(array.devices()) == 1 else None


def _on_host(array: Any) -> Any:
    on_cpu = isinstance(array, jax.Array) and not is_on_accelerator(array)
    return np.asarray(array) if on_cpu and not is_key(array) else array


def is_on_accelerator(array: Any) -> bool:
    is_concrete = isinstance(array, jax.Array) and not is_traced(array)
    return is_concrete and any(device.platform != "cpu" for device in array.devices())


def aligned_empty(like: PyTree) -> PyTree:
    """On a CPU, JAX takes over an aligned array without copying it.

    The leaves share one allocation, which gets large pages where many small ones would not.
    """
    leaves, structure = jax.tree.flatten(like)
    lengths = [leaf.size * leaf.dtype.itemsize for leaf in leaves]
    raw, arrays = np.empty(sum(lengths) + _ALIGNMENT * len(leaves), np.uint8), []
    for leaf, length in zip(leaves, lengths, strict=True):
        part, raw = np.split(raw[-raw.ctypes.data % _ALIGNMENT :], [length])
        arrays.append(part.view(leaf.dtype).reshape(leaf.shape))
    return jax.tree.unflatten(structure, arrays)


def is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def require_key(key: Any) -> None:
    if (
        not is_array(key)
        or key.shape != (() if is_key(key) else (2,))
        or not (is_key(key) or key.dtype == np.uint32)
    ):
        raise TypeError(f"key must be one JAX random key, such as jax.random.key(0), not {key!r}.")


def as_numpy(array: Any) -> np.ndarray:
    """The array's numbers. Those of a random key are its bits."""
    return np.asarray(jax.random.key_data(array) if is_array(array) and is_key(array) else array)


def only_if(needed: jax.Array, change: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """Like `cond`, but in place, and across lanes too the work is skipped when none needs it."""
    no = jnp.zeros((), bool)
    return jax.lax.while_loop(lambda c: c[0], lambda c: (no, change(c[1])), (needed, state))[1]


def first_that_holds(*cases: tuple[Any, int], otherwise: int) -> jax.Array:
    chosen = jnp.int32(otherwise)
    for holds, named in reversed(cases):
        chosen = jnp.where(holds, np.int32(named), chosen)
    return chosen


def is_narrowed(leaf: Any) -> bool:
    """Whether this is a float64 array that JAX will turn into float32."""
    return is_array(leaf) and leaf.dtype == np.float64 != jax.dtypes.canonicalize_dtype(np.float64)


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """For jaxgd's own arithmetic. The user's code was traced before, under the user's rules."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@contextlib.contextmanager
def full_products() -> Iterator[None]:
    """Unless the user chose a precision. A GPU's default, TF32, blurs a minimum."""
    with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest"):  # type: ignore[attr-defined]
        yield
